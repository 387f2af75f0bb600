import pytest
from hlo_samples import SAMPLES, ZERO, module_text

from aotxla.errors import Error
from aotxla.hlo import build, inference
from aotxla.hlo.graph import Computation, Node
from aotxla.hlo.parser import parse
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import F32

GATHER = "collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1"
SCATTER = (
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1"
)
CONVOLUTION = "convolution(a, b), dim_labels=b0f_0io->b0f"


@pytest.mark.parametrize(
    ("parameters", "instruction", "message"),
    [
        ("f32[4] f32[5]", "add(a, b)", "%a (f32[4]) and %b (f32[5]), whose dimensions must be equal"),
        ("f32[4] s8[4]", "add(a, b)", "mixes element types"),
        ("f32[4]", "multiply(a)", "It takes 2, not 1"),
        ("f32[4]", "popcnt(a)", "popcnt cannot take %a (f32[4])"),
        ("f32[4]", "f32[5] negate(a)", "declared f32[5], but this negate gives f32[4]"),
        ("f32[4]", "select(a, a, a)", "must be pred[4]"),
        ("f16[4]", "complex(a, a)", "no complex type with f16 parts"),
        ("u8[3]", "u32[] bitcast-convert(a)", "must hold the 32 bits"),
        ("u8[3]", "u32[1] bitcast(a)", "takes 3, but u32[1] takes 4"),
        ("f32[3]", "f32[2,5] broadcast(a), dimensions={1}", "dimension 1 of %r (f32[2,5]) is 5"),
        ("f32[2,3]", "f32[7] reshape(a)", "has 6, but f32[7] has 7"),
        ("f32[3,3]", "transpose(a), dimensions={1,1}", "cannot have dimensions={1,1}"),
        ("f32[4]", "slice(a), slice={[2:5]}", "[2:5] is out of bounds"),
        ("f32[4]", "slice(a), slice={[0:4:0]}", "must be positive"),
        ("f32[4]", f"pad(a, {ZERO}), padding=-3_-2", "cannot be padded by -3_-2_0"),
        ("f32[2,3] f32[3,2]", "concatenate(a, b), dimensions={0}", "may differ only in dimension 0"),
        ("f32[4] f32[]", "dynamic-slice(a, b), dynamic_slice_sizes={1}", "must be integers"),
        ("f32[4] f32[9] s32[]", "dynamic-update-slice(a, b, c)", "Its sizes are {9}"),
        (
            "f32[5,3] s32[2]",
            f"gather(a, b), {GATHER}, offset_dims={{1}}, slice_sizes={{1,9}}",
            "sizes are {1,9}",
        ),
        (
            "f32[5,3] s32[2]",
            f"gather(a, b), {GATHER}, offset_dims={{2}}, slice_sizes={{1,3}}",
            "offset_dims={2}",
        ),
        ("f32[5,3] s32[2] f32[4,3]", f"scatter(a, b, c), {SCATTER}, to_apply=sum", "must have the sizes {2}"),
        (
            "f32[8,16] f32[64,32]",
            "dot(a, b), lhs_contracting_dims={1}, rhs_contracting_dims={0}",
            "dimension 1 of %a (f32[8,16]) is 16, but dimension 0 of %b (f32[64,32]) is 64",
        ),
        ("f32[1,5,2] f32[3,4,4]", f"{CONVOLUTION}, window={{size=3}}", "wrong number of input features"),
        ("f32[1,5,2] f32[3,2,4]", f"{CONVOLUTION}, window={{size=2}}", "not the size of its kernel"),
        ("f32[4]", f"reduce(a, {ZERO}), dimensions={{1}}, to_apply=sum", "cannot have dimensions={1}"),
        (
            "f32[4]",
            f"reduce(a, {ZERO}), dimensions={{0}}, to_apply=ge",
            "returns pred[], but must return f32[]",
        ),
        ("f32[4]", f"reduce-window(a, {ZERO}), window={{size=2 stride=0}}, to_apply=sum", "must be positive"),
        ("f32[4]", "topk(a), k=5", "from 0 to 4"),
        ("c64[4]", "fft(a), fft_type=IRFFT, fft_length={8}", "must be c64[5]"),
        ("f32[2,3]", "cholesky(a)", "needs square matrices"),
        ("f32[3,3] f32[3,2]", "triangular-solve(a, b)", "must be f32[3,3]"),
        ("f32[2]", "call(a), to_apply=twice", "takes (f32[3]), but is given (f32[2])"),
        ("f32[3]", "while(a), condition=twice, body=twice", "must return pred[]"),
        ("s32[] f32[3]", "conditional(a, b), branch_computations={twice, twice}", "has 2 entries"),
        ("f32[2]", "get-tuple-element(tuple(a)), index=-1", "index=-1"),
        ("u32[2]", "(u32[2], u32[4]) rng-bit-generator(a), algorithm=rng_philox", "u64[2] or u64[3]"),
    ],
)
def test_refusal_quotes_the_offending_values(parameters, instruction, message):
    text = module_text(parameters, f"r = {instruction}")
    with pytest.raises(Error) as refusal:
        parse(text, "m.hlo")
    assert str(refusal.value).startswith(f"m.hlo:{text.count(chr(10))}:")
    assert message in str(refusal.value)


def test_what_is_read_verifies_and_has_hashable_attributes():
    for sample in SAMPLES.values():
        entry = parse(module_text(*sample)).entry
        inference.verify(entry)
        assert all(hash(tuple(node.attributes.items())) for node in entry.nodes if node.opcode != "constant")


def test_verify_finds_the_faults_of_a_pass():
    x, stranger = build.parameter(0, Shape(F32, (2,))), build.parameter(0, Shape(F32, (2,)))
    wrong = build.function("wrong", [Shape(F32)] * 2, lambda a, b: Node("add", (a, b), Shape(F32, (1,))))
    faults = {
        "declared f32\\[1\\]": build.reduce([x], [build.constant(0, F32)], [0], wrong),
        "not its parameter": build.add(x, stranger),
        "declares .*direction": Node("compare", (x, x), x.shape),
    }
    for message, root in faults.items():
        with pytest.raises(Error, match=message):
            inference.verify(Computation("main", (x,), root))
