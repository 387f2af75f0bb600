"""Sharded JAX programs on real ranks, against JAX on as many devices."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_programs import aotxla as cli
from jax import lax
from jax.sharding import AbstractMesh, AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from mpi_jobs import from_c, from_python, needs_mpich, needs_open_mpi, on_devices

import aotxla

pytestmark = needs_mpich

RANKS = [2, pytest.param(4, marks=pytest.mark.slow)]
TILES = P("y", "x")


def grid(ranks, kind=AxisType.Auto):
    return AbstractMesh((2, ranks // 2), ("y", "x"), (kind, kind))


def normal(*dims, seed=0):
    return np.random.default_rng(seed).normal(size=dims).astype(np.float32)


def collectives(mesh):
    both, count = ("y", "x"), mesh.size
    groups = [[0, 3], [2, 1]] if count == 4 else [[1], [0]]

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=TILES, out_specs=TILES, check_vma=False)
    def each(a, k):
        return {
            "sum": lax.psum(a, both),
            "sum_along_y": lax.psum(k, "y"),
            "sum_in_groups": lax.psum(a, both, axis_index_groups=groups),
            "max": lax.pmax(a, "y"),
            "min": lax.pmin(k, both),
            "gather": lax.all_gather(a, both, axis=1, tiled=True),
            "gather_x_major": lax.all_gather(k, ("x", "y"), tiled=True),
            "gather_in_groups": lax.all_gather(a, both, axis_index_groups=groups, tiled=True),
            "scatter": lax.psum_scatter(a, both, scatter_dimension=1, tiled=True),
            "scatter_along_y": lax.psum_scatter(k, "y", tiled=True),
            "exchange": lax.all_to_all(a, both, 1, 0, tiled=True),
            "ring": lax.ppermute(a, both, [(n, (n + 1) % count) for n in range(count)]),
            "shift": lax.ppermute(k, "y", [(1, 0)]),
            "index": jnp.full((1, 1), 10 * lax.axis_index("y") + lax.axis_index("x")),
        }

    return each, (normal(8, 16), (100 * normal(8, 16, seed=1)).astype(np.int32))


def automatic(mesh):
    """XLA chooses the collectives: for uneven halos, products and their gradient, inside a scan."""
    tiles, table = NamedSharding(mesh, TILES), normal(16, 12, seed=2)

    def energy(w, u):
        def step(u, _):
            inner = u[2:, 1:-1] - u[:-2, 1:-1] + u[1:-1, 2:]
            return jnp.tanh(jnp.pad(inner, 1) + jnp.roll(u, 3, 0) @ w + table), u.sum()

        u, sums = lax.scan(step, u, length=5)
        return (u**2).mean(), sums

    shardings = NamedSharding(mesh, P("x")), tiles
    function = jax.jit(jax.value_and_grad(energy, (0, 1), has_aux=True), in_shardings=shardings)
    return function, (normal(12, 12) / 8, normal(16, 12, seed=1))


def stencil(mesh):
    """Halos with corners, in a loop that ends when all ranks agree, and the gradient of one sweep."""

    def haloed(u, axis, name):
        ring = [(n, (n + 1) % lax.axis_size(name)) for n in range(lax.axis_size(name))]
        before = lax.ppermute(lax.slice_in_dim(u, -1, None, axis=axis), name, ring)
        after = lax.ppermute(lax.slice_in_dim(u, 0, 1, axis=axis), name, [pair[::-1] for pair in ring])
        return jnp.concatenate([before, u, after], axis)

    def sweep(u):
        p = haloed(haloed(u, 0, "y"), 1, "x")
        return (p[:-2, :-2] + 2 * p[2:, 1:-1] + p[1:-1, 2:] + u) / 5.5

    @jax.jit
    @jax.shard_map(mesh=mesh, in_specs=TILES, out_specs=TILES)
    def smooth(u):
        last = lax.while_loop(lambda u: lax.pmax(jnp.abs(u).max(), ("y", "x")) > 0.5, sweep, u)
        return last, jax.grad(lambda u: (sweep(u) ** 2).sum())(u)

    return smooth, (normal(80, 96),)


def assert_close(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, a), b in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected)):
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-5, strict=True, err_msg=str(path))


@pytest.fixture(scope="module", params=RANKS)
def built(request, tmp_path_factory):
    """The library of all the programs, and each one's arguments and results on JAX's devices."""
    mesh, folder = grid(request.param), tmp_path_factory.mktemp("library")
    programs = {program.__name__: program for program in (collectives, automatic, stencil)}
    library = aotxla.build({n: p(mesh) for n, p in programs.items()}, output=folder, name="all", mpi=True)
    runs = {name: program(on_devices(mesh)) for name, program in programs.items()}
    return mesh, library, {name: (arguments, f(*arguments)) for name, (f, arguments) in runs.items()}


def test_from_python(built, tmp_path):
    mesh, library, runs = built
    jobs = {name: (f, runs[name][0]) for name, f in aotxla.load_entries(library).items()}
    for results in from_python(mesh.size, jobs, tmp_path):
        assert_close(results, {name: expected for name, (_, expected) in runs.items()})


def parts_on(mesh, arguments, results):
    """Each device's, as JAX lays them out."""
    arrays = [*jax.device_put(arguments, NamedSharding(mesh, TILES)), *jax.tree.leaves(results)]
    shards = [{shard.device: np.asarray(shard.data) for shard in x.addressable_shards} for x in arrays]
    return [[by_device[device] for by_device in shards] for device in mesh.devices.flat]


