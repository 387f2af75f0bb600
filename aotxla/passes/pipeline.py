"""The passes, in order."""

from __future__ import annotations

from collections.abc import Callable

from aotxla.hlo.graph import Computation, Module
from aotxla.hlo.patterns import invariants
from aotxla.options import Options
from aotxla.passes.expand import collectives, composite, fft, linalg, random, sort, windows
from aotxla.passes.prepare.bounded import remove_bounded_sizes
from aotxla.passes.prepare.flatten import flatten
from aotxla.passes.prepare.refusals import refuse_uncompilable
from aotxla.passes.rewrite import Rules, rewrite
from aotxla.passes.schedule import dots, reductions, tables
from aotxla.passes.schedule.contraction import contract
from aotxla.passes.schedule.siblings import merge_siblings
from aotxla.passes.schedule.tiling import tile
from aotxla.passes.simplify import algebra, control, fast_math, folding, movement

_EXPAND = Rules(
    collectives.RULES, composite.RULES, fft.RULES, linalg.RULES, random.RULES, sort.RULES, windows.RULES
)
_SIMPLIFY = Rules(folding.RULES, algebra.RULES, movement.RULES, control.RULES)


def optimise(
    module: Module, options: Options, dump: Callable[[str, Computation], None] = lambda stage, entry: None
) -> Computation:
    """The entry in flat form, with only the ops that the emitters know."""
    refuse_uncompilable(module, options.custom_calls)
    entry = remove_bounded_sizes(flatten(module.entry, options.custom_calls))
    dump("flat", entry)
    if (relaxations := fast_math.rules(options)).by_opcode:
        entry = rewrite(entry, relaxations)
    entry = rewrite(entry, Rules(_EXPAND, _SIMPLIFY))
    dump("simplified", entry)
    # Routes are chosen once constants have reached the loops that read them.
    entry = rewrite(
        entry,
        Rules(
            tables.rules(entry),
            _SIMPLIFY,
            dots.rules(options.target, invariants(entry)),
            reductions.rules(options.target),
        ),
    )
    return merge_siblings(tile(contract(entry), options.target), options.target)
