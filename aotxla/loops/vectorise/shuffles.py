"""Moves lanes about, with one two-input shuffle for each vector that has to be merged."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from aotxla.hlo import types
from aotxla.loops.builder import Builder
from aotxla.loops.ir import Value
from aotxla.loops.types import with_lanes


class Pick(NamedTuple):
    source: Value  # a vector, or a scalar, whose only lane is 0
    lane: int


def assemble(b: Builder, picks: Sequence[Pick | None], lanes: int = 0) -> Value:
    """A vector that begins with the picked lanes, or a scalar. None is a lane that does not matter."""
    picks = [*picks, *[None] * (lanes - len(picks))]
    while (earlier := [pick and _unshuffled(pick) for pick in picks]) != picks:
        if len(_sources(earlier)) > len(_sources(picks)):
            break
        picks = earlier
    return _assemble(b, picks)


def _assemble(b: Builder, picks: Sequence[Pick | None]) -> Value:
    wanted, sources = [pick for pick in picks if pick], _sources(picks)
    if sources[0].type.kind == "complex":
        parts = [[pick and Pick(parts_of(b, pick.source)[n], pick.lane) for pick in picks] for n in (0, 1)]
        return joined(b, [assemble(b, part) for part in parts])
    if len(picks) == 1:
        source, lane = wanted[0]
        return source if source.type.lanes == 1 else b.define(source.type.element, "lane", (source,), lane)
    if len(sources) > 2:
        return _merged(b, picks, set(sources[len(sources) // 2 :]))
    width = max(len(picks) // 2, 2, *(source.type.lanes for source in sources))
    left, right = (_widened(b, source, width) for source in (sources[0], sources[-1]))
    # A lane that does not matter stays where it is, which leaves blends and extractions recognisable.
    numbers = tuple(x.lane + width * (x.source is not sources[0]) if x else n for n, x in enumerate(picks))
    if numbers == tuple(range(width)):
        return left
    return b.define(with_lanes(left.type, len(picks)), "shuffle", (left, right), numbers)


def _sources(picks: Sequence[Pick | None]) -> list[Value]:
    return list(dict.fromkeys(pick.source for pick in picks if pick))


def _unshuffled(pick: Pick) -> Pick:
    if pick.source.op != "shuffle":
        return pick
    side, lane = divmod(pick.source.detail[pick.lane], pick.source.operands[0].type.lanes)
    return Pick(pick.source.operands[side], lane)


def _merged(b: Builder, picks: Sequence[Pick | None], later: set[Value]) -> Value:
    """Assembles what comes from the earlier sources and what comes from the later, and joins the two."""
    sides = [pick is not None and pick.source in later for pick in picks]
    half = len(picks) // 2
    if half > 1 and all(side == (n >= half) for n, side in enumerate(sides) if picks[n]):
        ends = _assemble(b, picks[:half]), _assemble(b, picks[half:])
        return _assemble(b, [Pick(end, n) for end in ends for n in range(half)])
    both = [
        _assemble(b, [x if at == side else None for x, at in zip(picks, sides)]) for side in (False, True)
    ]
    return _assemble(b, [pick and Pick(both[side], n) for n, (pick, side) in enumerate(zip(picks, sides))])


def _widened(b: Builder, source: Value, lanes: int) -> Value:
    if source.type.lanes == 1:
        return splat(b, source, lanes)
    while source.type.lanes < lanes:
        doubled = 2 * source.type.lanes
        source = b.define(
            with_lanes(source.type, doubled), "shuffle", (source, source), tuple(range(doubled))
        )
    return source


def splat(b: Builder, scalar: Value, lanes: int) -> Value:
    type = with_lanes(scalar.type, lanes)
    if scalar.op == "constant":
        return b.constant(scalar.detail, type)
    if type.kind == "complex":
        return joined(b, [splat(b, part, lanes) for part in parts_of(b, scalar)])
    return b.define(type, "splat", (scalar,))


def parts_of(b: Builder, x: Value) -> Sequence[Value]:
    """A real number itself, or the two parts of a complex one."""
    if x.type.kind != "complex":
        return [x]
    if x.op == "constant":
        return [b.constant(part, x.type.real) for part in (x.detail.real, x.detail.imag)]
    return x.operands if x.op == "complex" else [b.define(x.type.real, op, (x,)) for op in ("real", "imag")]


def joined(b: Builder, parts: Sequence[Value]) -> Value:
    type = parts[0].type
    return (
        b.define(type.like(types.complex_of(type.element)), "complex", (*parts,)) if parts[1:] else parts[0]
    )
