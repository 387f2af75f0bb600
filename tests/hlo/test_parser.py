import random
import re

import numpy as np
import pytest
from hlo_samples import SAMPLES, module_text

from aotxla.errors import Error
from aotxla.hlo import inference, limits
from aotxla.hlo.graph import DimensionLabels, WindowDimension
from aotxla.hlo.parser import parse
from aotxla.hlo.printer import to_text

DUMP = r"""HloModule jit_f, is_scheduled=true, input_output_alias={ {1}: (1, {}, may-alias) },
  entry_computation_layout={(token[], f32[2,3]{1,0})->(token[], f32[2,3]{0,1})}, frontend_attributes={a="}"}

FileNames
1 "model.py"
2 "/lib/site-packages/flax/linear.py"
FunctionNames
1 "<module>"
FileLocations
1 {file_name_id=1 function_name_id=1 line=9 end_line=9 column=0 end_column=12}
2 {file_name_id=2 function_name_id=1 line=40}
StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=2}
3 {file_location_id=2 parent_frame_id=1}

%noise (low: f32[]) -> f32[2,3] {
  %low = f32[]{:T(128)} parameter(0)
  ROOT %u = f32[2,3]{1,0} rng(f32[] %low, f32[] %low), distribution=rng_uniform
}, execution_thread="host"

ENTRY %main (t: token[], x: f32[2,3]) -> (token[], f32[2,3]) {
  %x = f32[2,3]{1,0:T(8,128)S(1)} parameter(1), sharding={devices=[2,1]<=[2]},
    metadata={op_name="a//b\316\270"}
  %t = token[] parameter(0)  // it's a token {
  %k = (f32[], c64[2]) constant((-0, { /*i0=0*/ (1, nan(0x1)), (-inf, 2.5e-1) }))
  %unused = f32[2,3] call(%k#0), to_apply=%noise, metadata={stack_frame_id=3}
  %y = f32[2,3]{0,1} custom-call(%x), custom_call_target="mine", custom_call_has_side_effect=true,
    backend_config={uplo = 76 : ui8, s = "}"}, control-predecessors={%x}, literal=(s32[] 1, f32[2] {1, 2}),
    output_to_operand_aliasing={{}: (0, {})}, metadata={op_name='jit(f)/mine' stack_frame_id=2}
  ROOT %r = (token[], /*index=1*/f32[2,3]{0,1}) tuple(token[] %t, %y)
}
"""


def root(parameters, instructions):
    return parse(module_text(parameters, instructions)).entry.root


def refusal(text):
    with pytest.raises(Error) as caught:
        parse(text, "m.hlo")
    return str(caught.value)


def test_a_dump_with_everything():
    module = parse(DUMP)
    nodes = {node.name: node for node in module.entry.nodes}
    assert (module.name, module.aliases) == ("jit_f", ((0, 0),))
    assert [p.name for p in module.entry.parameters] == ["t", "x"]
    assert [effect.name for effect in module.entry.effects] == ["unused", "y"]
    assert (nodes["x"].shape.layout, nodes["y"].shape.layout) == (None, (0, 1))
    assert nodes["x"].attributes == {"number": 1}
    assert nodes["y"]["backend_config"] == '{uplo = 76 : ui8, s = "}"}'
    assert nodes["x"].origin.op_name == "a//bθ"
    assert nodes["y"].origin.python_line == "model.py:9"
    assert nodes["unused"].origin.python_line == "/lib/site-packages/flax/linear.py:40"
    assert DUMP[nodes["y"].origin.offset :].startswith("custom-call(")


def test_bom_crlf_and_line_ends_change_nothing():
    clean = to_text(parse(DUMP))
    assert to_text(parse("\ufeff" + DUMP.replace("\n", "\r\n"))) == clean
    assert to_text(parse(DUMP.replace("// it's a token {", "").replace("\n", "\t"))) == clean


