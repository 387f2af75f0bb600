"""What goes wrong in Python, run on two ranks with the library of test_faults.py's `SUM`."""

import sys

import numpy as np
import pytest
from mpi4py import MPI

import aotxla

f, rank = aotxla.load(sys.argv[1]), MPI.COMM_WORLD.rank
with pytest.raises(aotxla.Error, match="must be int32" if rank else "invalid call"):
    f(np.zeros(2, np.int32) if rank else 1)
with pytest.raises(aotxla.Error, match="on rank 1, result must be int32"):
    f.gather(np.zeros(2, np.int32) if rank else 1)
with pytest.raises(aotxla.Error, match=r"argument x must be int32\[2\]"):
    f.shard(np.int32([1, 2, 3]))
with pytest.raises(aotxla.Error, match="is for 2 ranks, but its communicator has 1"):
    f.communicator = MPI.COMM_SELF
assert f(1) == 2

f.communicator = MPI.COMM_WORLD.Split(0, -rank)
assert f.shard(x=[5, 7]) == {"x": 5 if rank else 7}
assert f.gather(f(*f.shard([5, 7]))).tolist() == [12, 12]
f.communicator.Free()
