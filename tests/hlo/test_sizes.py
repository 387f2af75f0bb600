"""The size algebra, against arithmetic on every choice of sizes."""

import random

import numpy as np

from aotxla.calls.sizes import evaluate as evaluate_json
from aotxla.hlo import sizes

B, N = sizes.Symbol("b", 1, 6), sizes.Symbol("n", 2, 40)
GRID = dict(zip((B, N), np.ix_(np.arange(1, 7), np.arange(2, 41))))


def expression(rng, depth):
    """An extent, and its value at each choice."""
    if not depth:
        return rng.choice([(B.size, GRID[B]), (N.size, GRID[N]), (number := rng.randint(-5, 9), number)])
    (a, x), (b, y), divisor = (
        expression(rng, depth - 1),
        expression(rng, rng.randrange(depth)),
        rng.randint(2, 6),
    )
    return rng.choice(
        [
            (a + b, x + y),
            (a - b, x - y),
            (a * b, x * y),
            (a // divisor, x // divisor),
            (sizes.is_positive(a - a // divisor * divisor), (x % divisor > 0) * 1),
            (sizes.maximum(a, b), np.maximum(x, y)),
            (sizes.minimum(a, b), np.minimum(x, y)),
        ]
    )


def test_the_canonical_form_keeps_every_value_and_decides_comparisons():
    for seed in range(200):
        rng = random.Random(seed)
        (a, x), (b, y) = expression(rng, 3), expression(rng, 2)
        [again] = sizes.parse(str(a), {"b": B.size, "n": N.size})
        for form in a, again:
            assert np.all(sizes.evaluate(form, GRID.get) == x), form
        assert evaluate_json(sizes.to_json(a), {"b": 1, "n": 2}) == np.ravel(x)[0]
        assert sizes.bounds(a)[0] <= sizes.least(a) == np.min(x)
        assert sizes.is_at_most(a, b) == np.all(x <= y), (a, b)


def test_rounding_is_compared_without_trying_every_size():
    n = sizes.Symbol("n", 1, 10**9).size
    assert sizes.is_at_most(n // 8 * 8, n) and sizes.is_at_most(n, sizes.ceil_divide(n, 8) * 8)
    assert not sizes.is_at_most(n, n // 8 * 8)