def test_root_and_entry_default_to_the_last():
    module = parse(
        "f { ROOT a = s8[] parameter(0)  b = negate(a) }g { a = s8[] parameter(0)  b = call(a), to_apply=f }"
    )
    assert (module.entry.name, module.entry.root.name, module.entry.root["to_apply"].root.name) == (
        "g",
        "b",
        "a",
    )


def test_keywords_are_names_with_a_percent_sign():
    node = root(
        "f32[]", "%ROOT = negate(a)  ROOTS = negate(%ROOT)  ROOT %inf = add(ROOTS, %ROOT)  add = abs(a)"
    )
    assert [node.name, *(x.name for x in node.operands)] == ["inf", "ROOTS", "ROOT"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("less-than(a, a)", "compare(a, a), direction=LT, type=FLOAT"),
        ("compare(a, a), direction=LT, order=TOTAL", "compare(a, a), direction=LT, type=TOTALORDER"),
        ("f32[3] cross-replica-sum(a), to_apply=sum", "f32[3] all-reduce(a), to_apply=sum"),
        ("generate-token()", "after-all()"),
        ("tuple-select(c, tuple(a), tuple(a))", "select(c, tuple(a), tuple(a))"),
        ("f32[2] constant(f32[2] {1, 2})", "f32[2] constant({1 2,})"),
        ("(s8[], f32[1]) constant((s8[], f32[1]) (1, {2}))", "(s8[], f32[1]) constant((1, {2}))"),
        (
            "gather(a, b), output_window_dims={}, elided_window_dims={0}, gather_dims_to_operand_dims={0},"
            " index_vector_dim=1, window_bounds={1}",
            "gather(a, b), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0},"
            " index_vector_dim=1, slice_sizes={1}",
        ),
    ],
)
def test_old_spelling(old, new):
    texts = [to_text(parse(module_text("f32[3] s32[1] pred[]", f"r = {line}"))) for line in (old, new)]
    assert texts[0] == texts[1]


def test_old_forms_get_the_parts_that_they_lack():
    sliced = root("f32[3,4] s32[2]", "r = dynamic-slice(a, b), dynamic_slice_sizes={1,1}")
    assert [start.operands[0]["slice"] for start in sliced.operands[1:]] == [((0, 1, 1),), ((1, 2, 1),)]
    comparator = root("f32[3] s32[3]", "r = sort(a, b), dimensions={0}")["to_apply"]
    assert (comparator.root["direction"], comparator.root.operands) == ("LT", comparator.parameters[:2])


def test_an_asynchronous_op_is_the_plain_one():
    node = root("f32[3]", "s = ((f32[3]), f32[3], s32[]) call-start(a), to_apply=twice  r = call-done(s)")
    assert (node.opcode, node["to_apply"].name) == ("call", "twice")


def test_no_replica_groups_means_all_devices():
    text = module_text("f32[3]", "r = f32[3] all-reduce(a), replica_groups={}, to_apply=sum")
    assert parse(text.replace("sample", "sample, replica_count=2")).entry.root["replica_groups"] == ((0, 1),)


def test_windows_and_labels_are_not_numbers():
    node = root("f32[1,4,4,2] f32[2,2,2,3]", "r = convolution(a, b), dim_labels=b10f_01io->0bf1,"
                " window={rhs_reversal=0x1 pad=0_0x1_0 size=2x2}")  # fmt: skip
    assert node["window"] == (WindowDimension(2), WindowDimension(2, low=1, rhs_reversal=True))
    assert node["dim_labels"] == DimensionLabels((0, 3, 2, 1), (3, 2, 0, 1), (1, 2, 0, 3))


