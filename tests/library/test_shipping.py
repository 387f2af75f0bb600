"""Separate weights, several entry points, several models and several variants."""

import os
import pickle
import platform
import re
import shutil
import sysconfig

import numpy as np
import pytest
from c_programs import REPOSITORY, STRICT, generate, run, run_main
from c_programs import aotxla as command

import aotxla

# Its weights are packed, folded together, read as single numbers and used in a loop.
NETWORK = """HloModule net
more {
  state = (s32[], f32[8,96], f32[96,96]) parameter(0)
  count = s32[] get-tuple-element(state), index=0
  ROOT more = pred[] compare(count, s32[] constant(20)), direction=LT
}
layer {
  state = (s32[], f32[8,96], f32[96,96]) parameter(0)
  count = s32[] get-tuple-element(state), index=0
  h = f32[8,96] get-tuple-element(state), index=1
  w = f32[96,96] get-tuple-element(state), index=2
  product = f32[8,96] dot(h, w), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  ROOT next = tuple(s32[] add(count, s32[] constant(1)), f32[8,96] tanh(product), w)
}
ENTRY main {
  x = f32[8,96] parameter(0)
  w = f32[96,96] parameter(1)
  b = f32[96] parameter(2)
  c = f32[96] parameter(3)
  gain = f32[] parameter(4)
  pair = f32[2] parameter(5)
  end = while(tuple(s32[] constant(18), x, w)), condition=more, body=layer
  h = f32[8,96] get-tuple-element(end), index=1
  biases = f32[8,96] broadcast(f32[96] subtract(b, c)), dimensions={1}
  gains = f32[8,96] broadcast(gain), dimensions={}
  y = f32[8,96] multiply(f32[8,96] add(h, biases), gains)
  corner = f32[1,2] slice(x), slice={[0:1], [0:2]}
  ROOT both = tuple(y, f32[2] maximum(f32[2] reshape(corner), pair))
}
"""

INIT = """HloModule init
ENTRY main {
  x = f32[128] parameter(0)
  w = f32[128,128] parameter(1)
  ROOT state = f32[128] dot(x, w), lhs_contracting_dims={0}, rhs_contracting_dims={0}
}
"""
STEP = """HloModule step, input_output_alias={ {}: (0, {}, may-alias) }
ENTRY main {
  state = f32[128] parameter(0)
  w = f32[128,128] parameter(1)
  bias = f32[128] parameter(2)
  product = f32[128] dot(state, w), lhs_contracting_dims={0}, rhs_contracting_dims={0}
  ROOT next = f32[128] add(product, bias)
}
"""

SQUARE = """HloModule square
ENTRY main {
  x = f32[192,192] parameter(0)
  product = f32[192,192] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  ROOT y = f32[192,192] log-plus-one(product)
}
"""

SQUARE_MAIN = r"""
#include <math.h>
#include "check.h"
#include "square.h"
static char workspace[SQUARE_WORKSPACE_BYTES(1)] __attribute__((aligned(64)));
static float x[192][192], y[192][192];
int main(void) {
  for (int i = 0; i < 192; i++) x[i][i] = (float)i;
  const int status = square_run(NULL, workspace, x[0], y[0]);
  for (int i = 0; i < 192 && status == AOTXLA_OK; i++) CHECK(fabsf(y[i][i] - log1pf((float)(i * i))) < 1e-5f);
#ifdef HAS_VARIANTS
  if (square_variant()) printf("%s: ", square_variant());
#endif
  printf("%.21s", square_status_message(status));
  return 0;
}
"""

X = np.random.default_rng(0).standard_normal((8, 96), np.float32)
needs_emulator = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs x86-64 and qemu-user"
)


def trained(seed):
    rng = np.random.default_rng(seed)
    shapes = {"w": (96, 96), "b": (96,), "c": (96,), "gain": (), "pair": (2,)}
    return {name: np.float32(rng.standard_normal(shape) / 8) for name, shape in shapes.items()}


def untrained():
    """Values that the compiler would otherwise fold away or merge."""
    return {name: np.full_like(value, name == "gain") for name, value in trained(0).items()}


