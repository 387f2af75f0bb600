"""Every stage, in order: from what a front end made to C files."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from aotxla.codegen import names
from aotxla.codegen.commons import Commons, OnFile
from aotxla.codegen.compute import Compute
from aotxla.codegen.functions import Scope
from aotxla.codegen.units import emit
from aotxla.collector import without_collection
from aotxla.emitters.function import leaf_shapes, lower
from aotxla.errors import in_entry
from aotxla.frontends.program import Program
from aotxla.hlo.graph import Computation, Module
from aotxla.library.assemble import assemble, runtime_header
from aotxla.library.entries import Entry, leaf_names, size_names
from aotxla.library.sources import Sources, stamped
from aotxla.loops.pipeline import refine
from aotxla.loops.workspace import lay_out
from aotxla.options import Options
from aotxla.passes.pipeline import begin_optimising
from aotxla.passes.prepare.annotate import add_logs, check_logged_names, mark_weights
from aotxla.passes.schedule.shelf import Shelf
from aotxla.passes.titles import entitle, typed
from aotxla.passes.variants import useful_variants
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
    modules = (_annotated(program, options) for program in programs.values())
    options = replace(options, variants=useful_variants(modules, options))
    commons = Commons(lambda file, text: on_file(file, stamped(options.name, text)))
    commons.on_file(*runtime_header(options).popitem())
    shelf = Shelf()
    # One entry point may look up what another packs, so all are begun before any is finished.
    begun = [_begin_entry(name, program, options, commons, shelf) for name, program in programs.items()]
    entries = [finish() for finish in begun]
    sources = assemble(entries, options, portable, list(commons.patterns))
    if options.debug_info:
        sources = replace(sources, kept_in=options.dump)
    write_sources(sources, options)
    return sources


def _annotated(program: Program, options: Options) -> Module:
    module = add_logs(program.module, options.log)
    return mark_weights(module, program.fixed) if options.separate_weights else module


def _begin_entry(
    name: str, program: Program, options: Options, commons: Commons, shelf: Shelf
) -> Callable[[], Entry]:
    module = _annotated(program, options)
    computes = [
        _begin_module(module, replace(options, target=target), name, commons, shelf, program)
        for target in options.variants or [options.target]
    ]
    derivatives = {
        kind: _begin_entry(
            f"{name}_casadi_{kind}".lstrip("_"), derivative, replace(options, log=()), commons, shelf
        )
        for kind, derivative in program.derivatives.items()
    }

    def finish() -> Entry:
        own = tuple(compute() for compute in computes)
        internal = {kind: replace(entry(), is_internal=True) for kind, entry in derivatives.items()}
        return Entry(options.name, name, program, own, internal)

    return finish


@without_collection()
def compile_program(program: Program, options: Options) -> Compute:
    """As `generate` does, and so under the same names."""
    return _begin_entry("", program, options, Commons(), Shelf())().computes[0]


@without_collection()
def compile_module(module: Module, options: Options) -> Compute:
    return _begin_module(module, options, "", Commons(), Shelf(), None)()


def _begin_module(
    module: Module, options: Options, name: str, commons: Commons, shelf: Shelf, program: Program | None
) -> Callable[[], Compute]:
    """`name` is the entry point's, if the library has several. They share `commons` and `shelf`."""
    variant = options.target.name.replace("-", "_") if options.variants else ""
    prefix = "_".join(word for word in (options.name, name, variant) if word)
    stages = Stages(prefix, options)
    stages.hlo("input", module)
    with in_entry(name):
        optimised = begin_optimising(module, options, shelf, stages.hlo)
    leaves, variables = (leaf_names(program), program.variables) if program else ((), {})
    scope = Scope(options, name, prefix, commons, leaves)
    return lambda: _emit(module, optimised(), scope, variables, stages)


def _emit(
    module: Module, entry: Computation, scope: Scope, variables: Mapping[str, str], stages: Stages
) -> Compute:
    options = scope.options
    leaves = scope.leaves or ["argument"] * len(entry.parameters) + ["result"] * (len(entry.results) - 1)
    for parameter, leaf in zip(entry.parameters, leaves):
        parameter.name = leaf
    entitle(entry, leaves, typed(variables, module))
    stages.hlo("optimised", entry)
    plan = schedule(plan_entry(entry, module.aliases), options.target)
    body = lower(plan, options.target)
    stages.loops("lowered", body)
    refine(body, options, stages.loops)
    shapes = leaf_shapes(entry)
    scope = replace(scope, leaves=[*leaves, *size_names(leaves, shapes)])
    compute = replace(emit(body, lay_out(body), scope), shapes=shapes, plan=plan)
    stages.schedule(compute)
    return compute