@pytest.mark.parametrize(
    ("shape", "literal", "expected"),
    [
        ("f32[5]", "{-0, 5., -.5, 1E-45, 3.40282347e+38}", [-0.0, 5, -0.5, 1e-45, np.finfo("f").max]),
        ("f32[2]", "{-nan, nan(0x400001)}", np.array([0xFFC00000, 0x7FC00001], "u4").view("f")),
        ("s64[2]", "{-9223372036854775808, 010}", [-(2**63), 10]),
        ("u64[]", "18446744073709551615", 2**64 - 1),
        ("pred[3]", "{true, false, 2}", [True, False, True]),
        ("s32[2,2]{0,1}", "{{1, 2,} {3 4}}", [[1, 2], [3, 4]]),
        ("c128[]", "(1, -2.5)", 1 - 2.5j),
        ("f32[2,0]", "{ {}, {} }", np.zeros((2, 0))),
    ],
)
def test_literal(shape, literal, expected):
    value = root("", f"r = {shape} constant({literal})").literal.array
    assert (value.shape, value.tobytes()) == (np.shape(expected), np.asarray(expected, value.dtype).tobytes())


def test_a_refusal_has_place_caret_cause_and_remedy():
    assert refusal("ENTRY main {\n  weights = f32[2] parameter(0)\n  y = f32[2] negate(weigths)\n}") == (
        "m.hlo:3:21: error: unknown operand weigths\n"
        "  y = f32[2] negate(weigths)\n"
        "                    ^~~~~~~\n"
        "  An instruction is defined before its uses. Did you mean weights?"
    )


@pytest.mark.parametrize(
    ("instructions", "message"),
    [
        ("r = f32[64] constant({...})", "print_large_constants"),
        ("r = s8[2] constant({1, 300})", "300 does not fit in s8"),
        ("r = u64[] constant(18446744073709551616)", "does not fit in u64"),
        ("r = f16[] constant(65520)", "does not fit in f16"),
        ("r = f64[] constant(1e999)", "does not fit in f64"),
        ("r = f4e2m1fn[] constant(100)", "does not fit in f4e2m1fn"),
        ("r = s32[] constant(0x10)", "'0x10' is not a value of type s32"),
        ("r = f32[2,2] constant({{1, 2, 3}, {4}})", "do not have the shape f32[2,2]"),
        ("r = f32[99999999999] constant({1})", "It has 1 numbers"),
        ("r = f33[4] parameter(1)", "unknown element type f33"),
        ("r = f32[?,4] parameter(1)", "unbounded dynamic dimension"),
        ("r = f32[2,2]{0,0} parameter(1)", "layout {0,0} does not fit"),
        ("r = f32[4] parameter(0)", "parameter 0 is defined twice"),
        ("r = f32[4] parameter(2)", "numbered 0 to 1"),
        ("a = negate(a)", "%a is defined twice"),
        ("ROOT r = negate(a)  ROOT s = negate(a)", "second ROOT"),
        ("r = frobnicate(a)", "unknown opcode frobnicate"),
        ("r = convert(a)", "needs its result's shape"),
        ("r = negate(f32[5] a)", "written here as f32[5]"),
        ("r = call(a), to_apply=main", "unknown computation main"),
        ("r = compare(a, a)", "needs the attribute direction"),
        ("r = compare(a, a), direction=UP", "one of EQ, NE"),
        ("r = reverse(a), dimension={0}", "Did you mean dimensions?"),
        ("r = reverse(a), dimensions={0}, dimensions={0}", "given twice"),
        ('r = negate(a), metadata={op_name="open}', "string is never closed"),
        ("r = negate(a) /* open", "comment is never closed"),
    ],
)
def test_bad_instruction(instructions, message):
    found = refusal(module_text("f32[4]", instructions, callees=""))
    assert found.startswith("m.hlo:5:")
    assert message in found


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file ends here"),
        ("Traceback (most recent call last):", "not HLO text"),
        ("ENTRY main { x = f32[] parameter(0)", "cut short"),
        ("f () -> s8[] { x = u8[] constant(1) }", "signature says s8[]"),
        ("HloModule m, input_output_alias={ {1}: (0, {}) } f { x = u8[] parameter(0) }", "does not have"),
    ],
)
def test_bad_module(text, message):
    assert message in refusal(text)


