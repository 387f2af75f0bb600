"""Shares the functions among C files of about equal length, so that several compile at once."""

from __future__ import annotations

from aotxla import cost
from aotxla.emit.compute import Compute
from aotxla.emit.functions import CFunction, Functions
from aotxla.emit.support import Support, macros
from aotxla.lower.ir import Block
from aotxla.lower.workspace import Sizes
from aotxla.options import Options


def emit(root: Block, sizes: Sizes, workspace_slot: int, options: Options) -> Compute:
    with Support(options.target) as support:
        functions = Functions(options, sizes, support)
        entry = functions.compute(root, f"{options.name}_compute")
        units = _distribute(functions.functions, support)
        shared = {entry} | {f for unit in units for caller in unit for f in caller.callees if f not in unit}
        texts = {
            f"{options.name}_kernels_{number}.c": _unit(functions, unit, shared, workspace_slot)
            for number, unit in enumerate(units)
        }
    return Compute(
        units=texts,
        shared_bytes=sizes.shared,
        worker_bytes=sizes.worker,
        forks=any(f.kernel and f.kernel.items for f in functions.functions),
        constants=functions.constants,
        failures=tuple(functions.failures),
        externals=tuple(functions.externals.values()),
        kernels=tuple(functions.counters),
    )


def _distribute(functions: list[CFunction], support: Support) -> list[dict[CFunction, None]]:
    """The longest goes first, each to the shortest file, together with the callees that it may inline."""
    order = {function: number for number, function in enumerate(functions)}
    bundles: dict[CFunction, dict[CFunction, None]] = {}
    for function in functions:
        bundles[function] = {
            f: None for callee in function.callees if callee.may_inline for f in bundles[callee]
        }
        bundles[function][function] = None

    def length(function: CFunction) -> int:
        return sum(f.length + support.lines(f.support) for f in bundles[function])

    lengths = {function: length(function) for function in functions if not function.may_inline}
    count = max(1, min(cost.UNITS, len(lengths), sum(lengths.values()) // cost.UNIT_STATEMENTS))
    units: list[list[CFunction]] = [[] for _ in range(count)]
    totals = [0] * count
    for function in sorted(lengths, key=lambda function: -lengths[function]):
        shortest = totals.index(min(totals))
        units[shortest] += bundles[function]
        totals[shortest] += lengths[function]
    return [dict.fromkeys(sorted(unit, key=order.__getitem__)) for unit in units]


def _unit(
    functions: Functions, unit: dict[CFunction, None], shared: set[CFunction], workspace_slot: int
) -> str:
    spell = macros("function.c.j2")

    def signature(f: CFunction) -> str:
        return str(spell.kernel_signature(f.name, f.kernel) if f.kernel else spell.compute_signature(f.name))

    def definition(f: CFunction) -> str:
        linkage: str = spell.linkage(f in shared, f.may_inline)
        if f.kernel:
            return str(spell.kernel(f.name, f.kernel, linkage, functions.sizes.worker))
        return linkage + str(spell.compute(f.name, workspace_slot, f.body))

    mentioned = dict.fromkeys(f for caller in unit for f in (*caller.callees, caller))
    types = sorted({type for f in mentioned for type in f.types}, key=str)
    support = functions.support.definitions_of({name for f in unit for name in f.support})
    prototypes = [signature(f) for f in mentioned if f in shared and not f.name.endswith("_compute")]
    externals = list(functions.externals.values())
    return str(
        spell.unit(functions.options.name, types, externals, prototypes, [*support, *map(definition, unit)])
    )
