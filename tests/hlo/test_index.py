import itertools
import random
from functools import partial

from aotxla.hlo import index
from aotxla.hlo.index import Variable

OPERATIONS = [
    lambda k, c, x, y: x * k + y + c,
    lambda k, c, x, y: (x - k) // c,
    lambda k, c, x, y: (x + y) % c,
]


def test_arithmetic_agrees_with_integers_and_stays_in_its_bounds():
    choose = random.Random(0)
    for _ in range(300):
        variables = [Variable(low := choose.randrange(3), low + choose.randrange(1, 7)) for _ in range(2)]
        points = list(itertools.product(*(range(v.low, v.high + 1) for v in variables)))
        pool = [(v.index, [point[n] for point in points]) for n, v in enumerate(variables)]
        for _ in range(6):
            (a, a_values), (b, b_values) = choose.choices(pool, k=2)
            op = partial(choose.choice(OPERATIONS), choose.randrange(-6, 7), choose.choice([2, 3, 4, 6, 12]))
            result, values = op(a, b), list(map(op, a_values, b_values))
            assert [index.substitute(result, dict(zip(variables, point))) for point in points] == values
            low, high = index.bounds(result)
            assert low <= min(values) and max(values) <= high
            assert all(quotient.dividend.low >= 0 for quotient in index.quotients(result))
            pool.append((result, values))


def test_a_flat_offset_survives_any_reshape_without_a_division():
    offset = Variable(0, 359).index
    for dims in [(360,), (6, 60), (3, 1, 8, 15), (2, 2, 2, 45, 1)]:
        assert index.flatten(index.unflatten(offset, dims), dims) == offset


def test_a_transposed_offset_is_taken_apart_without_a_second_division():
    row, column = index.unflatten(Variable(0, 97 * 17 - 1).index, (97, 17))
    assert index.unflatten(index.flatten((column, row), (17, 97)), (17, 97)) == (column, row)


def test_a_position_is_recovered_from_its_offset():
    position = tuple(Variable(0, size - 1).index for size in (4, 5, 6))
    assert index.unflatten(index.flatten(position, (4, 5, 6)), (4, 5, 6)) == position
