"""The loop IR's verifier finds each kind of fault, and its dump names every statement."""

import pytest

from aotxla.hlo.types import F32, S32
from aotxla.loops import dump, ir
from aotxla.loops.scalars import Scalars
from aotxla.loops.verify import verify
from aotxla.targets.processors import AVX2


def doubling():
    b = Scalars(AVX2)
    array = ir.Buffer(F32, 8, "result", "y")
    for lane in b.lanes(8):
        x = b.load(array, lane)
        b.store(array, lane, b.op("add", x, x))
    return b, array, x


def test_the_dump():
    assert dump.to_text(doubling()[0].root).splitlines() == [
        "result y.2: f32[8]",
        "",
        "for lane i0 in range(0, 8):",
        "  v1: f32 = load y.2[i0]",
        "  v3: f32 = add v1, v1",
        "  store y.2[i0], v3",
    ]


FAULTS = {
    "is not defined": lambda b, array, x: b.store(array, 0, x),
    "outside its block": lambda b, array, x: b.load(ir.Buffer(F32, 2, "local", "gone", x.block)),
    "types differ": lambda b, array, x: b.define(F32, "add", (b.load(array), b.constant(1, S32))),
    "holds another type": lambda b, array, x: b.store(array, 0, b.constant(1, S32)),
    "outside its buffer": lambda b, array, x: b.load(array, 8),
    "is not a pred": lambda b, array, x: b.add(ir.If(b.load(array), ir.Block(1))),
    "has control flow": lambda b, array, x: x.block.statements.append(ir.Call("memory.copy", {}, ())),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_found(message):
    b, array, x = doubling()
    verify(b.root)
    FAULTS[message](b, array, x)
    with pytest.raises(AssertionError, match=message):
        verify(b.root)
