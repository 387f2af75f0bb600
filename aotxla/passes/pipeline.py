"""The passes, in order. Each is named for the state in which it leaves the graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

from aotxla.hlo.graph import Computation, Module
from aotxla.hlo.patterns import invariants
from aotxla.options import Options
from aotxla.passes.dissolve import dissolve
from aotxla.passes.dissolve.terms import Liberties
from aotxla.passes.expand import collectives, composite, fft, linalg, random, sort, windows
from aotxla.passes.prepare.bounded import remove_bounded_sizes
from aotxla.passes.prepare.flatten import flatten
from aotxla.passes.prepare.ranks import with_messages
from aotxla.passes.prepare.refusals import refuse_uncompilable
from aotxla.passes.rewrite import Pass, Rules, rewrite
from aotxla.passes.schedule import dots, reductions, tables
from aotxla.passes.schedule.batches import tile_batches
from aotxla.passes.schedule.contraction import contract
from aotxla.passes.schedule.extents import limit_to_extents
from aotxla.passes.schedule.layout import lay_out
from aotxla.passes.schedule.overlap import overlap
from aotxla.passes.schedule.shelf import Shelf
from aotxla.passes.schedule.siblings import merge_siblings
from aotxla.passes.schedule.sweeps import sweep
from aotxla.passes.schedule.tiling import tile
from aotxla.passes.simplify import (
    algebra,
    carries,
    comparisons,
    control,
    fast_math,
    folding,
    integers,
    masked,
    movement,
    triangles,
)
from aotxla.targets.processors import Target

Observer = Callable[[str, Computation], None]

_EXPAND = Rules(
    collectives.RULES, composite.RULES, fft.RULES, linalg.RULES, random.RULES, sort.RULES, windows.RULES
)
_SIMPLIFY = Rules(
    folding.RULES,
    algebra.RULES,
    integers.RULES,
    movement.RULES,
    triangles.RULES,
    control.RULES,
    carries.RULES,
)


def optimise(module: Module, options: Options, after: Observer = lambda name, entry: None) -> Computation:
    """The entry in flat form, with only the ops that the emitters know. `after` sees what each pass made."""
    return begin_optimising(module, options, Shelf(), after)()


def begin_optimising(
    module: Module, options: Options, shelf: Shelf, after: Observer
) -> Callable[[], Computation]:
    """Runs the passes that put weights on the shelf. The others wait until a library's are all there."""
    entry = _begun(module, options, shelf, after)
    return partial(_run, entry, _last_passes(options.target, shelf), after)


def with_products(module: Module, options: Options) -> Computation:
    """The entry once each product has its micro-kernel, for an analysis."""
    return _begun(module, options, Shelf(), lambda name, entry: None)


def _begun(module: Module, options: Options, shelf: Shelf, after: Observer) -> Computation:
    if options.mpi:
        module = with_messages(module)
    refuse_uncompilable(module, options.custom_calls)
    return _run(module.entry, _passes(options, shelf), after)


def _run(entry: Computation, passes: Iterable[tuple[str, Pass]], after: Observer) -> Computation:
    for name, one in passes:
        entry = one(entry)
        after(name, entry)
    return entry


def simplify(module: Module) -> Computation:
    """The entry in flat form and in few opcodes, for an analysis. It suits no target yet."""
    return rewrite(flatten(module.entry, {}), Rules(_EXPAND, _SIMPLIFY))


def _passes(options: Options, shelf: Shelf) -> Iterator[tuple[str, Pass]]:
    target = options.target
    yield "flat", partial(flatten, bindings=options.custom_calls)
    yield "static", remove_bounded_sizes
    if (relaxations := fast_math.rules(options)).by_opcode:
        yield "relaxed", partial(rewrite, rules=relaxations)
    yield "simplified", partial(rewrite, rules=Rules(_EXPAND, _SIMPLIFY))
    if options.finite_math:
        yield "thinned", partial(rewrite, rules=Rules(_SIMPLIFY, fast_math.ZEROS, masked.RULES))
    yield "trimmed", carries.drop_unread
    if options.mpi:
        yield "overlapped", overlap
    # Routes are chosen once constants have reached the loops that read them.
    yield "routed", partial(_choose_routes, target=target)
    yield "laid-out", partial(_lay_out, target=target)
    yield "batched", partial(tile_batches, target=target)
    yield "swept", partial(sweep, target=target)
    liberties = Liberties(is_inexact=options.fast_math, is_finite=options.finite_math)
    yield "dissolved", partial(dissolve, target=target, liberties=liberties)
    yield "packed", partial(_pack, target=target, shelf=shelf)


def _last_passes(target: Target, shelf: Shelf) -> Iterator[tuple[str, Pass]]:
    if any(shelf.matrices()):
        yield "tied", partial(rewrite, rules=tables.rules(shelf))
    yield "contracted", contract
    yield "tiled", partial(tile, target=target)
    yield "merged", partial(merge_siblings, target=target)
    yield "limited", limit_to_extents


def _choose_routes(entry: Computation, target: Target) -> Computation:
    if not any(x.opcode == "dot" for x in Module(entry.name, entry).nodes()):
        return entry
    if (turned := dots.orient(entry, target)) is not entry:
        entry = rewrite(turned, _SIMPLIFY)
    return rewrite(entry, dots.routes(target, invariants(entry)))


def _lay_out(entry: Computation, target: Target) -> Computation:
    moved = lay_out(entry, target)
    return entry if moved is entry else rewrite(moved, _SIMPLIFY)  # which cancels most of its transposes


def _pack(entry: Computation, target: Target, shelf: Shelf) -> Computation:
    """Gives products and reductions the form that suits their operands' layouts."""
    # Comparisons change only now that sorts have read their comparators.
    forms = comparisons.RULES, dots.matmuls(target, shelf, invariants(entry)), reductions.rules(target)
    return rewrite(entry, Rules(_SIMPLIFY, *forms))