def check_network(f, weights):
    h = np.tanh(np.tanh(X @ weights["w"].T) @ weights["w"].T)
    y, corner = f(X)
    np.testing.assert_allclose(y, (h + (weights["b"] - weights["c"])) * weights["gain"], atol=1e-5)
    np.testing.assert_array_equal(corner, np.maximum(X[0, :2], weights["pair"]))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A library built from untrained weights, and a file of trained ones for it."""
    folder = tmp_path_factory.mktemp("network")
    np.savez(folder / "untrained.npz", **untrained())
    np.savez(folder / "trained.npz", **trained(1))
    flags = ["--separate-weights", "--constants", folder / "untrained.npz"]
    generate(NETWORK, folder / "net", *flags, command="compile")
    flags = ["--constants", folder / "trained.npz", "-o", folder / "trained.weights"]
    assert command("weights", folder / "net.hlo", *flags) == 0
    return folder


def damaged_copies(file, folder):
    """One that was not written to its end, and one with a bit flipped."""
    tail, bit = bytearray(file.read_bytes()), bytearray(file.read_bytes())
    tail[-200:] = bytes(200)
    bit[len(bit) // 2] ^= 1
    (folder / "tail.weights").write_bytes(tail)
    (folder / "bit.weights").write_bytes(bit)
    return folder / "tail.weights", folder / "bit.weights"


def test_weights_are_replaced_without_a_rebuild(network, tmp_path):
    library = network / "net" / "libnet.so"
    check_network(aotxla.load(library, weights=network / "net" / "net.weights"), untrained())
    f = aotxla.load(library, weights=network / "trained.weights")
    check_network(f, trained(1))
    check_network(pickle.loads(pickle.dumps(f)), trained(1))

    newer = tmp_path / "newer.weights"
    check_network(aotxla.compile(NETWORK, constants=trained(2), separate_weights=newer), trained(2))
    check_network(aotxla.load(library, weights=newer), trained(2))

    newer.write_bytes(newer.read_bytes()[:-1])
    refusals = {None: "weights=", newer: "truncated", library: "not weights", tmp_path: "cannot read"}
    refusals |= dict.fromkeys(damaged_copies(network / "trained.weights", tmp_path), "damaged")
    for weights, words in refusals.items():
        with pytest.raises(aotxla.Error, match=words):
            aotxla.load(library, weights=weights)


def test_a_value_that_leaks_into_the_code_gives_a_refusal(network, tmp_path, monkeypatch):
    monkeypatch.setattr("aotxla.hlo.patterns.is_weight", lambda node: False)  # so gain = 1 folds away
    flags = ["--constants", network / "untrained.npz", "-o", tmp_path / "leaky.weights"]
    assert command("weights", network / "net.hlo", *flags) == 0
    with pytest.raises(aotxla.Error, match="not weights for this build"):
        aotxla.load(network / "net" / "libnet.so", weights=tmp_path / "leaky.weights")


def test_c_maps_weights_and_refuses_wrong_ones(network, tmp_path):
    (tmp_path / "other.hlo").write_text(NETWORK.replace("tanh", "sine"))
    flags = ["--constants", network / "trained.npz", "-o", tmp_path / "other.weights"]
    assert command("weights", tmp_path / "other.hlo", *flags) == 0
    damaged_copies(shutil.copy(network / "trained.weights", tmp_path / "trained.weights"), tmp_path)
    main = r"""
    #include <fcntl.h>
    #include <sys/mman.h>
    #include <unistd.h>
    #include "check.h"
    #include "net.h"
    static _Alignas(64) char workspace[NET_WORKSPACE_BYTES(1)];
    static float x[NET_X_SIZE], y[NET_X_SIZE], corner[2] = {0};
    static int checked;

    static int run_with(const char *path, int missing) {
      aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
      const int file = open(path, O_RDONLY);
      CHECK(lseek(file, 0, SEEK_END) == NET_WEIGHTS_BYTES);
      options.weights_bytes = NET_WEIGHTS_BYTES - missing;
      options.weights = mmap(NULL, NET_WEIGHTS_BYTES, PROT_READ, MAP_PRIVATE, file, 0);
      checked = net_check_weights(options.weights, options.weights_bytes);
      return net_run(&options, workspace, x, y, corner);
    }
    int main(void) {
      CHECK(net_run(NULL, workspace, x, y, corner) == AOTXLA_BAD_WEIGHTS);
      CHECK(run_with(FOLDER "/other.weights", 0) == AOTXLA_BAD_WEIGHTS);
      CHECK(run_with(FOLDER "/trained.weights", 1) == AOTXLA_BAD_WEIGHTS);
      CHECK(run_with(FOLDER "/tail.weights", 0) == AOTXLA_BAD_WEIGHTS && checked == AOTXLA_BAD_WEIGHTS);
      CHECK(run_with(FOLDER "/bit.weights", 0) == AOTXLA_OK && checked == AOTXLA_BAD_WEIGHTS);
      CHECK(run_with(FOLDER "/trained.weights", 0) == AOTXLA_OK && checked == AOTXLA_OK);
      printf("%.9g", y[5]);
    }
    """
    flags = [f'-DFOLDER="{tmp_path}"', "-I", network / "net", network / "net" / "libnet.a"]
    weights = trained(1)
    expected = (weights["b"][5] - weights["c"][5]) * weights["gain"]
    assert float(run_main(main, tmp_path, *flags)) == pytest.approx(expected)


@pytest.fixture
def rotation(tmp_path):
    """Each product moves the elements of the state on by one, which is wrong if done naively in place."""
    (tmp_path / "init.hlo").write_text(INIT)
    (tmp_path / "step.hlo").write_text(STEP)
    weights = {"w": np.roll(np.eye(128, dtype=np.float32), 1, axis=1), "bias": np.ones(128, np.float32)}
    np.savez(tmp_path / "weights.npz", **weights)
    return weights


ROTATION_MAIN = r"""
#include "check.h"
#include "ring.h"
static char workspace[RING_WORKSPACE_BYTES(1)] __attribute__((aligned(64)));
static char weights[1 << 20] __attribute__((aligned(64)));
int main(int count, char **files) {
  aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
  float x[RING_INIT_X_SIZE] = {100}, state[RING_STEP_STATE_DIM0];
  options.weights = weights;
  if (count > 1) options.weights_bytes = fread(weights, 1, sizeof weights, fopen(files[1], "rb"));
  CHECK(ring_init_run(&options, workspace, x, state) == AOTXLA_OK);
  for (int i = 0; i < 70; i++) CHECK(ring_step_run(&options, workspace, state, state) == AOTXLA_OK);
  printf("%g %g", state[70], state[71]);
  return 0;
}
"""


def test_entry_points_share_weights_and_update_state_in_place(rotation, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    entries = ["--entry", "init=init.hlo", "--entry", "step=step.hlo", "--constants", "weights.npz"]
    assert command("compile", *entries, "--name", "ring", "-o", "out") == 0
    assert run_main(ROTATION_MAIN, tmp_path, *STRICT, "-Iout", "out/libring.a") == "70 170"
    assert command("generate", *entries, "-o", "sources") == 0
    assert next(tmp_path.glob("sources/*.bin")).stat().st_size < 2 * rotation["w"].nbytes

    compiled = aotxla.compile_entries({"init": INIT, "step": STEP}, constants=rotation)
    for ring in (aotxla.load_entries("out/libring.so"), compiled, pickle.loads(pickle.dumps(compiled))):
        state = ring["init"](np.arange(128, dtype=np.float32))
        assert ring["step"](state, out=state) is state
        np.testing.assert_array_equal(state, np.roll(np.arange(128), 2) + 1)

    with pytest.raises(aotxla.Error, match="init, step"):
        aotxla.load("out/libring.so")
    np.savez("typo.npz", bais=rotation["bias"])
    for flags, words in [
        (["init.hlo"], "one MODEL"),
        (["--entry", "init=step.hlo"], "given twice"),
        (["--entry", "INIT=step.hlo"], "same macros"),
        (["--entry", "a-b=step.hlo"], "'a_b'"),
        (["--entry", "step.hlo"], "step=step.hlo"),
        (["--dim", "batch=2"], "step.batch"),
        (["--constants", "typo.npz"], "step takes state, w, bias"),
    ]:
        assert command("generate", *entries, *flags, "-o", "refused") == 1
        assert words in capsys.readouterr().err and not (tmp_path / "refused").exists()


def test_static_and_dynamic_models_share_one_pool(tmp_path):
    for name in ("one", "two"):
        generate(SQUARE, tmp_path / "out", "--name", name, "--target", "plain", command="compile")
    main = r"""
    #include <string.h>
    #include "check.h"
    #include "one.h"
    #include "two.h"
    static float x[ONE_X_SIZE], alone[ONE_X_SIZE], y[ONE_X_SIZE];
    static _Alignas(64) char workspace[ONE_WORKSPACE_BYTES(3)];
    static int forks;

    static void in_reverse(void *pool, int count, void (*task)(void *, int), void *arg) {
      ++*(int *)pool;
      while (count--) task(arg, count);
    }
    static void run_both(const aotxla_run_options *options) {
      CHECK(one_run(options, workspace, x, memset(y, 0, sizeof y)) == 0 && !memcmp(y, alone, sizeof y));
      CHECK(two_run(options, workspace, x, memset(y, 0, sizeof y)) == 0 && !memcmp(y, alone, sizeof y));
    }
    int main(void) {
      aotxla_run_options ours = {sizeof ours, 3, two_pool_create(3), two_pool_parallel_for};
      aotxla_run_options theirs = {sizeof theirs, 3, &forks, in_reverse};
      for (int i = 0; i < ONE_X_SIZE; i++) x[i] = (float)(i % 31);
      CHECK(one_run(NULL, workspace, x, alone) == 0 && alone[0] > 0);
      run_both(&ours);
      run_both(&theirs);
      two_pool_destroy(ours.pool);
      printf("%d", forks);
    }
    """
    libraries = ["out/libone.a", "-Lout", "-ltwo", f"-Wl,-rpath,{tmp_path}/out"]
    assert int(run_main(main, tmp_path, "-Iout", *libraries)) >= 2


def emulate(program, processor):
    return run("qemu-x86_64", "-cpu", processor, program, timeout=120)


@needs_emulator
@pytest.mark.parametrize("compiler", [name for name in ("gcc", "clang") if shutil.which(name)])
def test_one_library_chooses_among_variants(compiler, tmp_path):
    units = generate(SQUARE, tmp_path / "out", "--target", "x86-64")
    native = run_main(
        SQUARE_MAIN, tmp_path, *STRICT, "-O2", "-DHAS_VARIANTS", "-Iout", *units, compiler=compiler
    )
    assert re.fullmatch("(avx512|avx2|sse2): success", native)
    assert emulate(tmp_path / "main", "Haswell") == "avx2: success"
    assert emulate(tmp_path / "main", "Nehalem") == "sse2: success"
    assert re.search("vfmadd.*%zmm", run("objdump", "-d", tmp_path / "main"))


@needs_emulator
@pytest.mark.parametrize(("target", "processor"), [("avx512", "Haswell"), ("avx512,avx2", "Nehalem")])
def test_a_processor_without_the_instructions_gets_a_status(target, processor, tmp_path):
    generate(SQUARE, tmp_path / "out", "--target", target, command="compile")
    run_main(SQUARE_MAIN, tmp_path, "-Iout", "out/libsquare.a")
    assert (
        emulate(tmp_path / "main", processor)
        == emulate(tmp_path / "main", "qemu64")
        == "unsupported processor"
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_vectors_are_used_only_where_the_build_has_them(tmp_path):
    [unit] = (
        path for path in generate(SQUARE, tmp_path / "out", "--target", "avx512") if "kernels" in path.name
    )
    for processor, has_vectors in [("x86-64", False), ("x86-64-v3", False), ("x86-64-v4", True)]:
        assert ("vector_size(64)" in run("cc", "-E", f"-march={processor}", unit)) == has_vectors


@pytest.mark.slow
def test_cmake_takes_entry_points_and_every_option(rotation, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    (tmp_path / "main.c").write_text(ROTATION_MAIN)
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(app LANGUAGES C)
        add_subdirectory("{REPOSITORY}" aotxla)
        aotxla_add_library(ring ENTRIES init=init.hlo step=step.hlo CONSTANTS weights.npz SEPARATE_WEIGHTS
                           TARGET avx2,sse2 FAST_MATH NO_NANS NO_INFINITIES FAST_MIN_MAX FLUSH_SUBNORMALS
                           OPTIMIZE_SIZE CFLAGS -DMINE=1 DEBUG_INFO LOG product DUMP stages DUMP_CONSTANTS)
        add_executable(app main.c)
        target_include_directories(app PRIVATE "{REPOSITORY}/tests/c")
        target_link_libraries(app PRIVATE ring)
        add_custom_command(TARGET app POST_BUILD
                           COMMAND ${{CMAKE_COMMAND}} -E copy $<TARGET_PROPERTY:ring,AOTXLA_WEIGHTS> .)
    """)
    build = tmp_path / "build"
    run("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja")
    commands = run("cmake", "--build", build, "--verbose")
    assert run(build / "app", build / "ring.weights") == "70 170"
    for flag in ("-Os", "-fno-omit-frame-pointer", "-DMINE=1", "--no-infinities", "--flush-subnormals"):
        assert flag in commands
    assert "aotxla.log" in (build / "stages" / "ring_step_avx2.0.input.hlo").read_text()
