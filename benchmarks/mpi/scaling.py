"""The stencil's weak scaling on a simulated cluster: python -m benchmarks.mpi.scaling [--chart FILE]

It needs SimGrid's smpicc and smpirun. `simulated.c` says how computation is modelled.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np

import aotxla
from aotxla.options import resolve
from benchmarks.mpi import HERE, example

RANKS, TILE, SWEEPS = (4, 16, 64, 256, 1024), 512, 10

_SETTINGS = (
    "smpi/simulate-computation:no",
    "smpi/host-speed:1Gf",
    "smpi/allgather:rdb",  # recursive doubling and binomial trees, as real MPIs use for short messages
    "smpi/allreduce:rdb",
    "smpi/barrier:ompi_recursivedoubling",
    "smpi/bcast:binomial_tree",
    "smpi/reduce:binomial",
    "smpi/bw-factor:0:1",  # the defaults are fitted to TCP over Ethernet
    "smpi/lat-factor:0:1",
    "smpi/os:0:5e-7:0",  # what each send and receive costs the processor
    "smpi/ois:0:5e-7:0",
    "smpi/or:0:5e-7:0",
)


def build(ranks: int, folder: Path) -> tuple[Path, int, int]:
    """The program, and the bytes of a rank's workspace and of the library."""
    stencil = example("stencil/poisson.py")
    mesh = stencil["mesh_of"](ranks)
    field = jax.ShapeDtypeStruct([TILE * n for n in mesh.axis_sizes], np.float32)
    (clock := folder / "clock.h").write_text(
        "#include <stdint.h>\nuint64_t tick(void);\n#define AOTXLA_TICKS tick()\n"
    )
    aotxla.generate(
        stencil["solver"](mesh, SWEEPS), field, field, output=folder, name="poisson", mpi=True, profile=True
    )
    flags = resolve("poisson", None, {}, {}).compiler_flags
    sources = sorted(folder.glob("*.c"))
    subprocess.run(
        ["smpicc", *flags, "-DAOTXLA_NO_THREADS", "-include", clock, "-c", *sources], cwd=folder, check=True
    )
    objects = sorted(folder.glob("*.o"))
    subprocess.run(
        ["smpicc", "-O2", "-I.", HERE / "simulated.c", *objects, "-o", "simulated"], cwd=folder, check=True
    )
    workspace = re.findall(r"\(\(size_t\)(\d+) \+", (folder / "poisson.h").read_text())[0]
    return folder / "simulated", int(workspace), sum(path.stat().st_size for path in objects)


def simulate(program: Path, ranks: int, mode: str, trace: Path) -> float:
    (hosts := program.with_name("hosts")).write_text("".join(f"node-{n}\n" for n in range(ranks)))
    command = ["smpirun", "-np", str(ranks), "-platform", HERE / "cluster.xml", "-hostfile", hosts]
    command += [
        *(f"--cfg={setting}" for setting in _SETTINGS),
        "--log=root.thres:error",
        program,
        mode,
        trace,
    ]
    return float(subprocess.check_output(command, cwd=program.parent, timeout=1200))


def draw(efficiencies: Mapping[int, float], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "aotxla", "font.size": 9})
    figure = Figure(figsize=(6, 2.8), layout="constrained")
    panel = figure.subplots()
    panel.plot(list(efficiencies), [100 * x for x in efficiencies.values()], "o-", color="#2f6f9f")
    for ranks, efficiency in efficiencies.items():
        panel.annotate(
            f"{efficiency:.1%}", (ranks, 100 * efficiency), (0, -14), textcoords="offset points", ha="center"
        )
    panel.set(xscale="log", ylim=(0, 105), xlabel="ranks", ylabel="efficiency against 4 ranks, %")
    panel.set_xticks(RANKS, [f"{ranks:,}" for ranks in RANKS])
    panel.minorticks_off()
    panel.set_title("Weak scaling of the stencil: SIMULATED, with SMPI", loc="left")
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, metavar="FILE", help="the SVG file to draw")
    parser.add_argument(
        "--trace", type=Path, metavar="FILE", help="the kernels' times: read, or else kept there"
    )
    flags, times = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        trace = (flags.trace or Path(scratch, "trace")).absolute()
        for ranks in RANKS:
            (folder := Path(scratch, str(ranks))).mkdir()
            program, workspace, library = build(ranks, folder)
            if not trace.exists():
                simulate(program, ranks, "record", trace)
            if not times:
                print(f"computation alone: {1e3 * np.loadtxt(trace).sum():.3f} ms")
            times[ranks] = simulate(program, ranks, "replay", trace)
            sizes = f"workspace {workspace:,} bytes, objects {library:,} bytes"
            print(f"{ranks:5} ranks: {1e3 * times[ranks]:.3f} ms, {times[4] / times[ranks]:.1%}; {sizes}")
    if flags.chart:
        draw({ranks: times[4] / seconds for ranks, seconds in times.items()}, flags.chart)


if __name__ == "__main__":
    main()