def chain_of_calls(depth, calls):
    body = "  ".join(f"y{i} = call(x), to_apply=f{{inner}}" for i in range(calls))
    levels = (f"f{i + 1} {{ x = f32[] parameter(0)  {body.format(inner=i)} }}" for i in range(depth))
    return "\n".join(["f0 { x = f32[] parameter(0) }", *levels])


def chain_of_tuples(length, width):
    lines = (f"t{i + 1} = tuple({', '.join([f't{i}'] * width)})" for i in range(length))
    return module_text("f32[]", "\n".join(["t0 = copy(a)", *lines]))


PAST_LIMITS = {
    "tuple depth": module_text("(" * 5000 + ")" * 5000, ""),
    "inferred tuple depth": chain_of_tuples(limits.MAX_TUPLE_DEPTH + 1, 1),
    "tuple elements": chain_of_tuples(60, 2),
    "operand depth": module_text("f32[]", "r = " + "abs(" * 5000 + "a" + ")" * 5000),
    "callee depth": module_text("", "r = call(), to_apply={" * 5000),
    "call depth": chain_of_calls(limits.MAX_CALL_DEPTH + 1, 1),
    "instructions": chain_of_calls(60, 2),
    "rank": module_text(f"f32[{'1,' * limits.MAX_RANK}1]", ""),
    "bytes": module_text("f32[4294967296,4294967296]", ""),
    "inferred bytes": module_text("f32[1] f32[]", "r = pad(a, b), padding=0_99999999999999999"),
}


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_input_past_a_limit_is_refused(name):
    assert re.search("The limit is|may take", refusal(PAST_LIMITS[name]))


def test_input_at_the_limits_is_read():
    inference.verify(parse(chain_of_calls(limits.MAX_CALL_DEPTH, 1)).entry)
    inference.verify(parse(chain_of_tuples(limits.MAX_TUPLE_DEPTH, 1)).entry)
    chain = "\n".join(f"x{i + 1} = f32[] negate(x{i})" for i in range(20_000))
    assert len(parse(module_text("f32[]", f"x0 = copy(a)\n{chain}")).entry.nodes) == 20_002


def mutants(seed, count):
    """Texts with a few words dropped, repeated or swapped, most often for others of their kind."""
    rng = random.Random(seed)
    originals = [DUMP] * 5 + [to_text(parse(module_text(*sample))) for sample in SAMPLES.values()]
    split = [re.findall(r"-?\d+(?![\w\[])|[\w%.\-]+|\s+|.", text) for text in originals]
    words = sorted({word for text in split for word in text})
    numbers = ["-1", "0", "1", "2", "3", "64", "9" * 19, "9" * 5000]
    odd = [
        "()",
        "token[]",
        "opaque[]",
        "{}",
        '"',
        "'",
        "\\",
        "/*",
        "\0",
        "é",
        "\ud800",
        "²",
        "٣",
        "#",
        "<=",
        "-start",
    ]
    for _ in range(count):
        text = list(rng.choice(split))
        for _ in range(rng.choice([1, 1, 2, 4])):
            at = rng.choice([i for i, word in enumerate(text) if rng.random() < 0.02 or word[-1:].isalnum()])
            alike = numbers if text[at][-1:].isdigit() and text[at][0] in "-0123456789" else text
            text[at] = rng.choice(rng.choice([alike, alike, alike, words, odd, ["", text[at] * 2]]))
        yield "".join(text[: rng.randrange(len(text))] if rng.random() < 0.05 else text)


def test_mutated_text_gives_a_module_or_a_refusal():
    accepted = 0
    for text in mutants(seed=0, count=3000):
        try:
            module = parse(text)
        except Error as error:
            assert re.match(r"<hlo>:\d+:\d+: error: ", str(error)), text
        else:
            inference.verify(parse(to_text(module)).entry)
            accepted += 1
    assert accepted > 50
