import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from hlo_samples import NOT_RUN_BY_XLA, RUN_BY_XLA, module_text, random_arguments

from aotxla.hlo import build, internal
from aotxla.hlo.evaluator import Unevaluable, evaluate, evaluate_elementwise, evaluate_node
from aotxla.hlo.evaluator.interpreter import rule
from aotxla.hlo.ops import ELEMENTWISE, OPS
from aotxla.hlo.parser import parse
from aotxla.hlo.printer import to_text
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import F32, S32, TYPES

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def run_on_xla(module, arguments):
    jax = pytest.importorskip("jax")
    from jax.extend import backend
    from jaxlib import _hlo, _jax

    proto = _hlo.hlo_module_from_text(to_text(module)).as_serialized_hlo_module_proto()
    code = _jax.mlir.xla_computation_to_mlir_module(_hlo.XlaComputation(proto))
    client = backend.get_backend("cpu")
    with jax.enable_x64():
        executable = client.compile_and_load(code, client.devices()[:1], _jax.CompileOptions())
        return [np.asarray(x) for x in executable.execute([jax.device_put(x) for x in arguments])]


def leaves(value):
    return [leaf for part in value for leaf in leaves(part)] if isinstance(value, tuple | list) else [value]


def assert_close(got, expected, tolerance=2e-5, label=""):
    for a, b in zip(leaves(got), leaves(expected), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype), label
        if "float" in a.dtype.name or "complex" in a.dtype.name:
            wide = complex if a.dtype.kind == "c" else float
            np.testing.assert_allclose(a.astype(wide), b.astype(wide), tolerance, tolerance, err_msg=label)
        else:
            assert a.tolist() == b.tolist(), label


@pytest.mark.parametrize("name", RUN_BY_XLA)
def test_op_agrees_with_xla(name):
    module = parse(module_text(*RUN_BY_XLA[name]))
    arguments = random_arguments(module.entry)
    for argument in arguments:
        argument.flags.writeable = False
    assert_close(evaluate(module.entry, *arguments), run_on_xla(module, arguments))


@pytest.mark.parametrize("name", NOT_RUN_BY_XLA)
def test_op_agrees_with_numpy(name):
    parameters, instructions, meaning = NOT_RUN_BY_XLA[name]
    entry = parse(module_text(parameters, instructions)).entry
    arguments = random_arguments(entry)
    assert_close(evaluate(entry, *arguments), meaning(*arguments))


def corner_values(type):
    if type.kind == "pred":
        return np.array([False, True])
    if type.is_integer:
        limits = ml_dtypes.iinfo(type.dtype)
        values = [limits.min, -7, -1, 0, 1, 2, 3, type.bits - 1, type.bits, limits.max]
        return np.array([v for v in values if limits.min <= v <= limits.max], type.dtype)
    if type.kind == "complex":
        return np.array([1 + 2j, -0.5 + 0.25j, 3 - 1j, 1e-3 - 2e-3j], type.dtype)
    return np.array([-np.inf, -300, -2.5, -1, -0.0, 0, 0.5, 1, 1.5, 3, 4e4, np.inf, np.nan]).astype(
        type.dtype
    )


# XLA's CPU back end lacks these, in one version at least, or they take attributes or mixed types.
NOT_COMPARED = {
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cosh",
    "digamma",
    "lgamma",
    "sinh",
    "exp2",
    "log2",
    "fma",
    "mulhi",
}
NOT_COMPARED |= {"compare", "complex", "convert", "reduce-precision", "select", "stochastic-convert"}


@pytest.mark.parametrize("name", ["pred", "s4", "s8", "u8", "s32", "u64", "f16", "bf16", "f32", "f64", "c64"])
def test_elementwise_corners_agree_with_xla(name):
    type = TYPES[name]
    skipped = NOT_COMPARED | (
        {"power"} if type.is_integer else set()
    )  # XLA's ignores high bits of the exponent
    skipped |= {"abs", "sign"} if type.kind == "unsigned" else set()
    skipped |= {"popcnt"} if name == "s4" else set()  # jaxlib 0.10 counts eight bits in an s4 of -1
    skipped |= {"cbrt", "clamp", "maximum", "minimum"} if type.kind == "complex" else set()
    opcodes = sorted(op for op in ELEMENTWISE - skipped if type.kind in OPS[op].types)
    arguments = [x.reshape(-1) for x in np.meshgrid(corner_values(type), corner_values(type))]
    shape = f"{name}[{arguments[0].size}]"
    lines = [f"{op}({', '.join('aba'[: OPS[op].arity])})" for op in opcodes]
    lines += [f"compare(a, b), direction={d}" for d in ("EQ", "NE", "LT", "GE")[: 2 if name == "c64" else 4]]
    if type.kind == "float":
        lines.append("compare(a, b), direction=LT, type=TOTALORDER")
    if type.kind != "complex":
        targets = ("pred", "s4", "u8", "s32", "u64", "s64", "f16", "f8e4m3fn", "f32")
        lines += [f"{target}[{arguments[0].size}] convert(a)" for target in targets]
    body = [f"r{i} = {line}" for i, line in enumerate(lines)]
    body.append(f"r = tuple({', '.join(f'r{i}' for i in range(len(lines)))})")
    module = parse(module_text(f"{shape} {shape}", "\n".join(body)))
    tolerance = {"f16": 2e-3, "bf16": 2e-2, "f64": 1e-12}.get(name, 2e-5)
    results = zip(lines, evaluate(module.entry, *arguments), run_on_xla(module, arguments), strict=True)
    for line, got, expected in results:
        assert_close(got, expected, tolerance, line)


