"""Random JAX programs with open sizes, compared with XLA at both bounds and between them.

Every value is a small whole number, so results must be equal. Each array of a call is allocated at its real
size, so ASan reports any access beyond it.
"""

import argparse
import contextlib
import random
import sys
import tempfile
import traceback
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from aotxla import frontends
from aotxla.hlo.shapes import open_sizes

from . import native
from .cases import Case, compiler_command

_BATCH = 10
_LARGEST = 60_000  # elements of an array, at the upper bounds
_FIXED = (1, 2, 3, 4, 8, 9, 16, 20, 33)
OPERATIONS = []


def operation(function):
    """Takes a generator, an array, one of its dimensions, and a way to get another array of any shape."""
    OPERATIONS.append(function)
    return function


def _small(x):
    return jnp.clip(x, -4, 4)


def _indices(x):
    return jnp.abs(x).astype(jnp.int32) * 3 - 2


@operation
def elementwise(rng, x, d, another):
    other = another(rng.choice([x.shape, x.shape[-1:], (*x.shape[:-1], 1)]))
    return rng.choice([jnp.add, jnp.multiply, jnp.maximum])(x, other) - x.shape[d] % 3


@operation
def reduction(rng, x, d, another):
    axes = rng.choice([d, (0, x.ndim - 1) if x.ndim > 1 else 0])
    return x - rng.choice([jnp.sum, jnp.max, jnp.min])(x, axes, keepdims=True) % 5 * rng.choice([1, -1])


@operation
def summary(rng, x, d, another):
    return (rng.choice([jnp.sum, jnp.argmax, jnp.argmin])(x, d, keepdims=x.ndim == 1) % 7).astype(x.dtype)


@operation
def product(rng, x, d, another):
    columns = rng.choice([*_FIXED, x.shape[0]])
    return jnp.tensordot(x, another((x.shape[d], columns)), (d, 0)) % 5


@operation
def gram(rng, x, d, another):
    rest = tuple(range(x.ndim - 1))
    return rng.choice([lambda: x @ x.mT, lambda: jnp.tensordot(x, another(x.shape), (rest, rest))])() % 5


@operation
def convolution(rng, x, d, another):
    image, taps = x.reshape(-1, *x.shape[-2:]), rng.choice([1, 2, 3])
    kernel, padding = another((taps, x.shape[-1], rng.choice([2, 8]))), rng.choice(["SAME", [(2, 1)]])
    numbers = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(image, kernel, [rng.choice([1, 2])], padding, dimension_numbers=numbers)


@operation
def window(rng, x, d, another):
    sizes, strides = ([n if e == d else 1 for e in range(x.ndim)] for n in (3, rng.choice([1, 2])))
    return lax.reduce_window(x, *rng.choice([(0.0, lax.add), (-np.inf, lax.max)]), sizes, strides, "SAME")


@operation
def running(rng, x, d, another):
    return lax.cumsum(x, d, reverse=rng.random() < 0.5) % 5


@operation
def transpose(rng, x, d, another):
    return jnp.moveaxis(x, d, rng.randrange(x.ndim))


@operation
def reshape(rng, x, d, another):
    merged = (*x.shape[:d], -1, *x.shape[d + 2 :])
    return x.reshape(rng.choice([merged, x.shape[::-1], (1, *x.shape)]))


@operation
def part(rng, x, d, another):
    size = x.shape[d]
    return rng.choice(
        [
            lambda: jnp.flip(x, d),
            lambda: lax.slice_in_dim(x, 0, size, 2, d),
            lambda: lax.slice_in_dim(jnp.concatenate([x, -x], d), 1, size + 1, 1, d),
            lambda: lax.dynamic_slice_in_dim(x, _indices(another(())), 1, d),
        ]
    )()


@operation
def pad(rng, x, d, another):
    edges = rng.choice([(1, 2, 0), (0, 0, 1), (x.shape[0], 0, 0), (0, -x.shape[d] % 4, 0)])
    return lax.pad(x, np.float32(rng.choice([0, 2])), [edges if e == d else (0, 0, 0) for e in range(x.ndim)])


@operation
def gather(rng, x, d, another):
    return jnp.take(x, _indices(another((rng.choice([3, x.shape[0]]),))), d, mode="clip")


@operation
def scatter(rng, x, d, another):
    count = rng.choice([3, x.shape[-1]])
    return x.at[_indices(another((count,)))].add(another((count, *x.shape[1:])), mode="drop")


@operation
def update(rng, x, d, another):
    return lax.dynamic_update_slice_in_dim(jnp.concatenate([x, -x], d), x + 1, _indices(another(())), d)


@operation
def scan(rng, x, d, another):
    def step(state, row):
        return _small(state + row), state * row

    return lax.scan(step, another(x.shape[1:]), x, reverse=rng.random() < 0.5)[1]


@operation
def branch(rng, x, d, another):
    return lax.cond(x.sum() > 0, jnp.negative, lambda y: y - y.max(d, keepdims=True), x)


