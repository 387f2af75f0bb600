"""HLO that is already partitioned, with what JAX never emits for a CPU. NumPy gives the right values."""

import functools

import numpy as np
import pytest
from mpi_jobs import from_c, from_python, needs_mpich

import aotxla
from aotxla.hlo.types import TYPES

pytestmark = needs_mpich

ARRAY_TYPES = [type for type in TYPES.values() if type.kind not in ("token", "opaque")]


def combiner(name, type, body):
    return f"{name} {{ a = {type}[] parameter(0) b = {type}[] parameter(1) ROOT c = {body} }}\n"


def module(ranks, parameters, results, callees="", header="replica_count"):
    lines = [f"x{n} = {shape} parameter({n})" for n, shape in enumerate(parameters)]
    lines += [f"y{n} = {result}" for n, result in enumerate(results)]
    lines.append(f"ROOT all = tuple({', '.join(f'y{n}' for n in range(len(results)))})")
    return f"HloModule m, {header}={ranks}\n{callees}ENTRY e {{\n" + "\n".join(lines) + "\n}"


def everywhere(x, ranks):
    return np.stack([x] * ranks)


def odd_collectives(ranks):
    """A module, its stacked arguments, and the stacked results."""
    x = np.arange(ranks * 12, dtype=np.int32).reshape(ranks, 3, 4) % 7 + 1
    floats = np.float32([[n, -n, -0.0 if n else 0.0, np.nan if n == 1 else -np.inf] for n in range(ranks)])
    backward, last = ",".join(map(str, range(ranks)[::-1])), ranks - 1
    uneven = [[3, 0, 1], [2]] if ranks == 4 else [[1, 0]]
    listed = str(uneven).replace("[", "{").replace("]", "}")

    def digits(parts):
        return functools.reduce(lambda a, b: 10 * a + b, parts)

    def by_group(function):
        return np.stack([function(x[next(g for g in uneven if rank in g)]) for rank in range(ranks)])

    cases = {
        "u32[] replica-id()": np.arange(ranks, dtype=np.uint32),
        "u32[] partition-id()": np.zeros(ranks, np.uint32),
        f"s32[3,4] collective-broadcast(x0), replica_groups={{{{{backward}}}}}": everywhere(x[-1], ranks),
        f"s32[3,4] collective-broadcast(x0), replica_groups={{{{{last}}}}}": x
        * (np.arange(ranks) == last)[:, None, None],
        f"s32[3,4] all-reduce(x0), replica_groups={listed}, to_apply=digits": by_group(digits),
        f"s32[3,4] all-reduce(x0), replica_groups={listed}, to_apply=product": by_group(
            lambda g: g.prod(0, np.int32)
        ),
        f"s32[3,{4 // ranks}] reduce-scatter(x0), dimensions={{1}}, to_apply=digits": np.stack(
            np.split(digits(x), ranks, 1)
        ),
        f"s32[3,4] all-to-all(x0), dimensions={{1}}, replica_groups={{{{{backward}}}}}": np.stack(
            [np.concatenate([np.split(own, ranks, 1)[last - n] for own in x[::-1]], 1) for n in range(ranks)]
        ),
        f"({', '.join(['s32[3,4]'] * ranks)}) all-to-all(x0{', y2' * last})": tuple(
            np.stack([x[source], *[x[-1]] * last]) for source in range(ranks)
        ),
        "(s32[3,4], f32[4]) collective-permute(x0, x1), source_target_pairs={{0,0}}": tuple(
            np.concatenate([v[:1], np.zeros_like(v[1:])]) for v in (x, floats)
        ),
        "f32[4] all-reduce(x1), to_apply=largest": everywhere(np.float32([last, 0, 0, np.nan]), ranks),
        "f32[4] all-reduce(x1), to_apply=least": everywhere(np.float32([0, -last, -0.0, np.nan]), ranks),
    }
    callees = (
        combiner("digits", "s32", "add(multiply(a, s32[] constant(10)), b)")
        + combiner("product", "s32", "multiply(a, b)")
        + combiner("largest", "f32", "maximum(a, b)")
        + combiner("least", "f32", "minimum(a, b)")
    )
    return module(ranks, ["s32[3,4]", "f32[4]"], cases, callees), (x, floats), list(cases.values())


