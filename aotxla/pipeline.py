"""Every stage, in order: from what a front end made to C files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from aotxla.codegen import names
from aotxla.codegen.commons import Commons, OnFile
from aotxla.codegen.compute import Compute
from aotxla.codegen.functions import Scope
from aotxla.codegen.units import emit
from aotxla.collector import without_collection
from aotxla.emitters.function import leaf_shapes, lower
from aotxla.frontends.program import Program
from aotxla.hlo.graph import Module
from aotxla.library.assemble import assemble, runtime_header
from aotxla.library.entries import Entry, leaf_names, size_names
from aotxla.library.sources import Sources, stamped
from aotxla.loops.pipeline import refine
from aotxla.loops.workspace import lay_out
from aotxla.options import Options
from aotxla.passes.pipeline import optimise
from aotxla.passes.prepare.annotate import add_logs, check_logged_names, mark_weights
from aotxla.plan.planner import plan_entry
from aotxla.plan.schedule.scheduler import schedule
from aotxla.stages import Stages, write_sources


@without_collection()
def generate(
    programs: Program | Mapping[str, Program],
    options: Options,
    portable: bool = False,
    on_file: OnFile = lambda file, text: None,
) -> Sources:
    """A library of one function, or of several entry points by name.

    `on_file` is given each file of kernels as soon as it is written, after the header that they include.
    """
    if isinstance(programs, Program):
        programs = {"": programs}
    else:
        for name in programs:
            names.check_entry_name(name)
    check_logged_names([program.module for program in programs.values()], options.log)
    commons = Commons(lambda file, text: on_file(file, stamped(options.name, text)))
    commons.on_file(*runtime_header(options).popitem())
    entries = [_compile_entry(name, program, options, commons) for name, program in programs.items()]
    sources = assemble(entries, options, portable, list(commons.patterns))
    if options.debug_info:
        sources = replace(sources, kept_in=options.dump)
    write_sources(sources, options)
    return sources


def _compile_entry(name: str, program: Program, options: Options, commons: Commons) -> Entry:
    module = add_logs(program.module, options.log)
    if options.separate_weights:
        module = mark_weights(module, program.fixed)
    leaves = leaf_names(program)
    computes = [
        compile_module(module, replace(options, target=target), name, commons, leaves)
        for target in options.variants or [options.target]
    ]
    derivatives = {
        kind: _compile_entry(
            f"{name}_casadi_{kind}".lstrip("_"), derivative, replace(options, log=()), commons
        )
        for kind, derivative in program.derivatives.items()
    }
    internal = {kind: replace(entry, is_internal=True) for kind, entry in derivatives.items()}
    return Entry(options.name, name, program, tuple(computes), internal)


@without_collection()
def compile_module(
    module: Module,
    options: Options,
    name: str = "",
    commons: Commons | None = None,
    leaves: Sequence[str] = (),
) -> Compute:
    """`name` is the entry point's, if the library has several. All its functions share `commons`."""
    variant = options.target.name if options.variants else ""
    prefix = "_".join(word for word in (options.name, name, variant) if word)
    stages = Stages(prefix, options)
    stages.hlo("input", module)
    entry = optimise(module, options, stages.hlo)
    leaves = leaves or ["argument"] * len(entry.parameters) + ["result"] * (len(entry.results) - 1)
    for parameter, leaf in zip(entry.parameters, leaves):
        parameter.name = leaf  # so that what is named after it has the user's name too
    stages.hlo("optimised", entry)
    plan = schedule(plan_entry(entry, module.aliases), options.target)
    body = lower(plan, options.target)
    stages.loops("lowered", body)
    refine(body, options, stages.loops)
    shapes = leaf_shapes(entry)
    leaves = [*leaves, *size_names(leaves, shapes)]
    scope = Scope(options, name, prefix, commons or Commons(), leaves)
    compute = replace(emit(body, lay_out(body), scope), shapes=shapes, plan=plan)
    stages.schedule(compute)
    return compute
