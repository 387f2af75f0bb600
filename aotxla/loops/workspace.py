"""Lays out the workspace: temporaries whose lives do not overlap share their bytes."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aotxla.loops import ir
from aotxla.loops.ir import Block, Buffer, Pointer

ALIGNMENT = 64


class Layout(NamedTuple):
    shared: int
    worker: int
    spans: dict[Buffer | ir.Kernel, tuple[int, int]]  # when each temporary lives, and each kernel runs


@dataclass
class _Span:
    """When a statement runs, with all that is inside it."""

    begin: int
    end: int = 0


def lay_out(root: Block) -> Layout:
    """Sets each temporary's offset. Those inside a kernel move to the worker's scratch."""
    lives, kernels = _lives(root)
    pools = (
        {b: life for b, life in lives.items() if b.storage == storage} for storage in ("workspace", "scratch")
    )
    shared, worker = map(_pack, pools)
    return Layout(shared, worker, dict([*lives.items(), *kernels.items()]))


def _lives(root: Block) -> tuple[dict[Buffer, tuple[int, int]], dict[ir.Kernel, tuple[int, int]]]:
    """A buffer lives from the first statement of its own block that mentions it to the end of the last.

    To mention a reference is to mention all that it may point to.
    """
    clock = itertools.count()
    running: dict[Block | None, _Span] = {}
    in_kernels: set[Block] = set()
    first: dict[Buffer, _Span] = {}
    last: dict[Buffer, _Span] = {}
    kernels: dict[ir.Kernel, tuple[int, int]] = {}

    def visit(block: Block, owner: Block, is_in_kernel: bool) -> None:
        if is_in_kernel:
            in_kernels.add(block)
        for statement in block.statements:
            if isinstance(statement, ir.Part):
                visit(statement.body, owner, is_in_kernel)
                continue
            span = running[owner] = _Span(next(clock))
            for part in ir.parts(statement):
                for buffer in part.buffer.arrays if type(part) is Pointer else ():
                    if buffer.storage == "workspace":
                        first.setdefault(buffer, running[buffer.block])
                        last[buffer] = running[buffer.block]
            for inner in () if type(statement) is ir.Value else ir.blocks(statement):
                visit(inner, inner, is_in_kernel or isinstance(statement, ir.Kernel))
            span.end = next(clock)
            if isinstance(statement, ir.Kernel):
                kernels[statement] = span.begin, span.end

    visit(root, root, False)
    for buffer in first:
        if buffer.block in in_kernels:
            buffer.storage = "scratch"
    return {buffer: (first[buffer].begin, last[buffer].end) for buffer in first}, kernels


def _pack(lives: dict[Buffer, tuple[int, int]]) -> int:
    """The largest goes first, each at the lowest offset that is free throughout its life."""
    buffers = sorted(lives, key=lambda buffer: -buffer.bytes)
    begins, ends = np.array([lives[buffer] for buffer in buffers]).reshape(-1, 2).T
    starts, limits = np.zeros((2, len(buffers)), np.int64)
    for n, buffer in enumerate(buffers):
        alignment = min(ALIGNMENT, 1 << (max(buffer.bytes, buffer.type.bytes) - 1).bit_length())
        rivals = np.flatnonzero((begins[:n] <= ends[n]) & (ends[:n] >= begins[n]))
        rivals = rivals[np.argsort(starts[rivals], kind="stable")]
        free_from = -(-np.maximum.accumulate(np.append(0, limits[rivals])) // alignment) * alignment
        fits = np.append(free_from[:-1] + buffer.bytes <= starts[rivals], True)
        buffer.place = starts[n] = int(free_from[np.argmax(fits)])
        limits[n] = buffer.place + buffer.bytes
        assert not np.any((starts[rivals] < limits[n]) & (limits[rivals] > starts[n])), buffer
    return round_up(int(limits.max(initial=0)))


def round_up(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