def check_from_c(library, name, mesh, arguments, results, folder, **mpi):
    expected = parts_on(on_devices(mesh), arguments, results)
    given = [[x * (n < len(arguments)) for n, x in enumerate(arrays)] for arrays in expected]
    assert_close(from_c(library, name, given, folder, **mpi), expected)


def test_from_c(built, tmp_path):
    mesh, library, runs = built
    check_from_c(library, "all", mesh, *runs["collectives"], tmp_path, entry="collectives")


@pytest.mark.slow
@needs_open_mpi
def test_open_mpi_with_counts_that_need_several_pieces(tmp_path, monkeypatch):
    monkeypatch.setenv("MPICC", "mpicc.openmpi")
    function, arguments = collectives(on_devices(grid(4)))
    flags = "-DAOTXLA_MPI_MAX_COUNT=7 -Wall -Wextra -Werror"
    library = aotxla.build(function, *arguments, output=tmp_path, name="each", mpi=True, cflags=flags)
    mpi = {"compiler": "mpicc.openmpi", "launcher": "mpiexec.openmpi"}
    check_from_c(library, "each", grid(4), arguments, function(*arguments), tmp_path, **mpi)


@pytest.mark.slow
def test_every_kind_of_source(tmp_path):
    mesh = on_devices(grid(4, AxisType.Explicit), order=[2, 0, 3, 1])
    x = jax.device_put(normal(8, 4), NamedSharding(mesh, P("x", "y")))
    scale = jax.device_put(normal(8, 4, seed=1), NamedSharding(mesh, P("x", "y")))
    product = jax.jit(lambda x, scale, unused: ((x * scale).sum(0), x.T))
    lowered, exported = product.lower(x, scale, 1.0), jax.export.export(product)(x, scale, 1.0)
    (tmp_path / "script.py").write_text("import builtins\nmodel = builtins.lowered_for_script")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("builtins.lowered_for_script", lowered, raising=False)
        assert cli("export", f"{tmp_path / 'script.py'}:model", "--mpi", "-o", tmp_path / "m.hlo") == 0

    def job(source, *examples, arguments=(x, scale, 1.0), **options):
        return aotxla.compile(source, *examples, mpi=True, **options), jax.device_get(arguments)

    jobs = {
        "sharded examples": job(product, x, scale, 1.0),
        "lowered": job(lowered),
        "exported": job(exported),
        "serialised": job(exported.serialize()),
        "stablehlo": job(lowered.as_text(), arguments=(x, scale)),
        "aotxla export": job(tmp_path / "m.hlo"),
        "constant": job(lowered, constants={"scale": np.asarray(scale)}, arguments=(x, 1.0)),
        "closure": job(lambda x: product(x, scale, 1.0), x, arguments=(x,)),
    }
    for results in from_python(4, jobs, tmp_path):
        assert_close(results, dict.fromkeys(jobs, product(x, scale, 1.0)))
