"""A fault on one rank is the same status on all, and nobody hangs."""

import re
import sys

import pytest
from c_programs import REPOSITORY, STRICT, run, scale_module
from mpi_jobs import HERE, SCRIPTS, mpiexec, needs_mpich

import aotxla

pytestmark = needs_mpich

ADD = "add { a = s32[] parameter(0) b = s32[] parameter(1) ROOT c = add(a, b) }"
SUM = f"{ADD} ENTRY e {{ x = s32[] parameter(0) ROOT y = s32[] all-reduce(x), to_apply=add }}"

# Takes {trips, failing rank, failing trip}. Each trip triples a value, by a permute and a sum within pairs.
# The custom call comes while the permute is under way.
CHECKED = """
fail {
  k = s32[] parameter(0)
  ROOT f = () custom-call(k), custom_call_target="aotxla.fail", custom_call_has_side_effect=true,
    backend_config={"messages": ["even", "odd"]}
}
pass { k = s32[] parameter(0) ROOT t = tuple() }
more {
  s = (s32[], s32[], s32[3]) parameter(0)
  trips = slice(s#2), slice={[0:1]}
  ROOT c = compare(s#0, s32[] reshape(trips)), direction=LT
}
trip {
  s = (s32[], s32[], s32[3]) parameter(0)
  rank = s32[] convert(replica-id())
  arrived = collective-permute(s#1), source_target_pairs={{0,1},{1,0},{2,3},{3,2}}
  who = slice(s#2), slice={[1:2]}
  when = slice(s#2), slice={[2:3]}
  is_me = compare(rank, s32[] reshape(who)), direction=EQ
  is_now = compare(s#0, s32[] reshape(when)), direction=EQ
  parity = and(rank, s32[] constant(1))
  check = () conditional(and(is_me, is_now), parity, parity), true_computation=fail, false_computation=pass
  pair = s32[] all-reduce(s#1), replica_groups={{0,1},{2,3}}, to_apply=add
  both = tuple(arrived, pair)
  probed = () custom-call(both#1), custom_call_target="probe", custom_call_has_side_effect=true
  ROOT next = tuple(add(s#0, s32[] constant(1)), add(arrived, pair), s#2)
}
ENTRY e {
  plan = s32[3] parameter(0)
  last = while(tuple(s32[] constant(0), s32[] constant(1), plan)), condition=more, body=trip
  ROOT total = s32[] all-reduce(last#1), to_apply=add
}"""


def for_ranks(count, text):
    return f"HloModule m, replica_count={count}\n{text}"


def as_released(header):
    """Without what was appended to the run options for MPI."""
    text = re.sub(r".*(\*communicator;|AOTXLA_HAS_COMMUNICATOR).*\n", "", header.read_text())
    header.write_text(text.replace("0, NULL}", "0}"))


def test_in_c(tmp_path):
    entries = {"plain": SUM, "checked": ADD + CHECKED, "id": "ENTRY e { ROOT id = replica-id() }"}
    entries = {name: for_ranks(4, text) for name, text in entries.items()}
    aotxla.generate(entries, output=tmp_path, name="model", mpi=True, custom_calls={"probe": "probe"})
    as_released(aotxla.generate(scale_module(2), output=tmp_path / "old", name="released"))
    assert "MPI" not in "".join(path.read_text() for path in tmp_path.glob("old/*.c"))
    sources = [HERE / "faults.c", *tmp_path.glob("*.c")]
    library = aotxla.build(scale_module(2), output=tmp_path / "built", name="released").with_suffix(".a")
    includes = [f"-I{folder}" for folder in (tmp_path, tmp_path / "old", REPOSITORY / "tests" / "c")]
    flags = [*STRICT, "-std=c11", *includes]
    run(SCRIPTS / "mpicc", *flags, *sources, library, "-o", tmp_path / "faults", "-lm", "-pthread")
    mpiexec(4, tmp_path / "faults")


def test_in_python(tmp_path):
    library = aotxla.build(for_ranks(2, SUM), output=tmp_path, mpi=True)
    mpiexec(2, sys.executable, HERE / "faults.py", library)


@pytest.mark.slow
def test_a_failed_check_of_equinox(tmp_path):
    import equinox as eqx
    import jax
    import numpy as np
    from mpi_jobs import from_python

    mesh, rows = jax.sharding.AbstractMesh((2,), ("i",), (jax.sharding.AxisType.Auto,)), jax.P("i")

    @jax.shard_map(mesh=mesh, in_specs=rows, out_specs=jax.P(), check_vma=False)
    def total(x):
        return jax.lax.psum(eqx.error_if(x, x.min() < 0, "a negative mass"), "i")

    f = aotxla.compile(total, np.zeros(2, np.float32), mpi=True)
    jobs = {"bad": (f, [np.float32([1, -2])]), "good": (f, [np.float32([1, 2])])}
    for results in from_python(2, jobs, tmp_path):
        assert "a negative mass" in str(results["bad"]) and results["good"] == 3


def test_a_function_without_mpi_has_no_ranks():
    f = aotxla.compile(scale_module(2))
    assert (f.ranks, f.communicator) == (1, None)
    with pytest.raises(aotxla.Error, match="mpi=True"):
        f.shard([1, 2, 3])