def leaves(values):
    return [leaf for value in values for leaf in (value if isinstance(value, tuple) else [value])]


def assert_same(actual, expected):
    for number, (a, b) in enumerate(zip(leaves(actual), leaves(expected), strict=True)):
        assert a.dtype == b.dtype, number
        wide = np.complex128 if a.dtype.kind == "c" else np.float64
        if a.dtype.kind not in "iu":
            a, b = a.astype(wide), b.astype(wide)
        np.testing.assert_array_equal(a, b, strict=True, err_msg=f"result {number}")


@pytest.mark.parametrize("ranks", [2, pytest.param(4, marks=pytest.mark.slow)])
def test_ids_roots_combiners_and_groups(ranks, tmp_path):
    text, arguments, expected = odd_collectives(ranks)
    library = aotxla.build(
        text, output=tmp_path, name="odd", mpi=True, cflags="-std=c99 -pedantic -Wall -Wextra -Werror"
    )
    for results in from_python(ranks, {"": (aotxla.load(library), arguments)}, tmp_path):
        assert_same(results[""], expected)
        assert np.signbit(results[""][-1][0, 2]) and not np.signbit(results[""][-2][0, 2])
    arrays = [*arguments, *map(np.zeros_like, leaves(expected))]
    after = from_c(library, "odd", [[x[rank, ...] for x in arrays] for rank in range(ranks)], tmp_path)
    assert_same([np.stack(parts) for parts in zip(*after)][2:], expected)


def reductions_of(type):
    if type.kind == "complex":
        return {"add": np.add, "multiply": np.multiply}
    ops = {"add": np.add, "multiply": np.multiply, "maximum": np.maximum, "minimum": np.minimum}
    return ops if type.kind == "float" else ops | {"and": np.bitwise_and, "xor": np.bitwise_xor}


def samples_of(type):
    """Two ranks' values. Those of integers overflow, and the vectors are long enough for MPI's own SIMD."""
    rng = np.random.default_rng(type.bits)
    if type.is_integer:
        return rng.integers(type.limits.min, type.limits.max, (2, 64), type.compute.dtype, True).astype(
            type.dtype
        )
    if type.kind == "complex":
        return (rng.integers(-4, 4, (2, 64)) + 1j * rng.integers(-4, 4, (2, 64))).astype(type.dtype)
    if type.kind == "pred":
        return rng.random((2, 64)) < 0.5
    first = rng.choice([1.0, 2.0], 64)
    return np.stack([first, first * (-0.5 if type.limits.min < 0 else 1)]).astype(type.dtype)


@pytest.mark.slow
def test_every_element_type(tmp_path):
    arguments, cases, callees = [], {}, ""
    for n, type in enumerate(ARRAY_TYPES):
        x = samples_of(type)
        arguments.append(x)
        for opcode, function in reductions_of(type).items():
            callees += combiner(f"{opcode}_{type}", type, f"{opcode}(a, b)")
            total = function(*x.astype(type.compute.dtype)).astype(type.dtype)
            cases[f"{type}[64] all-reduce(x{n}), to_apply={opcode}_{type}"] = everywhere(total, 2)
            if opcode == "add":
                scatter = f"{type}[32] reduce-scatter(x{n}), dimensions={{0}}, to_apply=add_{type}"
                cases[scatter] = total.reshape(2, 32)
        cases[f"{type}[128] all-gather(x{n}), dimensions={{0}}"] = everywhere(x.ravel(), 2)
        cases[f"{type}[64] all-to-all(x{n}), dimensions={{0}}"] = (
            x.reshape(2, 2, 32).swapaxes(0, 1).reshape(2, 64)
        )
        cases[f"{type}[64] collective-broadcast(x{n})"] = everywhere(x[0], 2)
        cases[f"{type}[64] collective-permute(x{n}), source_target_pairs={{{{0,1}},{{1,0}}}}"] = x[::-1]
    text = module(2, [f"{type}[64]" for type in ARRAY_TYPES], cases, callees)
    f = aotxla.compile(text, mpi=True, cflags="-O0")
    assert_same(from_python(2, {"": (f, arguments)}, tmp_path)[1][""], list(cases.values()))
