"""Starts ranks on this machine, and gives JAX as many devices to compare with."""

import os
import pickle
import shutil
import sys
import sysconfig
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from c_programs import REPOSITORY, run

HERE = REPOSITORY / "tests" / "mpi"
SCRIPTS = Path(sysconfig.get_path("scripts"))
SECONDS = 600  # after which mpiexec ends a job that hangs

# There may be more ranks than cores, so one that waits must not spin. All talk through shared memory.
SETTINGS = {
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "64",
    "UCX_TLS": "self,sm",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "MPIEXEC_TIMEOUT": str(SECONDS),
}

needs_mpich = pytest.mark.skipif(not (SCRIPTS / "mpiexec").exists(), reason="mpich must be installed")
needs_open_mpi = pytest.mark.skipif(not shutil.which("mpicc.openmpi"), reason="Open MPI must be installed")


def mpiexec(ranks, *command, launcher=SCRIPTS / "mpiexec", **options):
    return run(launcher, "-n", ranks, *command, env=os.environ | SETTINGS, **options)


def from_python(ranks, jobs, folder):
    """Each job is a compiled function and its whole arguments. Returns each rank's gathered results."""
    (folder / "jobs").write_bytes(pickle.dumps(jobs))
    mpiexec(ranks, sys.executable, HERE / "worker.py", folder)
    return [pickle.loads((folder / f"results.{rank}").read_bytes()) for rank in range(ranks)]


def from_c(library, name, parts, folder, entry="", compiler=SCRIPTS / "mpicc", launcher=SCRIPTS / "mpiexec"):
    """`parts` has each rank's arrays: the arguments, then arrays like the results. Returns them, run."""
    for rank, arrays in enumerate(parts):
        for number, array in enumerate(arrays):
            (folder / f"{rank}.{number}").write_bytes(array.tobytes())
    defines = [
        f"-DRUN={name}{'_' * bool(entry)}{entry}_run_table",
        f"-DWORKSPACE_BYTES={name}_workspace_bytes",
    ]
    header = ["-include", library.parent / f"{name}.h"]
    run(
        compiler,
        *defines,
        *header,
        HERE / "driver.c",
        library.with_suffix(".a"),
        "-lm",
        "-o",
        folder / "driver",
    )
    mpiexec(len(parts), folder / "driver", len(parts[0]), launcher=launcher, cwd=folder)
    return [
        [np.fromfile(folder / f"{rank}.{n}", x.dtype).reshape(x.shape) for n, x in enumerate(arrays)]
        for rank, arrays in enumerate(parts)
    ]


@cache
def _devices():
    from jaxlib import xla_client

    return xla_client.make_cpu_client(num_devices=4).devices()  # JAX's own client has settled on one


def on_devices(abstract, order=None):
    from jax.sharding import Mesh

    devices = np.array(_devices()[: abstract.size])[order or slice(None)]
    return Mesh(devices.reshape(abstract.axis_sizes), abstract.axis_names, abstract.axis_types)
