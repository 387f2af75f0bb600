"""Each pass is verified, and its dump reads back as a graph that computes what the input does."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuzz import native
from fuzz.cases import Case

import aotxla
from aotxla.hlo import build, internal
from aotxla.hlo.evaluator import evaluate, routines
from aotxla.hlo.graph import Computation
from aotxla.hlo.parser import parse
from aotxla.hlo.printer import to_text
from aotxla.options import Options
from aotxla.passes import pipeline as passes
from aotxla.pipeline import compile_module
from aotxla.targets.processors import AVX2

_COMBINERS = """
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = add(a, b) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = compare(a, b), direction=LT }
lower { a = s16[] parameter(0)  b = s16[] parameter(1)  ROOT r = compare(a, b), direction=LT }
odd { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = compare(add(a, a), add(b, a)), direction=LT }
"""
_OF_SIZES = {"prefix", "size", "undefined"}
_DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
_BYTES = str((np.arange(64 * 128).reshape(64, 128) % 251 - 125).tolist()).replace("[", "{").replace("]", "}")


def _square(n):
    """%a, whose diagonal is dominant."""
    return f"""
    x = f32[{n},{n}] parameter(0)
    i = s32[{n},{n}] iota(), iota_dimension=0
    j = s32[{n},{n}] iota(), iota_dimension=1
    on = compare(i, j), direction=EQ
    big = f32[] constant(400)
    large = f32[{n},{n}] broadcast(big), dimensions={{}}
    a = select(on, large, x)
    """


# Between them they make every internal op, and every routine that the evaluator has.
PROGRAMS = {
    "packed": "a = f32[40,30] parameter(0)  b = f32[70,30] parameter(1)"
    f" t = transpose(b), dimensions={{1,0}}  r = dot(a, t), {_DOT}",
    "paired": f"a = s8[40,31] parameter(0)  b = s8[31,70] parameter(1)  r = s32[40,70] dot(a, b), {_DOT}",
    "hinted": f"a = s8[3,64] parameter(0)  b = s8[64,128] constant({_BYTES})"
    f" r = s32[3,128] dot(a, b), {_DOT}",
    "tiled": "x = f32[301,400] parameter(0)  z = f32[] constant(0)"
    " s = reduce(x, z), dimensions={1}, to_apply=sum"
    " b = f32[301,400] broadcast(s), dimensions={0}  r = subtract(x, b)",
    "straight": "x = f32[32] parameter(0)  h = f32[32] iota(), iota_dimension=0 "
    + "".join(f"x{n} = slice(x), slice={{[{n}:{n + 1}]}} s{n} = sine(x{n}) " for n in range(32))
    + f"t = concatenate({', '.join(f's{n}' for n in range(32))}), dimensions={{0}}"
    " p = compare(t, h), direction=LT  r = select(p, t, h)",
    "barrier": "x = f32[9,30] parameter(0)  y = multiply(x, x)  z = opt-barrier(y)  r = add(z, y)",
    "windows": "x = f32[9,30] parameter(0)  z = f32[] constant(0)"
    " r = reduce-window(x, z), window={size=2x3 stride=1x2 rhs_dilate=2x1}, to_apply=sum",
    "suffixes": "x = f32[4,30] parameter(0)  z = f32[] constant(0)"
    " r = reduce-window(x, z), window={size=1x30 pad=0_0x0_29}, to_apply=sum",
    "ranks": "x = f32[3,30] parameter(0)  r = sort(x), dimensions={1}, to_apply=less",
    "radix": "x = s16[8200] parameter(0)  r = sort(x), dimensions={0}, to_apply=lower",
    "network": "x = f32[2,600] parameter(0)  r = sort(x), dimensions={1}, to_apply=less",
    "merges": "x = f32[30] parameter(0)  r = sort(x), dimensions={0}, to_apply=odd",
    "top": "x = f32[2,600] parameter(0)  r = topk(x), k=3",
    "short top": "x = f32[2,60] parameter(0)  r = topk(x), k=3",
    "fft": "x = c64[2,48,60] parameter(0)  r = fft(x), fft_type=FFT, fft_length={48,60}",
    "ifft": "x = c64[9000] parameter(0)  r = fft(x), fft_type=IFFT, fft_length={9000}",
    "real fft": "x = f32[9,120] parameter(0)  y = fft(x), fft_type=RFFT, fft_length={120}"
    " z = fft(y), fft_type=IRFFT, fft_length={120}  r = tuple(y, z)",
    "cholesky": f"{_square(20)} r = cholesky(a), lower=true",
    "rows": f"{_square(20)} b = f32[20,40] parameter(1)"
    " r = triangular-solve(a, b), left_side=true, lower=true",
    "blocks": f"{_square(33)} b = f32[33,9] parameter(1)  c = cholesky(a), lower=true"
    " r = triangular-solve(c, b), left_side=true, lower=true",
    "columns": f"{_square(40)} b = f32[40,1] parameter(1)  r = triangular-solve(a, b), left_side=true",
}


def _module(body):
    return parse(f"{_COMBINERS} ENTRY main {{ {body} }}")


def _leaves(value):
    return (
        [x for part in value for x in _leaves(part)]
        if isinstance(value, tuple)
        else [value] * (value is not None)
    )


def _dumps(module, folder, target=AVX2, **options):
    """Each stage's name, and its dump read back."""
    compile_module(module, Options("m", target, dump=folder, dump_constants=True, **options))
    for path in sorted(folder.glob("*.hlo"), key=lambda path: int(path.name.split(".")[1])):
        text = path.read_text()
        again = parse(text, path.name, is_dump=True)
        assert to_text(again).count("\n") == text.count("\n")
        yield path.name.split(".")[2], again