def scalar(opcode, type, *operands, result=None):
    values = [np.array(x).astype(TYPES[type].dtype)[()] for x in operands]
    value = evaluate_elementwise(opcode, values, TYPES[result or type], {})
    assert (value.shape, value.dtype) == ((), TYPES[result or type].dtype)
    return value.item()


@pytest.mark.parametrize(
    ("opcode", "type", "operands", "expected"),
    [
        ("power", "s32", (3, 64), 3**64 % 2**32),
        ("power", "s32", (-1, -3), -1),
        ("power", "s32", (2, -1), 0),
        ("power", "u8", (0, 0), 1),
        ("mulhi", "u64", (2**64 - 1, 2**64 - 1), 2**64 - 2),
        ("mulhi", "s8", (-128, 3), -2),
        ("maximum", "f32", (-0.0, 0.0), 0.0),
        ("minimum", "f32", (0.0, -0.0), -0.0),
        ("sign", "f32", (-0.0,), -0.0),
        ("round-nearest-afz", "f32", (0.49999997,), 0.0),
        ("multiply", "f32", (2.0**-100, 2.0**-49), 2.0**-149),
        ("add", "bf16", (256, 1), 256.0),
        ("fma", "f64", (1 + 2.0**-30, 1 - 2.0**-30, -1), -(2.0**-60)),
        ("fma", "f64", (1e308, 2, -1e308), 1e308),
        ("fma", "f32", (1 + 2.0**-12, 1 + 2.0**-12, 2.0**-80), 1 + 2.0**-11 + 2.0**-23),
        ("exp2", "f32", (10,), 1024.0),
        ("log2", "f64", (0.125,), -3.0),
        ("divide", "c64", (1e30 + 1e30j, 1e30 + 1e30j), 1 + 0j),
        ("divide", "c64", (1 + 1j, 0), complex(math.inf, math.inf)),
    ],
)
def test_exact_corner(opcode, type, operands, expected):
    assert repr(scalar(opcode, type, *operands)) == repr(expected)


@pytest.mark.parametrize("opcode", ["acos", "acosh", "asin", "asinh", "atan", "atanh", "cosh", "sinh"])
def test_inverse_and_hyperbolic(opcode):
    x = 1.5 if opcode == "acosh" else 0.5
    assert scalar(opcode, "f64", x) == pytest.approx(getattr(math, opcode)(x), rel=1e-15)


def test_stochastic_convert_rounds_up_in_proportion():
    x, random = np.full(1 << 16, -2.25, np.float16), np.arange(1 << 16).astype(np.uint16)
    rounded = evaluate_elementwise("stochastic-convert", [x, random], S32, {})
    assert set(rounded) == {-2, -3}
    assert rounded.mean() == -2.25


def test_every_elementwise_op_takes_scalars_of_every_type():
    attributes = {"direction": "LT", "type": None, "exponent_bits": 2, "mantissa_bits": 1}
    mixed = {"complex", "select", "stochastic-convert"}
    for opcode, type in itertools.product(sorted(ELEMENTWISE - mixed), TYPES.values()):
        if type.kind in OPS[opcode].types:
            real = opcode in ("abs", "real", "imag")
            result = TYPES["pred"] if opcode in ("compare", "is-finite") else type.real if real else type
            vector = np.ones(2, np.int8).astype(type.dtype)
            one = evaluate_elementwise(opcode, [vector[0]] * OPS[opcode].arity, result, attributes)
            two = evaluate_elementwise(opcode, [vector] * OPS[opcode].arity, result, attributes)
            assert (one.dtype, one.tobytes() * 2) == (result.dtype, two.tobytes()), (opcode, type)


def test_only_effects_and_transfers_have_no_rule():
    assert {op for op in OPS if op not in rule and not OPS[op].has_effect} == {
        "parameter",
        "ragged-all-to-all",
    }


def test_moving_data_gives_views():
    x, value = build.parameter(0, Shape(F32, (4, 6))), np.zeros((4, 6), np.float32)
    huge = build.broadcast(x, (1 << 30, 4, 6), (1, 2))
    for node in (huge, build.transpose(x, (1, 0)), build.reshape(x, (24,)), build.slice_along(x, 1, 1, 5, 2)):
        assert np.may_share_memory(evaluate_node(node, [value]), value)


def test_loop_and_switch():
    shapes = [Shape(S32), Shape(S32)]
    branches = [
        build.function("double", shapes[:1], lambda x: build.tuple_of([build.add(x, x)])),
        build.function("negate", shapes[:1], lambda x: build.tuple_of([build.negate(x)])),
    ]

    def body(i, x):
        return build.tuple_of([build.add(i, 1), build.element(internal.switch(i, [x], branches), 0)])

    condition = build.function("condition", shapes, lambda i, x: build.compare("LT", i, 2))
    main = build.function(
        "main", shapes, lambda *xs: internal.loop(xs, condition, build.function("body", shapes, body))
    )
    assert evaluate(main, np.int32(-1), np.int32(5)) == (2, 10)


@pytest.mark.parametrize(
    "instruction",
    [
        'f32[] custom-call(a), custom_call_target="mine"',
        "f32[3] rng(a, a), distribution=rng_uniform",
        "f32[] all-reduce(a), replica_groups={{0,1}}, to_apply=sum",
    ],
)
def test_what_needs_compiled_code_is_unevaluable(instruction):
    with pytest.raises(Unevaluable, match="cannot run"):
        evaluate(parse(module_text("f32[]", f"r = {instruction}")).entry, np.float32(1))