@operation
def gradient(rng, x, d, another):
    inner = rng.choice([product, gram, convolution, running, reshape, part, pad, gather, scatter, scan])
    y, backwards = jax.vjp(lambda x: inner(rng, x, d, another), x)
    return backwards(_small(y))[0] % 5


class Program:
    def __init__(self, seed):
        self.seed, rng = seed, random.Random(f"sizes {seed}")
        self.bounds = {"b": (rng.choice([1, 2]), rng.choice([3, 6, 17])), "n": (1, rng.choice([5, 32, 70]))}
        b, n = jax.export.symbolic_shape("b, n")
        first = rng.sample([b, n, rng.choice(_FIXED)], 3) if rng.random() < 0.7 else [b, n]
        shapes = [first, [rng.choice([b, n]), rng.choice(_FIXED)]]
        examples = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
        self.exported = jax.export.export(jax.jit(self._function))(*examples)
        between = {name: rng.randint(*ends) for name, ends in self.bounds.items()}
        self.calls = [*({name: ends[n] for name, ends in self.bounds.items()} for n in (0, 1)), between]

    def _function(self, *arguments):
        rng, arrays, self.steps = random.Random(self.seed), list(arguments), []

        def another(shape):
            if alike := [x for x in arrays if x.shape == tuple(shape)]:
                return rng.choice(alike)
            if all(isinstance(size, int) for size in shape) and shape:
                return jnp.asarray(np.random.default_rng(self.seed).integers(-2, 3, shape), np.float32)
            counts = (lax.broadcasted_iota(np.float32, shape, d) * (d + 2) for d in range(len(shape)))
            return sum(counts, arguments[0].sum()) % 5 - 2

        while len(self.steps) < 1 + self.seed % 6:
            x, chosen = rng.choice(arrays[-2:]), rng.choice(OPERATIONS)
            # JAX refuses an op whose shapes it cannot prove to fit.
            with contextlib.suppress(TypeError, ValueError, jax.errors.InconclusiveDimensionOperation):
                y = _small(chosen(rng, x, rng.randrange(x.ndim), another))
                upper = {name: high for name, (_, high) in self.bounds.items()}
                if 0 < y.ndim <= 4 and np.prod(_at(y.shape, upper)) <= _LARGEST:
                    arrays.append(y)
                    self.steps.append(f"{chosen.__name__}{y.shape}")
        return arrays[-2:]

    def model(self, name, red_zones):
        module = frontends.load_model(self.exported, frontends.Examples(), None, self.bounds).module
        with Case.with_settings(self.seed).settings() as target:
            return native.generate(module, name, target, red_zones)

    def fault(self, program, number, model):
        for sizes in self.calls:
            rng = np.random.default_rng(self.seed)
            shapes = [_at(x.shape, sizes) for x in self.exported.in_avals]
            arguments = [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]
            expected = [np.asarray(x) for x in jax.jit(self.exported.call)(*arguments)]
            given = {symbol: sizes[symbol.name] for symbol in open_sizes(model.compute.shapes)}
            try:
                for way, results in zip(native.WAYS, native.run(program, number, model, arguments, given)):
                    if [x.shape for x in results] != [x.shape for x in expected]:
                        return f"at {sizes}, the results have the shapes {[x.shape for x in results]}"
                    if difference := native.difference(results, expected):
                        return f"at {sizes}, {way}, {difference}"
            except native.Fault as fault:
                return f"at {sizes}, {fault}"
        return None


def _at(shape, sizes):
    functions = {"floordiv": lambda a, b: a // b, "mod": lambda a, b: a % b}
    return tuple(eval(str(size).replace("^", "**"), functions | sizes) for size in shape)


def faults(seeds, compiler):
    """What is wrong with each program that is."""
    found, models = {}, {}
    for program in map(Program, seeds):
        try:
            models[program] = program.model(f"m{program.seed}", red_zones="-DSANITIZED" in compiler)
        except Exception:
            found[program] = traceback.format_exc(limit=-3)
    with tempfile.TemporaryDirectory(prefix="aotxla-fuzz-") as folder:
        built = native.build(list(models.values()), compiler, Path(folder)) if models else None
        for number, (program, model) in enumerate(models.items()):
            found[program] = program.fault(built, number, model)
    return {x.seed: f"{', '.join(x.steps)} within {x.bounds}: {fault}" for x, fault in found.items() if fault}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz.sizes", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--cc", type=compiler_command, default="sanitized", help=compiler_command.__doc__)
    options = parser.parse_args()
    failed, end = 0, options.first + options.count
    for first in range(options.first, end, _BATCH):
        for seed, fault in faults(range(first, min(first + _BATCH, end)), options.cc).items():
            failed += 1
            print(f"seed {seed}: {fault}", flush=True)
    print(f"{options.count - failed} of {options.count} programs agree")
    return failed > 0


if __name__ == "__main__":
    sys.exit(main())
