"""The passes over the loop IR, in order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from aotxla.loops.fast_min_max import relax_min_max
from aotxla.loops.ir import Block
from aotxla.loops.prune import prune
from aotxla.loops.rounding import pin_products
from aotxla.loops.small_arrays import localise
from aotxla.loops.split import split
from aotxla.loops.transposes import transpose_blocks
from aotxla.loops.vectorise import vectorise
from aotxla.options import Options


def refine(
    body: Block, options: Options, after: Callable[[str, Block], None] = lambda name, body: None
) -> Block:
    """Changes the body in place. `after` sees what each pass made."""
    for name, run in _passes(options):
        run(body)
        after(name, body)
    return body


def _passes(options: Options) -> Iterator[tuple[str, Callable[[Block], None]]]:
    yield "pruned", prune
    if options.fast_min_max or options.no_nans:
        yield "fast-min-max", relax_min_max
    yield "rounded", pin_products
    if options.target.vector_bytes:
        yield "transposed", transpose_blocks
        yield "vectorised", partial(vectorise, target=options.target, keeps_plain=options.needs_plain_c)
        yield "pruned", prune
    yield "split", split
    yield "localised", localise
