"""One of the ranks that `two_ranks` times."""

import pickle
import sys
from pathlib import Path
from statistics import median

from mpi4py import MPI

world, folder, outcomes = MPI.COMM_WORLD, Path(sys.argv[1]), {}
for name, (f, whole, calls) in pickle.loads((folder / "jobs").read_bytes()).items():
    parts = f.shard(*whole)
    result, seconds = f.gather(f(*parts)), []
    for _ in range(calls):
        world.Barrier()
        start = MPI.Wtime()
        f(*parts)
        seconds.append(world.allreduce(MPI.Wtime() - start, MPI.MAX))
    outcomes[name] = result, median(seconds)
if world.rank == 0:
    (folder / "outcomes").write_bytes(pickle.dumps(outcomes))
