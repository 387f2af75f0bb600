"""One rank of `mpi_jobs.from_python`."""

import pickle
import sys
from pathlib import Path

from mpi4py import MPI

import aotxla

folder = Path(sys.argv[1])
jobs = pickle.loads((folder / "jobs").read_bytes())
results = {}
for name, (f, arguments) in jobs.items():
    try:
        results[name] = f.gather(f(*f.shard(*arguments)))
    except aotxla.Error as error:
        results[name] = error
(folder / f"results.{MPI.COMM_WORLD.rank}").write_bytes(pickle.dumps(results))
