"""From an HLO module to the C of its compute function."""

from __future__ import annotations

from aotxla.emit.compute import Compute
from aotxla.emit.units import emit
from aotxla.hlo.graph import Module
from aotxla.lower.computation import lower
from aotxla.lower.prune import prune
from aotxla.lower.split import split
from aotxla.lower.workspace import lay_out
from aotxla.options import Options
from aotxla.passes.pipeline import optimise
from aotxla.plan.planner import plan_entry


def compile_module(module: Module, options: Options) -> Compute:
    entry = optimise(module, options)
    body = lower(plan_entry(entry, module.aliases), options.target)
    prune(body)
    split(body)
    leaves = len(entry.parameters) + len(entry.results) - 1
    return emit(body, lay_out(body), leaves, options)
