"""Calls from Python, through the extension and without it."""

import gc
import os
import pickle
import subprocess
import sys
import textwrap
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import aotxla
from aotxla import cli
from aotxla.calls import fast_path, pool

SMALL = """HloModule small, input_output_alias={ {0}: (0, {}, may-alias) }
ENTRY main {
  x = f32[2,3] parameter(0)
  pair = (f32[], s32[], token[]) parameter(1)
  narrow = bf16[2] parameter(2)
  scale = f32[] get-tuple-element(pair), index=0
  count = s32[] get-tuple-element(pair), index=1
  order = token[] get-tuple-element(pair), index=2
  scales = f32[2,3] broadcast(scale), dimensions={}
  y = f32[2,3] multiply(x, scales)
  z = f32[2,3] negate(x)
  next = s32[] add(count, count)
  inner = (s32[], token[], bf16[2]) tuple(next, order, narrow)
  ROOT all = (f32[2,3], f32[2,3], (s32[], token[], bf16[2])) tuple(y, z, inner)
}
"""
LARGE = """ENTRY large {
  x = f32[512,512] parameter(0)
  ROOT y = f32[512,512] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
NARROW = np.array([1.5, -2], ml_dtypes.bfloat16)
PAIR = (2.0, 3, None)
State = namedtuple("State", "pos vel")


def scaling(factor):
    return f"ENTRY e {{ x = f32[] parameter(0) k = f32[] constant({factor}) ROOT y = f32[] multiply(x, k) }}"


@pytest.fixture(scope="module")
def small():
    return aotxla.compile(SMALL)


@pytest.fixture(scope="module")
def large():
    return aotxla.compile(LARGE, threads=2)


@pytest.fixture(params=["extension", "python"])
def reopen(request):
    """Gives a copy of a function that calls in the one way or the other."""

    def copy(function):
        with pytest.MonkeyPatch.context() as patch:
            if request.param == "python":
                patch.setattr(fast_path, "is_available", lambda: False)
            copied = pickle.loads(pickle.dumps(function))
        assert (type(copied.call_flat).__name__ == "method") == (request.param == "python")
        return copied

    return copy


def library_of(function, folder):
    (folder / "copy.so").write_bytes(function.__getstate__()["library"])
    return folder / "copy.so"


def python(script, *arguments, **environment):
    command = [sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_tuples_tokens_keywords_and_flat_calls(small, reopen):
    f = reopen(small)
    for y, z, (count, token, narrow) in (f(X, PAIR, NARROW), f(X, narrow=NARROW, pair=list(PAIR))):
        np.testing.assert_array_equal(y, 2 * X, strict=True)
        np.testing.assert_array_equal(z, -X, strict=True)
        np.testing.assert_array_equal(count, np.array(6, np.int32), strict=True)
        np.testing.assert_array_equal(narrow, NARROW, strict=True)
        assert token is None
        assert not np.shares_memory(narrow, NARROW)
    leaves = f.call_flat(X, 2, np.int32(3), [1.5, -2])
    assert type(leaves) is list
    assert [leaf.tolist() for leaf in leaves] == [(2 * X).tolist(), (-X).tolist(), 6, [1.5, -2]]


def test_safe_conversions(small, reopen):
    f = reopen(small)
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3)
    strided = np.repeat(X, 2, axis=1)[:, ::2]
    integers = [[0, 1, 2], [3, 4, 5]]
    for x in (X.tolist(), integers, unaligned, strided, np.asfortranarray(X), X.astype(">f4"), memoryview(X)):
        np.testing.assert_array_equal(f(x, PAIR, NARROW)[0], 2 * X)
    for scale in (2, 2.0, np.float32(2), np.float64(2), np.int64(2), np.array(2, np.float32)):
        np.testing.assert_array_equal(f(X, (scale, True, None), NARROW)[0], 2 * X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X.T, PAIR, NARROW), r"argument x must be float32\[2,3\], but is float32\[3,2\]"),
        ((X.astype(np.float64), PAIR, NARROW), r"argument x .* but is float64\[2,3\]"),
        ((X.view(np.int32), PAIR, NARROW), r"argument x .* but is int32"),
        ((X, PAIR, NARROW.view(np.float16)), r"argument narrow must be bfloat16"),
        ((X, (2.0, 1.5, None), NARROW), r"argument pair.1 must be int32\[\], but is float64"),
        ((X, (2.0, 2**31, None), NARROW), r"argument pair.1 has a value that int32 cannot hold"),
        ((X, (1e300, 1, None), NARROW), r"argument pair.0 has a value that float32 cannot hold"),
        ((X, (1j, 1, None), NARROW), r"argument pair.0 must be float32"),
        ((X, ("2", 1, None), NARROW), r"argument pair.0 must be float32\[\], but is '2'"),
        (([[1, 2, 3], [4]], PAIR, NARROW), r"argument x .* not an array"),
        ((X, PAIR[:2], NARROW), r"argument pair must have 3 items"),
        ((X, PAIR), r"argument narrow is missing"),
        ((X, PAIR, NARROW, X), r"too many"),
    ],
)
def test_wrong_arguments_are_named(small, reopen, arguments, message):
    with pytest.raises(aotxla.Error, match=message):
        reopen(small)(*arguments)


def test_out_is_filled_and_may_be_the_donated_argument(small, reopen):
    f = reopen(small)
    x, z, rest = X.copy(), np.empty_like(X), (np.empty((), np.int32), None, np.empty_like(NARROW))
    result = f(x, PAIR, NARROW, out=(x, z, rest))
    assert result[0] is x and result[1] is z
    np.testing.assert_array_equal([x, z], [2 * X, -X])

    storage = np.zeros(7, np.float32)
    shifted = storage[:6].reshape(2, 3), storage[1:].reshape(2, 3)
    read_only = np.broadcast_to(z, z.shape)
    for argument, out, message in [
        (x, (z, x, rest), "result.1 overlaps argument x"),
        (x, (z, z, rest), "result.1 overlaps result.0"),
        (shifted[0], (shifted[1], z, rest), "result.0 overlaps argument x"),
        (x, (x, read_only, rest), "must be writeable"),
        (x, (x, z.astype(np.float64), rest), "result.1 must be float32"),
        (x, (x, z), "out must have 3 items"),
    ]:
        with pytest.raises(aotxla.Error, match=message):
            f(argument, PAIR, NARROW, out=out)


def test_out_is_checked_among_many_leaves(reopen):
    count, shapes = 40, ", ".join(["f32[2]"] * 40)
    f = reopen(aotxla.compile(f"ENTRY e {{ ROOT x = ({shapes}) parameter(0) }}"))
    rows = list(np.random.default_rng(0).permutation(2 * count))
    storage = np.arange(4 * count, dtype=np.float32)
    arguments, out = ([storage[2 * r : 2 * r + 2] for r in half] for half in (rows[:count], rows[count:]))
    arguments[1] = arguments[0]
    np.testing.assert_array_equal(f.call_flat(*arguments, out=out), arguments)
    for number in range(2, count):
        with pytest.raises(aotxla.Error, match=rf"result.7 overlaps argument x.{number}\b"):
            f.call_flat(*arguments, out=[*out[:7], arguments[number], *out[8:]])
        with pytest.raises(aotxla.Error, match=rf"result.{number} overlaps result.1\b"):
            f.call_flat(*arguments, out=[*out[:number], out[1], *out[number + 1 :]])


def test_a_named_tuple_is_read_by_name(reopen, tmp_path):
    pytest.importorskip("jax")
    swapped, other = namedtuple("State", "vel pos"), namedtuple("State", "pos speed")
    f = aotxla.compile(lambda state: State(state.pos - state.vel, state.pos), State(X, X))
    for g in (reopen(f), aotxla.load(library_of(f, tmp_path))):
        for state in (State(3 * X, X), swapped(X, 3 * X), (3 * X, X)):
            np.testing.assert_array_equal(g(state), [2 * X, 3 * X])
        g(State(3 * X, X), out=(out := swapped(X.copy(), X.copy())))
        np.testing.assert_array_equal([out.pos, out.vel], [2 * X, 3 * X])
        with pytest.raises(aotxla.Error, match=r"state must have the fields \['pos', 'vel'\]"):
            g(other(X, X))


@pytest.mark.parametrize("form", ["function", "lowered", "exported"])
def test_a_key_must_be_of_the_examples_generator(form, tmp_path):
    jax = pytest.importorskip("jax")
    key, split = jax.random.key(0, impl="rbg"), jax.jit(lambda key: jax.random.key_data(key) + 1)
    sources = {"function": [split, key], "lowered": [split.lower(key)]}
    f = aotxla.compile(*sources.get(form) or [jax.export.export(split)(key)])
    for g in (f, aotxla.load(library_of(f, tmp_path))):
        np.testing.assert_array_equal([g(key), g(jax.random.key_data(key))], [split(key)] * 2)
        with pytest.raises(aotxla.Error, match="another generator"):
            g(jax.random.key(0, impl="unsafe_rbg"))
        with pytest.raises(aotxla.Error, match="must be a key<rbg> or its words"):
            g(0)


def test_a_loaded_library_takes_keys_that_are_not_strings(tmp_path):
    pytest.importorskip("jax")
    flat, by_bytes = {("dense", 0): X}, {b"w": X}
    f = aotxla.compile(lambda p, q: {("sum", 1): p["dense", 0] + q[b"w"]}, flat, by_bytes)
    np.testing.assert_array_equal(aotxla.load(library_of(f, tmp_path))(flat, by_bytes)["sum", 1], 2 * X)


def test_calls_keep_no_reference(small):
    x, wrong = X.copy(), X.T
    before = sys.getrefcount(x), sys.getrefcount(wrong)
    for _ in range(10):
        results = small.call_flat(x, 1, 1, NARROW)
        small.call_flat(x, 1, 1, NARROW, out=results)
        with pytest.raises(aotxla.Error):
            small(x, (wrong, 1, None), NARROW)
    gc.collect()
    assert (sys.getrefcount(x), sys.getrefcount(wrong)) == before


def test_large_results_are_aligned_and_recycled_only_when_dropped(large):
    x = np.eye(512, dtype=np.float32)
    view = large(x)[3]
    second = large(2 * x)
    address = second.ctypes.data
    assert address % 64 == 0
    del second
    assert large(3 * x).ctypes.data == address
    np.testing.assert_array_equal(view, x[3])


def test_threads_call_at_once(large, reopen):
    f, x = reopen(large), np.eye(512, dtype=np.float32)
    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda k: np.array_equal(f(k * x), k * k * x), range(24)))


def test_threads_share_workspaces_and_spare_results():
    """Without the GIL, this is a race for both."""
    dims = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    f = aotxla.compile(
        f"ENTRY e {{ x = f32[32,32] parameter(0) y = f32[32,32] dot(x, x), {dims}\n"
        f"ROOT z = f32[32,32] dot(y, x), {dims} }}"
    )

    def is_right(k):
        x = np.full((32, 32), k, np.float32)
        return all(f(x)[31, 31] == 1024 * k**3 for _ in range(10_000))

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, range(4)))


def test_rng_follows_the_seed(reopen):
    text = "ENTRY e { r = f32[8] rng(f32[] constant(0), f32[] constant(1)), distribution=rng_uniform }"
    f = aotxla.compile(text, seed=1)
    g, other = reopen(f), aotxla.compile(text, seed=2)
    draws = [f().tolist(), f().tolist()]
    assert draws == [g().tolist(), g().tolist()]
    assert draws[0] != draws[1] and draws[0] != other().tolist()


def test_a_rebuilt_library_is_a_new_model(tmp_path):
    models = []
    for factor in (2, 3):
        (tmp_path / "scale.hlo").write_text(scaling(factor))
        assert cli.main(["compile", str(tmp_path / "scale.hlo"), "-o", str(tmp_path), "--name", "scale"]) == 0
        (tmp_path / "any name").write_bytes((tmp_path / "libscale.so").read_bytes())
        models.append(aotxla.load(tmp_path / "any name"))
    assert [model(5) for model in models] == [10, 15]

    image = (tmp_path / "libscale.so").read_bytes()
    (tmp_path / "cut.so").write_bytes(image[: len(image) - 3000])
    for file, message in [
        ("cut.so", "truncated"),
        ("scale.hlo", "not an aotxla library"),
        ("none", "No such"),
    ]:
        with pytest.raises(aotxla.Error, match=message):
            aotxla.load(tmp_path / file)


def test_a_library_with_a_zeroed_or_missing_tail_is_refused(small, tmp_path):
    image = library_of(small, tmp_path).read_bytes()
    for kept in range(1, len(image) - 64, 509):
        for tail in (b"", bytes(len(image) - kept)):
            (tmp_path / "damaged.so").write_bytes(image[:kept] + tail)
            with pytest.raises(aotxla.Error):
                aotxla.load(tmp_path / "damaged.so")


def test_a_live_model_holds_no_file_open(small):
    before = len(os.listdir("/dev/fd"))
    copies = [pickle.loads(pickle.dumps(small)) for _ in range(3)]
    assert len(os.listdir("/dev/fd")) <= before and pickle.dumps(copies[0])


def test_a_pickle_runs_alone_forks_and_unloads(large, tmp_path):
    (tmp_path / "model.pickle").write_bytes(pickle.dumps(large))
    script = """
        import gc, os, pickle, sys
        import numpy as np
        sys.modules["jax"] = None
        stored, x = open(sys.argv[1], "rb").read(), np.eye(512, dtype=np.float32)

        def held():
            gc.collect()
            libraries = open("/proc/self/maps").read().count("/aotxla-")
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd")), libraries

        before = held()
        first, second = pickle.loads(stored), pickle.loads(stored)
        print(held()[0] - before[0])
        del first  # it lent its code to the pool
        if os.fork() == 0:
            os._exit(0 if np.array_equal(second(2 * x), 4 * x) else 1)
        assert os.wait()[1] == 0 and np.array_equal(second(x), x)
        del second
        for _ in range(20):
            pickle.loads(stored)(x)
        assert held() == before, (held(), before)
    """
    environment = {"PATH": "", "AOTXLA_CACHE_DIR": str(tmp_path / "empty"), "OPENBLAS_NUM_THREADS": "1"}
    assert int(python(script, tmp_path / "model.pickle", **environment)) == pool.usable_cores() - 1


def test_hlo_text_imports_no_jax():
    script = "import sys, aotxla; print(aotxla.compile(sys.argv[1])(4), 'jax' in sys.modules)"
    assert python(script, scaling(2)) == "8.0 False"


def test_a_control_group_limits_the_threads(monkeypatch, tmp_path):
    monkeypatch.setattr(pool, "_CGROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    for quota, cores in [("max 100000", 8), ("250000 100000", 3), ("1000 100000", 1)]:
        (tmp_path / "cpu.max").write_text(quota)
        assert pool.usable_cores() == cores


@pytest.mark.parametrize(
    ("options", "message"),
    [({"threads": 0}, "threads"), ({"seed": "a"}, "seed"), ({"thread": 2}, "no option thread")],
)
def test_wrong_options(options, message):
    with pytest.raises(aotxla.Error, match=message):
        aotxla.compile(SMALL, **options)
