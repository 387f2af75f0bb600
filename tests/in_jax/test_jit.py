"""`aotxla.jit` takes what `jax.jit` takes."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_programs import REPOSITORY, run
from jitted import agrees, assert_close, calls

import aotxla
from aotxla import pipeline
from aotxla.frontends.model import Examples
from aotxla.frontends.tracing import from_callable
from aotxla.hlo import parser
from aotxla.in_jax import brief

slow = pytest.mark.slow

X = np.float32([0.5, -1.5, 2])


@pytest.fixture
def generated(monkeypatch):
    """The name of each model that the back end is run for."""
    names, generate = [], pipeline.generate
    monkeypatch.setattr(pipeline, "generate", lambda p, o, **k: names.append(o.name) or generate(p, o, **k))
    return names


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def test_importing_aotxla_does_not_import_jax():
    assert python("import sys, aotxla; print(callable(aotxla.jit), 'jax' in sys.modules)") == "True False\n"


def test_pytrees_keywords_and_static_arguments():
    def f(params, times, unused, *, mode, shift):
        """Its own words."""
        y = params["w"] ** times if mode == "power" else params["w"] * times
        return {"y": y + shift, "same": params["w"], "rest": (None, [params["empty"], 7])}

    fast = aotxla.jit(static_argnums=1, static_argnames="mode")(f)
    params = {"w": X, "empty": np.zeros((0, 2), np.float32)}
    for mode in ("power", "product"):
        want = jax.jit(f, static_argnames=("times", "mode"))(params, 3, X, mode=mode, shift=2)
        assert_close(fast(params, 3, X, mode=mode, shift=2), want)
        assert_close(fast(params, unused=X, times=3, mode=mode, shift=2), want)
    assert (fast.__name__, fast.__doc__) == ("f", "Its own words.")


def test_a_method():
    class Scaler:
        factor = 3

        @aotxla.jit(static_argnums=0)
        def apply(self, x):
            return self.factor * x

    assert_close(Scaler().apply(X), jnp.asarray(3 * X))


def test_each_kind_of_type():
    def f(key, number, *arrays):
        key, draw = jax.random.split(key)
        return key, jax.random.normal(draw, (2,)), 2 * number, [x[::-1] for x in arrays]

    names = "bool int4 uint4 int8 float4_e2m1fn float8_e4m3fn bfloat16 complex64"
    arrays = [jnp.asarray([0, 1, -3 if name == "int4" else 3, 2, 1]).astype(name) for name in names.split()]
    agrees(lambda jit: jit(f), jax.random.key(1), 1.5, *arrays)


def test_64_bits():
    with jax.enable_x64(True):
        agrees(lambda jit: jit(lambda x, n: (jnp.exp(x), n << 40)), np.float64(X), 3, tolerance=1e-14)


def test_arguments_in_other_layouts():
    agrees(lambda jit: lambda x: jit(jnp.cumsum, static_argnames="axis")(x.T, axis=1).T, np.outer(X, X[:2]))


def test_donation_updates_in_place():
    def f(cache, other, x):
        return cache.at[1].set(x) + other[::-1], x

    fast = aotxla.jit(f, donate_argnames="cache")
    cache, other = jnp.arange(12.0).reshape(4, 3), jnp.ones((4, 3))
    address, want = cache.unsafe_buffer_pointer(), f(cache, other, jnp.asarray(X))
    got = fast(cache, other, X)
    assert_close(got, want)
    assert cache.is_deleted()
    assert got[0].unsafe_buffer_pointer() == address
    assert " copy(f32[4,3]" not in fast.lower(other, other, X).compile().as_text()

    def still_used(jit):
        """Inside another function, the array may have other readers, even in the same call."""
        step = jit(f, donate_argnums=0)
        return lambda cache: (step(cache + 1, cache + 1, X), step(cache, 2 * cache, X), cache)

    agrees(still_used, want[0])


def test_each_shape_compiles_once(generated):
    def f(x):
        return 17 * x

    fast = aotxla.jit(f)
    for x in (X, X[:2], X + 1, X[1:]):
        assert_close(fast(x), jnp.asarray(17 * x))
    jax.jit(lambda x: fast(x) + fast(2 * x))(X)
    aotxla.jit(f)(X)
    assert len(generated) == 2


def test_clearing_its_cache_traces_again():
    factors = [17]
    fast = aotxla.jit(lambda x: factors[0] * x)
    fast(X)
    factors[0] = 19
    fast.clear_cache()
    assert_close(fast(X), jnp.asarray(19 * X))


def test_large_closed_over_arrays_are_never_printed(monkeypatch):
    """That would take a second for each few megabytes."""
    texts, parse = [], parser.parse
    monkeypatch.setattr(parser, "parse", lambda text, *rest: texts.append(text) or parse(text, *rest))
    w = np.random.default_rng(0).standard_normal((10_000, 3), np.float32) / 100
    agrees(lambda jit: jax.grad(jit(lambda x: jnp.tanh(w @ x).sum())), X, tolerance=1e-4)
    large = np.tile(w, (10, 1))
    inner = aotxla.jit(lambda x: large @ x)
    assert_close(aotxla.jit(lambda x: inner(x) + 1)(X), jnp.asarray(large @ X + 1))
    assert 0 < max(map(len, texts)) < w.size


def test_closed_over_arrays_are_not_passed_to_each_call():
    w = np.ones((1000, 3), np.float32)
    lowered = jax.jit(aotxla.jit(lambda x: w @ x)).lower(X)
    assert "1000x3" not in lowered.as_text()
    assert_close(lowered.compile()(X), jnp.asarray(w @ X))


def test_an_array_closed_over_both_inside_and_outside():
    w = np.arange(3000, dtype=np.float32).reshape(1000, 3)
    agrees(lambda jit: jax.jit(lambda x: jit(lambda x: w @ x)(x) + w[:, 0] * x[0]), X)
    assert_close(jax.export.export(aotxla.jit(lambda x: w @ x))(X).call(X), jnp.asarray(w @ X))


@pytest.mark.parametrize(("n", "from_xla"), [(40, False), (200, True)])
def test_only_a_large_workspace_comes_from_xla(n, from_xla):
    def f(x):
        return jnp.tanh(x @ x) @ x

    x = np.random.default_rng(0).standard_normal((n, n), np.float32) / n
    assert ("xui8>" in aotxla.jit(f).lower(x).as_text()) == from_xla
    agrees(lambda jit: jit(f), x)


@pytest.mark.parametrize(
    ("function", "n", "is_brief"),
    [
        (lambda x: jax.nn.softmax(x @ x), 20, True),
        (lambda x: jax.nn.softmax(x @ x), 50, False),
        (jnp.exp, 100, False),
        (lambda x: jax.lax.while_loop(lambda x: x.sum() < 9, jnp.exp, x), 1, False),
    ],
)
def test_brief_functions(function, n, is_brief):
    module = from_callable(function, Examples((np.zeros((n, n), np.float32),))).module
    assert brief.is_brief(module) == is_brief


def test_functions_that_differ_only_in_a_large_constant():
    table = np.zeros(50_000, np.float32)
    for value in (1, 2):
        table = table.copy()
        table[12_345] = value
        assert aotxla.jit(lambda i, table=table: jnp.asarray(table)[i])(12_345) == value


@slow
def test_the_disk_serves_the_next_process(tmp_path):
    script = """if True:
        import sys, jax, numpy, aotxla, aotxla.pipeline
        if sys.argv[1] == "again":
            aotxla.pipeline.generate = None
        f = aotxla.jit(lambda x: jax.pure_callback(lambda x: x + len(sys.argv[1]), x, x) * 2)
        print(f(numpy.float32(1)), jax.grad(aotxla.jit(lambda x: x**3))(2.0))
        # Python exits while this runs.
        aotxla.jit(lambda x: jax.lax.fori_loop(0, 10**7, lambda _, x: jax.numpy.sin(x), x))(1.0)
    """
    assert python(script, "one", AOTXLA_CACHE_DIR=str(tmp_path)) == "8.0 12.0\n"
    assert python(script, "again", AOTXLA_CACHE_DIR=str(tmp_path)) == "12.0 12.0\n"


@slow
def test_from_a_wheel(tmp_path, monkeypatch):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=REPOSITORY)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    monkeypatch.chdir(tmp_path)
    script = """if True:
        import sys, jax, aotxla
        assert aotxla.__file__.startswith(sys.argv[1])
        jax.jit(jax.grad(aotxla.jit(lambda x: jax.debug.print("{}", x) or x * x)))(3.0)
    """
    places = {"PYTHONPATH": str(tmp_path / "site"), "AOTXLA_CACHE_DIR": str(tmp_path / "cache")}
    assert python(script, tmp_path, **places) == "3.0\n"


def test_concurrent_calls():
    def f(x):
        return jnp.tanh(x @ x) @ x

    fast = aotxla.jit(f, threads=2)
    inputs = np.random.default_rng(0).standard_normal((24, 192, 192), np.float32) / 14
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda x: fast(x).block_until_ready(), inputs))
    assert_close(results, list(map(jax.jit(f), inputs)))


def test_ahead_of_time_stages():
    fast = aotxla.jit(lambda x: 17 * x, inline=True, keep_unused=True)
    assert fast.eval_shape(X).shape == (3,)
    lowered = fast.lower(jax.ShapeDtypeStruct((3,), "float32"))
    assert calls(lowered.as_text()) == 1
    assert_close(lowered.compile()(X), jnp.asarray(17 * X))
    with pytest.raises(aotxla.Error, match=r"calls an aotxla\.jit function.*\n(.*\n)*.*function itself"):
        aotxla.compile(lowered)


def test_compile_and_export_see_the_function_itself(generated):
    fast = aotxla.jit(lambda x, n: x * n, static_argnums=1)
    assert "multiply" in jax.export.export(fast)(X, 19).mlir_module()
    assert not generated
    np.testing.assert_array_equal(aotxla.compile(fast, X, 19)(X, 19), 19 * X)
    assert len(generated) == 1


@slow
def test_a_sparse_jacobian_sees_the_function_itself():
    matrix = aotxla.sparse_jacobian(aotxla.jit(jnp.sin))(X)
    assert_close(matrix.values, jnp.cos(X))


@slow
def test_several_devices():
    script = """if True:
        import jax, numpy as np, pytest, aotxla
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        jax.config.update("jax_num_cpu_devices", 2)
        x = np.arange(4, dtype="f4")
        for kind in (AxisType.Auto, AxisType.Explicit):
            mesh = jax.make_mesh((2,), ("i",), (kind,))
            split = NamedSharding(mesh, P("i"))
            y = aotxla.jit(lambda x: x * x.sum(), in_shardings=split, out_shardings=split)(x)
            assert y.sharding == split
            fast = aotxla.jit(lambda x: x * x.sum())
            each = jax.shard_map(fast, mesh=mesh, in_specs=P("i"), out_specs=P("i"))
            print(y, jax.jit(each)(jax.device_put(x, split)))
        printer = aotxla.jit(lambda x: jax.debug.callback(lambda x: sums.append(int(x)), x.sum()))
        sums = []
        jax.jit(jax.shard_map(printer, mesh=mesh, in_specs=P("i"), out_specs=None))(y)
        jax.effects_barrier()
        assert sorted(sums) == [6, 30]
        with pytest.raises(aotxla.Error, match="side effects"):
            printer(y)
        with pytest.raises(aotxla.Error, match="move the collective"):
            jax.pmap(aotxla.jit(lambda x: jax.lax.psum(x, "i")), "i")(x[:2])
    """
    assert python(script) == "[ 0.  6. 12. 18.] [ 0.  1. 10. 15.]\n" * 2


def test_the_compilers_options(tmp_path):
    assert aotxla.jit(lambda x: x + 1, name="plus", fast_math=True, dump=tmp_path)(1) == 2
    assert (tmp_path / "plus.h").is_file()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"static_argnum": 0}, "no option static_argnum\n.*static_argnums"),
        ({"constants": {"x": 1}}, "close over the arrays"),
        ({"threads": 0}, "threads must be"),
        ({"fast_math": 1}, "True or False"),
    ],
)
def test_options_are_checked_at_once(options, words):
    with pytest.raises(aotxla.Error, match=words):
        aotxla.jit(**options)


def test_nothing_is_handed_back_to_xla():
    with pytest.raises(aotxla.Error, match=r"(?s)'my_kernel', which has no C implementation"):
        aotxla.jit(lambda x: jax.ffi.ffi_call("my_kernel", x)(x))(X)
    with pytest.raises(aotxla.Error, match="cannot run on tpu"):
        aotxla.jit(jnp.sin).trace(X).lower(lowering_platforms=("tpu",))
