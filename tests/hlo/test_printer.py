import numpy as np
import pytest
from hlo_samples import SAMPLES, module_text

from aotxla.errors import Error
from aotxla.hlo import build, internal
from aotxla.hlo.evaluator import evaluate
from aotxla.hlo.graph import Computation, Module
from aotxla.hlo.parser import parse
from aotxla.hlo.printer import to_text
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import F32, PRED, TYPES


def structure(module):
    """All that a module means, without its names."""
    computations = module.computations()

    def plain(value):
        if isinstance(value, tuple):
            return tuple(map(plain, value))
        if isinstance(value, Computation):
            return computations.index(value)
        return value.tobytes() if isinstance(value, np.ndarray) else value

    def describe(node, nodes):
        attributes = {key: plain(value) for key, value in node.attributes.items()}
        shapes = [(str(leaf), leaf.layout) for leaf in node.shape.leaves()]
        return node.opcode, shapes, [nodes.index(x) for x in node.operands], attributes

    return [([describe(node, c.nodes) for node in c.nodes], c.nodes.index(c.root)) for c in computations]


@pytest.mark.parametrize("name", SAMPLES)
def test_round_trip(name):
    module = parse(module_text(*SAMPLES[name]))
    assert structure(parse(to_text(module))) == structure(module)


@pytest.mark.parametrize("type", [t for t in TYPES.values() if t.kind not in ("token", "opaque")], ids=str)
def test_literals_keep_every_bit(type):
    if type.bits <= 16:
        stored = np.arange(1 << type.bits).astype(f"u{type.bytes}")
    else:
        stored = np.random.default_rng(0).integers(0, 256, 8000 * type.bytes, np.uint8)
        stored[: 4 * type.bytes] = [0] * (type.bytes - 1) + [128] + [255] * (3 * type.bytes)  # -0 and NaNs
    value = stored.view(type.dtype).reshape(2, -1)
    text = to_text(Module("m", Computation("main", (), build.constant(value))))
    assert parse(text).entry.root.literal.array.tobytes() == value.tobytes()


def test_aliases_metadata_and_effects_survive():
    module = parse(r"""
        HloModule m, input_output_alias={ {2}: (0, {1}) }
        ENTRY main {
          p = (token[], f32[2]) parameter(0), metadata={op_name="θ \"*/\n\\" source_file="C:\\a.py"
            source_line=7}
          log = () custom-call(p#1), custom_call_target="log", custom_call_has_side_effect=true,
            backend_config="\377\000{", operand_layout_constraints={f32[2]{0}}
          empty = (s32[2,0], s32[0,2]) constant(({{}, {}}, {}))
          ROOT r = tuple(p#0, empty, p#1)
        }""")
    again = parse(to_text(module).encode().decode())
    assert structure(again) == structure(module)
    assert again.aliases == ((2, 0),)
    assert [effect["backend_config"] for effect in again.entry.effects] == ["\udcff\0{"]
    origin = again.entry.parameters[0].origin
    assert (origin.op_name, origin.python_line) == ('θ "*/\n\\', "C:\\a.py:7")


def test_clashing_and_invalid_names_are_told_apart():
    def body(x):
        for name in ("x", "x", "x.1", "", "", "1 two", "ROOT", "f32"):
            x = build.add(x, x)
            x.name = name
        return x

    module = parse(to_text(Module("my model", build.function("", [Shape(F32)], body))))
    assert evaluate(module.entry, np.float32(1)) == 256


def test_large_constants_can_be_left_out():
    module = Module("m", Computation("main", (), build.add(build.constant(np.arange(11.0)), 0.5)))
    text = to_text(module, constants=False)
    assert "constant({...})" in text
    assert "constant(0.5)" in text
    with pytest.raises(Error, match="elided"):
        parse(text)


def test_internal_ops_are_readable():
    shapes = [Shape(PRED)]
    condition, body = (
        build.function("f", shapes, lambda x: x),
        build.function("f", shapes, lambda x: build.tuple_of([x])),
    )
    main = build.function("main", shapes, lambda x: internal.loop([x], condition, body))
    assert "ROOT %loop = (pred[]) loop(%parameter), condition=%f.1, body=%f" in to_text(Module("m", main))


def test_xla_reads_a_printed_fusion():
    jaxlib = pytest.importorskip("jaxlib._hlo")
    module = parse(module_text("f32[3]", "r = f32[3] fusion(a), kind=kInput, calls=twice"))
    assert "fusion" in jaxlib.hlo_module_from_text(to_text(module)).to_string()
