"""Every function of jax.scipy.special, jax.scipy.stats and jax.random, in f32 and f64.

They are found by looking, so a newer JAX brings its own. An argument is drawn by its parameter's name.
"""

import functools
import inspect
import types

import jax
import jax.scipy.special
import jax.scipy.stats
import numpy as np

from .cases import Case

N = 19  # whole vectors and a tail
# JAX computes these in the type given here, and then widens the result.
WIDENED = {"special.owens_t": np.float32, "special.sph_harm_y": np.complex64}
NOT_ARRAY_FUNCTIONS = ("Key", "key_dtype", "key_impl")


def between(low, high, shape=N):
    return lambda rng, dtype: rng.uniform(low, high, shape).astype(dtype)


def counts(low, high, shape=N, type=None):
    return lambda rng, dtype: rng.randint(low, high, shape).astype(type or dtype)


def on_simplex(rng, dtype):
    return rng.dirichlet(np.ones(4)).astype(dtype)


def covariance(rng, dtype):
    return (np.cov(rng.normal(size=(N, 4 * N)))).astype(dtype)


def anywhere(rng, dtype):
    """In and out of most domains, and at their usual ends."""
    return np.r_[
        rng.uniform(0, 1, 7), rng.uniform(1, 8, 5), rng.uniform(-3, 0, 3), 0, 1, np.inf, np.nan
    ].astype(dtype)


POSITIVE, FRACTION = between(0.5, 4), between(0.02, 0.98)

# By parameter, or by function and parameter; the rest are POSITIVE. What cannot be called is static.
ARGUMENTS = {
    "key": lambda rng, _: jax.random.key(rng.randint(1000)),
    "keys": lambda rng, _: jax.random.key(rng.randint(1000)),
    "seed": counts(0, 1000, (), np.int32),
    "x": anywhere,
    "p": FRACTION,
    "q": FRACTION,
    "y": FRACTION,
    "k": counts(0, 7),
    "n": counts(4, 12),
    "N": counts(4, 12),
    "d": 3,
    "cov": covariance,
    "special.bernoulli n": 8,
    "special.expn n": counts(0, 5, type=np.int32),
    "special.hyp1f1 x": between(-1, 3),
    "special.hyp2f1 x": between(-0.5, 0.6),
    "special.iv v": 3,
    "special.jn n": 3,
    "special.kn n": 3,
    "special.yn n": 3,
    "special.log_softmax x": POSITIVE,
    "special.softmax x": POSITIVE,
    "special.multigammaln a": between(1.5, 6),
    "special.ndtri_exp y": between(-9, 0),
    "special.polygamma n": counts(0, 4, type=np.int32),
    "special.polygamma x": POSITIVE,
    "special.sph_harm_y n": counts(2, 5, type=np.int32),
    "special.sph_harm_y m": counts(-2, 3, type=np.int32),
    "special.sph_harm_y n_max": 4,
    "special.wofz z": lambda rng, dtype: between(-3, 3)(rng, dtype) + 1j * between(-1, 3)(rng, dtype),
    "special.zeta x": between(1.1, 6),
    "special.zeta q": POSITIVE,
    "stats.dirichlet x": on_simplex,
    "stats.dirichlet alpha": between(0.5, 4, 4),
    "stats.gaussian_kde dataset": between(-1, 1, (2, N)),
    "stats.mode a": counts(0, 5),
    "stats.multinomial x": lambda rng, _: rng.multinomial(9, np.ones(4) / 4),
    "stats.multinomial n": 9,
    "stats.multinomial p": on_simplex,
    "stats.multivariate_normal x": POSITIVE,
    "stats.rankdata a": counts(0, 9),
    "stats.truncnorm a": between(-2, 0.2),
    "stats.truncnorm b": between(1, 9),
    "stats.wrapcauchy c": FRACTION,
    "random.ball shape": (5,),
    "random.binomial n": counts(1, 200),
    "random.categorical logits": between(-2, 2, (N, 5)),
    "random.dirichlet alpha": between(0.5, 4, 4),
    "random.double_sided_maxwell loc": between(0, 1, ()),
    "random.double_sided_maxwell scale": between(1, 2, ()),
    "random.fold_in data": counts(0, 1000, (), np.uint32),
    "random.generalized_normal p": 1.5,
    "random.multinomial p": on_simplex,
    "random.multinomial n": 30,
    "random.multinomial shape": (N, 4),
    "random.orthogonal n": 4,
    "random.orthogonal shape": (2,),
    "random.poisson lam": between(0.1, 30),
    "random.randint minval": counts(-9, 0, type=np.int32),
    "random.randint maxval": counts(1, 1000, type=np.int32),
    "random.triangular left": between(-1, 0.5),
    "random.triangular right": between(4, 5),
    "random.truncated_normal lower": between(-2, 0.2),
    "random.wrap_key_data key_bits_array": counts(0, 1000, 2, np.uint32),
}


@functools.cache
def cases():
    found = [pair for module in (jax.scipy.special, jax.scipy.stats, jax.random) for pair in _members(module)]
    return [_case(name, function, dtype) for name, function in found for dtype in (np.float32, np.float64)]


def _members(module, prefix=""):
    prefix += module.__name__.rpartition(".")[2] + "."
    for name, value in sorted(vars(module).items()):
        if name.startswith("_") or name in NOT_ARRAY_FUNCTIONS:
            continue
        if isinstance(value, types.ModuleType):
            yield from _members(value, prefix)
        elif callable(value):
            yield prefix + name, value


def _case(name, function, dtype):
    group, given = ".".join(name.split(".")[:2]), {}
    for key, parameter in inspect.signature(function).parameters.items():
        if f"{group} {key}" in ARGUMENTS:
            given[key] = ARGUMENTS[f"{group} {key}"]
        elif key == "shape":
            given[key] = (N,)
        elif key == "dtype" and _draws_floats(function):
            given[key] = np.dtype(dtype)
        elif parameter.default is parameter.empty:
            given[key] = ARGUMENTS.get(key, POSITIVE)
    drawn = [key for key, value in given.items() if callable(value)]

    def call(*arrays):
        bound = inspect.BoundArguments(inspect.signature(function), given | dict(zip(drawn, arrays)))
        result = function(*bound.args, **bound.kwargs)
        return result(arrays[0] / 2) if callable(result) else result  # a density that was estimated

    def arguments(rng):
        return [given[key](rng, dtype) for key in drawn]

    case = Case(f"{name} {np.dtype(dtype)}", group, call, arguments)
    if dtype is np.float32 and name in WIDENED:
        return case._replace(invariants=lambda _, results: [x.astype(WIDENED[name]) for x in results])
    return case


def _draws_floats(function):
    integers = ("bits", "geometric", "key", "poisson", "rademacher", "randint", "wrap_key_data")
    return function.__name__ not in integers