def _nodes(module):
    return [node for computation in module.computations() for node in computation.nodes]


@pytest.mark.parametrize("seed", range(25))
def test_each_stage_of_a_random_program_computes_the_same(seed, tmp_path):
    case = Case.generate(seed)
    module = parse(case.text)
    arguments = case.arguments(module)
    expected = _leaves(evaluate(module.entry, *arguments))
    with case.settings() as target:
        for stage, dump in _dumps(module, tmp_path, target):
            assert (
                native.difference(_leaves(evaluate(dump.entry, *_leaves(tuple(arguments)))), expected) is None
            ), stage


def test_each_stage_with_internal_ops_computes_the_same(tmp_path):
    seen = []
    for name, body in PROGRAMS.items():
        module = _module(body)
        arguments = Case("").arguments(module)
        expected = _leaves(evaluate(module.entry, *arguments))
        for stage, dump in _dumps(module, tmp_path / name):
            for got, wanted in zip(_leaves(evaluate(dump.entry, *arguments)), expected, strict=True):
                assert np.abs(got - wanted).max() <= 1e-6 * np.abs(wanted).max(), (name, stage)
        seen += _nodes(dump)
    assert {node.opcode for node in seen} >= internal.OPS.keys() - {"effect", "loop", "switch", *_OF_SIZES}
    assert {node["routine"].macro for node in seen if node.opcode == "routine"} >= {
        macro for macro in routines.ROUTINES if "lu." not in macro
    }
    products = [node for node in seen if node.opcode == "matmul"]
    assert any(node["factors"] for node in products) and any(len(node.operands) == 3 for node in products)


def test_the_stages_of_open_sizes_read_back(tmp_path):
    def fn(x):
        return jnp.concatenate([x, x[::-1]]), x.reshape(-1).max()

    example = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 3"), np.float32)
    aotxla.compile(fn, example, dims={"n": (1, 40)}, dump=tmp_path, dump_constants=True)
    dumps = [parse(path.read_text(), path.name, is_dump=True) for path in tmp_path.glob("*.hlo")]
    assert {node.opcode for dump in dumps for node in _nodes(dump)} >= _OF_SIZES


def test_the_stages_of_lu_compute_what_the_c_does(tmp_path):
    """The input is a custom call, for which the evaluator has no rule."""
    text = """ENTRY main {
      x = f32[20,20] parameter(0)
      lu = (f32[20,20], s32[20], s32[]) custom-call(x), custom_call_target="lapack_sgetrf_ffi"
    }"""
    x = np.random.default_rng(0).standard_normal((20, 20), np.float32)
    *_, (_, dump) = _dumps(parse(text), tmp_path)
    for got, wanted in zip(_leaves(evaluate(dump.entry, x)), aotxla.compile(text)(x), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_effects_read_back_with_their_text(tmp_path):
    text = r"""ENTRY main {
      which = s32[] parameter(0)
      fail = () custom-call(which), custom_call_target="aotxla.fail", custom_call_has_side_effect=true,
        backend_config="{\"messages\": [\"first\", \"a \\\"quoted\\\" /* } one\"]}"
      ROOT y = negate(which)
    }"""
    *_, (_, dump) = _dumps(parse(text), tmp_path)
    with pytest.raises(aotxla.Error, match=r'a "quoted" /\* } one'):
        evaluate(dump.entry, np.int32(1))


def test_users_cannot_name_internal_ops(tmp_path):
    *_, (_, dump) = _dumps(_module(PROGRAMS["ranks"]), tmp_path)
    assert 'macro="sort.by_rank"' in to_text(dump)
    with pytest.raises(aotxla.Error, match=r"(?s)unknown opcode routine.*input\.hlo"):
        aotxla.compile(to_text(dump))


def _with_product(change):
    def spoil(entry, **_):
        [product] = (node for node in entry.nodes if node.opcode == "matmul")
        return Computation(entry.name, entry.parameters, build.tuple_of([change(product)]))

    return spoil


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.with_operands(x.operands, hint=True), "wrong attributes"),
        (lambda x: x.with_operands(x.operands, fixed=1), "cannot have fixed=1"),
        (lambda x: x.with_operands(x.operands, panel=[8]), "can change"),
        (lambda x: x.with_operands(x.operands, strip=x["strip"] + 1), "wrong shape"),
        (lambda x: x.with_operands(x.operands * 2), "has 6 operands"),
        (lambda x: build.parameter(0, x.shape), "not its parameter 0"),
        (lambda x: build.elementwise("copy", x), "not flat"),
    ],
)
def test_a_faulty_pass_is_named(change, message, monkeypatch):
    monkeypatch.setattr(passes, "tile", _with_product(change))
    with pytest.raises(AssertionError, match=rf"(?s)tiled\.hlo is not valid.*{message}"):
        compile_module(_module(PROGRAMS["packed"]), Options("m", AVX2))
