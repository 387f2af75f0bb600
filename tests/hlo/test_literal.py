import numpy as np

from aotxla.hlo.literal import Literal


def test_literals_are_equal_by_their_bits():
    assert len({Literal(np.array([np.nan, 0.0])), Literal(np.array([np.nan, 0.0]))}) == 1
    zeros = np.zeros(4, np.float32)
    different = [zeros, -zeros, zeros.view(np.int32), zeros.reshape(2, 2)]
    assert len(set(map(Literal, different))) == len(different)


def test_large_literals_are_equal_however_they_lie():
    array = np.arange(300 * 400, dtype=np.float32).reshape(300, 400)
    assert len({Literal(array), Literal(array.copy()), Literal(np.asfortranarray(array))}) == 1
    changed = array.copy()
    changed[0, 1] = -1  # which no sample sees
    assert Literal(changed) != Literal(array)


def test_a_huge_view_is_not_read():
    """Reading a petabyte would not end."""
    huge = np.broadcast_to(np.arange(1024, dtype=np.float32), (1 << 38, 1024))
    assert len({Literal(huge), Literal(huge[:]), Literal(huge[:, ::-1]), Literal(huge.T)}) == 3


def test_weights_are_equal_only_as_one_memory():
    bias = np.zeros(8, np.float32)
    assert Literal(bias).as_weight() == Literal(bias[:]).as_weight()
    assert Literal(bias).as_weight() not in (Literal(bias.copy()).as_weight(), Literal(bias))
