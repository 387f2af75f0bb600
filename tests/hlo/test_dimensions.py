"""What the table says of each axis holds in the evaluator."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fuzz.programs import generate
from jax import lax
from plans import OPTIONS, nodes, normal, optimised, rng

from aotxla.hlo import build, inference
from aotxla.hlo.dimensions import Role, along, axes
from aotxla.hlo.evaluator import evaluate_node
from aotxla.hlo.graph import Module
from aotxla.hlo.restate import on_rows, resized
from aotxla.hlo.shapes import Shape
from aotxla.passes.pipeline import optimise

PARALLEL, REDUCED, OPAQUE = Role


@pytest.fixture(scope="module")
def samples():
    """Small instructions of random programs, before any is expanded and after all are, by stage."""
    found = {"flat": [], "contracted": []}

    def collect(stage, entry):
        if stage in found:
            found[stage] += (x for c in Module("", entry).computations() for x in c.nodes if is_small(x))

    def is_small(node):
        arrays = [*node.shape.leaves(), *(x.shape for x in node.operands)]
        return all(x.is_array and 0 < x.size < 3000 for x in arrays)

    for seed in range(150):
        optimise(generate(seed), OPTIONS, collect)
    return found


def parallel_axes(instructions, most=25):
    seen = Counter()
    for node in instructions:
        for axis in axes(node):
            sizes = [x.dims[d] for x, d in zip(node.shape.leaves(), axis.results) if d is not None]
            if axis.role is PARALLEL and sizes[0] > 1 and seen[node.opcode] < most:
                seen[node.opcode] += 1
                yield node, axis, sizes[0]


def run(node, operands):
    value = evaluate_node(node, operands)
    return value if isinstance(value, tuple) else [value]


def taken(arrays, dimensions, rows):
    return [x if d is None else np.take(x, rows, d) for x, d in zip(arrays, dimensions, strict=True)]


def assert_commutes(node, restated, axis, rows):
    operands = [rng.integers(1, 4, x.dims).astype(x.type.dtype) for x in node.operands]
    got = run(restated, taken(operands, axis.operands, rows))
    for ours, want in zip(got, taken(run(node, operands), axis.results, rows), strict=True):
        np.testing.assert_array_equal(ours, want, err_msg=f"{node} {node.attributes} {axis}")


def test_shuffling_rows_along_a_parallel_axis_commutes_with_the_op(samples):
    opcodes = set()
    for node, axis, size in parallel_axes(samples["flat"] + samples["contracted"]):
        assert_commutes(node, node, axis, rng.permutation(size))
        opcodes.add(node.opcode)
    assert opcodes >= {"convolution", "dot", "gather", "loop", "matmul", "reshape", "scatter", "switch"}


def test_slicing_along_a_parallel_axis_commutes_with_the_op(samples):
    with_bodies = "loop", "straight", "switch"  # whose shapes `on_rows` does not restate
    for node, axis, size in parallel_axes(x for x in samples["contracted"] if x.opcode not in with_bodies):
        parts = [
            x if d is None else build.parameter(0, Shape(x.type, resized(x.dims, d, size - 1)))
            for x, d in zip(node.operands, axis.operands)
        ]
        part = on_rows(node, parts, axis.results[0], size - 1)
        inference.check(part)
        assert_commutes(node, part, axis, range(1, size))


def test_axes_are_the_dimensions_of_the_result_and_then_the_reduced(samples):
    for node in samples["flat"] + samples["contracted"]:
        if (found := axes(node)) and not node.shape.is_tuple:
            assert [axis.results for axis in found[: node.rank]] == [(d,) for d in range(node.rank)]
            assert all(axis.role is REDUCED for axis in found[node.rank :])


@pytest.mark.parametrize(
    ("step", "roles"),
    [
        (lambda x, v: jnp.tanh(x) + v, [PARALLEL, PARALLEL]),
        (lambda x, v: x / (x * v).sum(0, keepdims=True), [OPAQUE, PARALLEL]),
        (lambda x, v: x[::-1] + v, [OPAQUE, PARALLEL]),
        (lambda x, v: x + v + lax.broadcasted_iota("f4", x.shape, 0), [OPAQUE, PARALLEL]),
        (lambda x, v: x.T + v, [OPAQUE, OPAQUE]),
        (lambda x, v: lax.fori_loop(0, 20, lambda _, y: y[:, ::-1] + v, x), [PARALLEL, OPAQUE]),
        (lambda x, v: lax.cond(x[:, 0].sum() > 0, lambda: x * v, lambda: -x), [OPAQUE, OPAQUE]),
    ],
)
def test_dimensions_pass_through_loops(step, roles):
    entry = optimised(
        lambda x, v: lax.fori_loop(0, 20, lambda _, x: step(x, v), x), normal(20, 20), normal(20)
    )
    [loop] = (x for x in entry.nodes if x.opcode == "loop")
    number = next(n for n, x in enumerate(loop.operands) if x.rank == 2)
    assert [along(loop, d, number).role for d in range(2)] == roles


def test_a_batch_of_scans_is_parallel_from_its_inputs_to_its_stacked_outputs():
    def scan(xs):
        return lax.scan(lambda total, x: (total * x + 1, total), np.float32(0), xs)[1]

    [loop] = nodes(optimised(jax.vmap(scan), normal(24, 30)), "loop")
    [batch] = (axis for axis in axes(loop) if axis.role is PARALLEL)
    assert [d and x.dims[d] for x, d in zip(loop.operands, batch.operands) if x.rank == 2] == [24, 24]
