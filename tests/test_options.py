"""The compiler's options: each changes what it says, in real runs."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from c_programs import REPOSITORY, STRICT, generate, run, run_main, scale_module

import aotxla
from aotxla.hlo.parser import parse

NAN, INF = np.float32("nan"), np.float32("inf")

ARITHMETIC = """HloModule arithmetic
ENTRY main {
  x = f32[64] parameter(0)
  y = f32[] parameter(1)
  big = f32[64] broadcast(f32[] constant(1e8)), dimensions={}
  minus_big = f32[64] broadcast(f32[] constant(-1e8)), dimensions={}
  infinity = f32[64] broadcast(f32[] constant(inf)), dimensions={}
  ys = f32[64] broadcast(y), dimensions={}
  sum = f32[64] add(f32[64] add(x, big), minus_big)
  is_nan = pred[64] compare(x, x), direction=NE
  is_inf = pred[64] compare(x, infinity), direction=EQ
  larger = f32[64] maximum(x, ys)
  quotient = f32[64] divide(x, ys)
  sine = f32[64] sine(x)
  ROOT all = tuple(sum, is_nan, is_inf, larger, quotient, sine)
}
"""

HALVE = """HloModule halve
ENTRY main {
  x = f32[1000000] parameter(0)
  halves = f32[1000000] broadcast(f32[] constant(0.5)), dimensions={}
  ROOT y = f32[1000000] multiply(x, halves)
}
"""

LOOP = """HloModule steps
condition {
  state = (s32[], f32[2]) parameter(0)
  count = s32[] get-tuple-element(state), index=0
  ROOT more = pred[] compare(count, s32[] constant(2)), direction=LT
}
body {
  state = (s32[], f32[2]) parameter(0)
  count = s32[] get-tuple-element(state), index=0
  value = f32[2] get-tuple-element(state), index=1
  doubled = f32[2] add(value, value)
  ROOT next = (s32[], f32[2]) tuple(s32[] add(count, s32[] constant(1)), doubled)
}
ENTRY main {
  x = f32[2] parameter(0)
  start = (s32[], f32[2]) tuple(s32[] constant(0), x)
  end = (s32[], f32[2]) while(start), condition=condition, body=body
  ROOT y = f32[2] get-tuple-element(end), index=1
}
"""

LAYERS = f"""HloModule layers
ENTRY main {{
  x = f32[64,64] parameter(0)
  bias = f32[64] constant({{{", ".join(f"{i}.25" for i in range(64))}}})
  product = f32[64,64] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}},
    metadata={{source_file="net.py" source_line=12}}
  flipped = f32[64,64] reverse(product), dimensions={{0,1}}
  biases = f32[64,64] broadcast(bias), dimensions={{1}}
  ROOT y = f32[64,64] tanh(f32[64,64] add(flipped, biases)), metadata={{source_file="net.py" source_line=13}}
}}
"""


@pytest.mark.parametrize(
    ("option", "relaxed"),
    [
        ({}, set()),
        ({"fast_math": True}, {"sum"}),
        ({"no_nans": True}, {"is_nan", "maximum"}),
        ({"no_infinities": True}, {"is_inf"}),
        ({"fast_min_max": True}, {"maximum"}),
        ({"fast_math": True, "no_nans": True, "no_infinities": True}, {"sum", "is_nan", "is_inf", "maximum"}),
        ({"finite_math": True}, {"sum", "is_nan", "is_inf", "maximum"}),
    ],
)
def test_each_switch_relaxes_only_what_it_names(option, relaxed):
    x = np.linspace(-1e5, 1e5, 64, dtype=np.float32)
    x[:3] = 1, NAN, INF
    total, is_nan, is_inf, larger, quotient, sine = aotxla.compile(ARITHMETIC, **option)(x, 3.0)
    seen = {"sum": total[0] == 1, "is_nan": not is_nan[1], "is_inf": not is_inf[2], "maximum": larger[1] == 3}
    assert {name for name, is_relaxed in seen.items() if is_relaxed} == relaxed
    np.testing.assert_array_equal(larger[3:], np.maximum(x[3:], 3))
    expected = x * (1 / np.float32(3)) if "sum" in relaxed else x / np.float32(3)
    np.testing.assert_array_equal(quotient, expected)
    np.testing.assert_allclose(sine[3:], np.sin(x[3:].astype(float)), atol=2e-7)


def test_subnormals_are_flushed_in_every_worker_and_only_during_the_run():
    x = np.full(1_000_000, 1e-39, np.float32)
    flushing, keeping = (aotxla.compile(HALVE, threads=2, flush_subnormals=flush) for flush in (True, False))
    for _ in range(5):  # both use the process's one pool
        assert not flushing(x).view(np.uint32).any()
        assert keeping(x).view(np.uint32).all()


def test_a_remainder_of_tiny_numbers_survives_flushing():
    text = "ENTRY e { x = f32[64] parameter(0)  y = f32[64] parameter(1)  ROOT r = remainder(x, y) }"
    x, y = np.full((64, 2), [1.3259389e-31, 1.6369617e-33], np.float32).T
    np.testing.assert_array_equal(aotxla.compile(text, flush_subnormals=True)(x, y), np.fmod(x, y))


def test_flushing_reaches_the_applications_own_threads(tmp_path):
    units = generate(HALVE, tmp_path / "out", "--flush-subnormals", "--target", "plain")
    main = r"""
    #include <pthread.h>
    #include "check.h"
    #include "halve.h"
    static char workspace[HALVE_WORKSPACE_BYTES(2)] __attribute__((aligned(64)));
    static float x[HALVE_X_SIZE], y[HALVE_X_SIZE];
    static volatile float tiny = 1e-39f;
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    static pthread_t thread;
    static void (*job)(void *, int);
    static void *job_arg;

    static void *work(void *unused) { /* it was started before the run, and does every task */
      pthread_mutex_lock(&turn);
      for (int i = 0; i < 2; i++) job(job_arg, i);
      CHECK(tiny / 2 > 0);
      return unused;
    }
    static void hand_over(void *pool, int count, void (*task)(void *, int), void *arg) {
      CHECK(pool == NULL && count == 2);
      job = task, job_arg = arg;
      pthread_mutex_unlock(&turn);
      pthread_join(thread, NULL);
    }
    int main(void) {
      aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
      options.workers = 2, options.parallel_for = hand_over;
      for (int i = 0; i < HALVE_X_SIZE; i++) x[i] = tiny, y[i] = 1;
      pthread_mutex_lock(&turn);
      pthread_create(&thread, NULL, work, NULL);
      CHECK(halve_run(&options, workspace, x, y) == AOTXLA_OK && job != NULL && tiny / 2 > 0);
      for (int i = 0; i < HALVE_X_SIZE; i++) CHECK(y[i] == 0);
      return puts("flushed") < 0;
    }
    """
    assert run_main(main, tmp_path, *STRICT, "-O2", "-I", "out", *units) == "flushed\n"
    if shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64"):
        flags = [*STRICT, "-O2", "-static", "-Iout", "-I", REPOSITORY / "tests" / "c"]
        run("aarch64-linux-gnu-gcc", *flags, "main.c", *units, "-o", "arm", "-lm", "-pthread", cwd=tmp_path)
        assert run("qemu-aarch64", tmp_path / "arm") == "flushed\n"


def test_a_named_value_is_logged_each_time(capsys):
    f = aotxla.compile(LOOP, log=["doubled", "%end"])
    assert f([1, 2]).tolist() == [4, 8]
    assert capsys.readouterr().out == "doubled = [2. 4.]\ndoubled = [4. 8.]\nend = 2, [4. 8.]\n"


def test_profile_counters_accumulate():
    f = aotxla.compile(LAYERS, profile=True, target="plain")
    assert {kernel.ticks for kernel in f.profile()} == {0}
    f(np.eye(64, dtype=np.float32))
    kernels = f.profile(reset=True)
    assert all(kernel.ticks > 0 and kernel.name.startswith("layers_") for kernel in kernels)
    assert "product" in kernels[0].instructions
    assert {kernel.python_line for kernel in kernels} == {"net.py:12", "net.py:13"}
    assert {kernel.ticks for kernel in f.profile()} == {0}
    with pytest.raises(aotxla.Error, match="profile=True"):
        aotxla.compile(LOOP).profile()


def test_a_dump_has_each_stage(tmp_path):
    generate(LAYERS, tmp_path / "out", "--dump", tmp_path / "short")
    generate(LAYERS, tmp_path / "out", "--dump", tmp_path / "full", "--dump-constants")
    stages = sorted(path.name.split(".", 2)[2] for path in (tmp_path / "short").glob("layers.[0-9]*.*"))
    assert {"input.hlo", "flat.hlo", "optimised.hlo", "schedule.txt"} <= set(stages)
    assert "63.25" not in (tmp_path / "short" / "layers.0.input.hlo").read_text()
    again = parse((tmp_path / "full" / "layers.0.input.hlo").read_text(), "dump")
    assert any(node.opcode == "constant" and node.literal.array[63] == 63.25 for node in again.entry.nodes)
    assert re.search(r"layers_\w+: %product.*net.py:12", next(tmp_path.glob("short/*.txt")).read_text())
    assert (tmp_path / "short" / "layers.h").read_text() == (tmp_path / "out" / "layers.h").read_text()


def test_size_and_extra_flags_reach_the_c_compiler(tmp_path):
    def code_bytes(folder):
        return sum(int(row.split()[0]) for row in run("size", folder / "liblayers.a").splitlines()[1:])

    generate(LAYERS, tmp_path / "fast", command="compile")
    flags = "--cflags=-frecord-gcc-switches"
    generate(LAYERS, tmp_path / "small", "--optimize-size", flags, command="compile")
    assert code_bytes(tmp_path / "small") < code_bytes(tmp_path / "fast")
    assert b"-Os" in (tmp_path / "small" / "liblayers.a").read_bytes()
    x = np.eye(64, dtype=np.float32)
    small, fast = (aotxla.load(tmp_path / folder / "liblayers.so")(x) for folder in ("small", "fast"))
    np.testing.assert_allclose(small, fast, rtol=1e-6)


@pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")
def test_gdb_follows_frames_to_the_users_line(tmp_path):
    generate(LAYERS, tmp_path / "out", "--debug-info", command="compile")
    main = """
    #include "layers.h"
    static _Alignas(64) char workspace[LAYERS_WORKSPACE_BYTES(1)];
    static float x[LAYERS_X_SIZE], y[LAYERS_X_SIZE];
    int main(void) { return layers_run(NULL, workspace, x, y); }
    """
    run_main(main, tmp_path, "-g", "-Iout", "out/liblayers.a")
    source = (tmp_path / "out" / "layers_kernels_0.c").read_text()
    kernel = re.search(r'#line 12 "net.py"\W+(\w+)\(', source)[1]
    script = [f"-ex={command}" for command in (f"break {kernel}", "run", "backtrace", "info source")]
    shown = run("gdb", "-nx", "-batch", *script, tmp_path / "main", timeout=60)
    frames = r"at \S*net.py:12\n.*layers_compute .* at \S*layers_kernels_0.c:(\d+)\n(.*\n)*.* in main "
    assert "layers_step_" in source.splitlines()[int(re.search(frames, shown)[1]) - 1], shown
    assert f"Located in {tmp_path}/out/layers_kernels_0.c" in shown


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ({"target": "z80"}, "'z80'.*\n.*avx2"),
        ({"target": ["avx2", "neon"]}, "variants are among"),
        ({"target": np.zeros(2)}, "kwargs="),
        ({"target": "x86-64", "profile": True}, "one target at a time"),
        ({"fast_math": "no"}, "True or False"),
        ({"cflags": "-O3 -ffast-math"}, "-ffast-math would break"),
        ({"cflags": ["-fno-such-flag"]}, "no-such-flag"),
        ({"log": "factor.1"}, "nearest names are factor"),
        ({"dump": os.devnull}, "cannot write the dump"),
        ({"dump_constants": True}, "--dump"),
        ({"separate_weights": True}, "a path"),
    ],
)
def test_a_wrong_option_is_named(option, words):
    with pytest.raises(aotxla.Error, match=words):
        aotxla.compile(scale_module(2), **option)


@pytest.mark.slow
def test_an_unusable_cache_of_templates_is_only_slower(tmp_path):
    def generate_with(cache):
        command = [sys.executable, "-m", "aotxla", "generate", "model.hlo", "-o", "out"]
        settings = os.environ | {"AOTXLA_CACHE_DIR": str(cache)}
        done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")

    (tmp_path / "model.hlo").write_text(scale_module(2))
    generate_with(tmp_path / "model.hlo")  # no folder can be made there
    generate_with(tmp_path / "cache")
    unreadable, *others = (tmp_path / "cache").glob("templates-*/*")
    unreadable.unlink()
    unreadable.symlink_to(unreadable)
    for path in others:
        path.write_bytes(path.read_bytes()[:20])
    generate_with(tmp_path / "cache")
