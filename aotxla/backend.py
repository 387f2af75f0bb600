"""From an HLO module to the C of its compute function."""

from __future__ import annotations

from aotxla.dump import Stages
from aotxla.emit.commons import Commons
from aotxla.emit.compute import Compute
from aotxla.emit.functions import Scope
from aotxla.emit.units import emit
from aotxla.hlo.graph import Computation, Module
from aotxla.hlo.origin import Origin
from aotxla.lower.computation import lower
from aotxla.lower.fast_min_max import relax_min_max
from aotxla.lower.prune import prune
from aotxla.lower.split import split
from aotxla.lower.workspace import lay_out
from aotxla.options import Options
from aotxla.passes.pipeline import optimise
from aotxla.plan.planner import plan_entry


def compile_module(
    module: Module, options: Options, name: str = "", commons: Commons | None = None
) -> Compute:
    """`name` is the entry point's, if the library has several. All its functions share `commons`."""
    variant = options.target.name if options.variants else ""
    prefix = "_".join(word for word in (options.name, name, variant) if word)
    stages = Stages(prefix, options)
    stages.hlo("input", module)
    entry = optimise(module, options, stages.hlo)
    stages.hlo("optimised", entry)
    body = lower(plan_entry(entry, module.aliases), options.target)
    prune(body)
    if options.fast_min_max or options.no_nans:
        relax_min_max(body)
    split(body)
    leaves = len(entry.parameters) + len(entry.results) - 1
    scope = Scope(options, name, prefix, commons or Commons(), _origins(entry))
    compute = emit(body, lay_out(body), leaves, scope)
    stages.schedule(compute)
    return compute


def _origins(entry: Computation) -> dict[str, Origin]:
    computations = Module(entry.name, entry).computations()
    return {node.name: node.origin for c in computations for node in c.nodes if node.origin}
