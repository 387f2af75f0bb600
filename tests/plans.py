"""Optimised graphs and plans of JAX functions, for tests that assert on what the compiler decided."""

from dataclasses import replace

import jax
import numpy as np

import aotxla
from aotxla import frontends
from aotxla.emitters.function import lower
from aotxla.hlo.graph import Module
from aotxla.loops.pipeline import refine
from aotxla.options import Options
from aotxla.passes.pipeline import optimise
from aotxla.pipeline import compile_module
from aotxla.plan.planner import plan_entry
from aotxla.plan.schedule.scheduler import schedule
from aotxla.targets.processors import AVX512

OPTIONS = Options("model", AVX512)
rng = np.random.default_rng(0)


def normal(*dims, dtype=np.float32):
    return rng.standard_normal(dims).astype(dtype)


def _module(fn, args):
    return frontends.load_model(fn, frontends.Examples(args, {}), None, None).module


def optimised(fn, *args, **options):
    return optimise(_module(fn, args), replace(OPTIONS, **options))


def planned(fn, *args):
    return schedule(plan_entry(optimised(fn, *args), ()), OPTIONS.target)


def lowered(fn, *args):
    return refine(lower(planned(fn, *args), OPTIONS.target), OPTIONS)


def built(fn, *args):
    return compile_module(_module(fn, args), OPTIONS)


def assert_agrees(fn, *args):
    """With XLA."""
    ours, theirs = (jax.tree.leaves(f(*args)) for f in (aotxla.compile(fn, *args), jax.jit(fn)))
    for got, want in zip(ours, theirs, strict=True):
        share = 1e-5 if got.dtype.kind in "fc" else 0
        np.testing.assert_allclose(got, want, rtol=0, atol=share * np.abs(want).max())


def checked(fn, *args):
    """The plan of a function whose generated C gives XLA's answer."""
    assert_agrees(fn, *args)
    return planned(fn, *args)


def compiled(fn, *args):
    """The compute function of a function whose generated C gives XLA's answer."""
    assert_agrees(fn, *args)
    return built(fn, *args)


def constant_bytes(compute):
    return sum(array.nbytes for array in compute.constants.values())


def nodes(entry, *opcodes):
    """Those with one of the opcodes, in a computation and all that it calls."""
    return [x for c in Module("", entry).computations() for x in c.nodes if x.opcode in opcodes]


def kernels(plan):
    """The steps that run loops over arrays, in a plan and in those that it calls."""
    for step in plan.steps:
        if step.kind != "unrolled" and step.node.opcode not in ("loop", "switch"):
            yield step
        for callee in step.callees:
            yield from kernels(callee)
