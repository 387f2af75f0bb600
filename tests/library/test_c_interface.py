"""Generated libraries, as C and C++ programs use them."""

import ctypes
import json
import shutil
import sys

import numpy as np
import pytest
from c_programs import STRICT, contents, generate, lookup_module, run, run_main, scale_module

from aotxla import Error
from aotxla.codegen import names
from aotxla.codegen.compute import Compute, KernelCall
from aotxla.frontends.program import Program
from aotxla.hlo.parser import parse
from aotxla.library.assemble import assemble
from aotxla.library.entries import Entry
from aotxla.options import Options
from aotxla.targets.processors import PLAIN
from aotxla.toolchain import build
from aotxla.toolchain.description import read_description

COMPILERS = [
    pytest.param(name, marks=pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not installed"))
    for name in ("gcc", "clang")
]

LAYER = """HloModule layer, input_output_alias={ {1}: (2, {}, may-alias) }
ENTRY main {
  x = f32[200,256] parameter(0)
  w = f32[256,256] parameter(1)
  steps = s32[] parameter(2)
  nothing = c64[0] parameter(3)
  product = f32[200,256] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
  y = f32[200,256] tanh(product)
  one = s32[] constant(1)
  next = s32[] add(steps, one)
  ROOT result = (f32[200,256], s32[]) tuple(y, next)
}
"""

LAYER_MAIN = r"""
#include <math.h>
#include <string.h>
#include "check.h"
#include "layer.h"

static unsigned char workspace[LAYER_WORKSPACE_BYTES(3)] __attribute__((aligned(64)));
static float x[LAYER_X_SIZE], w[LAYER_W_DIM0][LAYER_W_DIM1], y[LAYER_X_SIZE], alone[LAYER_X_SIZE];
static int forks;

static void count_forks(void *pool, int count, void (*task)(void *, int), void *arg) {
  forks++;
  layer_pool_parallel_for(pool, count, task, arg);
}

int main(void) {
  aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
  int32_t steps = 0;
  for (int i = 0; i < LAYER_X_SIZE; i++) x[i] = (float)(i % 97) / 97;
  for (int i = 0; i < LAYER_W_DIM0; i++) w[i][i] = 2;
  CHECK(layer_workspace_bytes(3) == sizeof workspace && sizeof workspace % 64 == 0);
  CHECK(layer_workspace_bytes(0) == layer_workspace_bytes(1) && layer_workspace_bytes(0) > 0);

  CHECK(layer_run(NULL, workspace, x, w[0], &steps, NULL, alone, &steps) == AOTXLA_OK);
  for (int i = 0; i < LAYER_X_SIZE; i++) CHECK(fabsf(alone[i] - tanhf(2 * x[i])) < 1e-6f);

  options.workers = 3;
  options.pool = layer_pool_create(3);
  options.parallel_for = count_forks;
  CHECK(layer_run(&options, workspace, x, w[0], &steps, NULL, y, &steps) == AOTXLA_OK);
  CHECK(forks > 0 && steps == 2 && memcmp(y, alone, sizeof y) == 0);
  layer_pool_destroy(options.pool);

  CHECK(layer_run(NULL, NULL, x, w[0], &steps, NULL, y, &steps) == AOTXLA_INVALID_CALL);
  CHECK(layer_run(NULL, workspace + 4, x, w[0], &steps, NULL, y, &steps) == AOTXLA_INVALID_CALL);
  CHECK(layer_run(NULL, workspace, NULL, w[0], &steps, NULL, y, &steps) == AOTXLA_INVALID_CALL);
  CHECK(layer_run_table(NULL, workspace, NULL) == AOTXLA_INVALID_CALL);
  puts(layer_status_message(AOTXLA_INVALID_CALL));
  return 0;
}
"""


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layer") / "library"
    generate(LAYER, folder, command="compile")
    return folder


@pytest.mark.parametrize("compiler", COMPILERS)
def test_sources_build_without_warnings_and_keep_the_contract(compiler, tmp_path):
    units = generate(LAYER, tmp_path / "out")
    printed = run_main(LAYER_MAIN, tmp_path, *STRICT, "-O2", "-I", "out", *units, compiler=compiler)
    assert "aligned to 64 bytes" in printed


def test_header_and_static_library_serve_cpp(layer, tmp_path):
    flags = ["-Wall", "-Wextra", "-Wpedantic", "-Werror", "-I", layer]
    assert "invalid call" in run_main(LAYER_MAIN, tmp_path, *flags, layer / "liblayer.a", compiler="c++")
    assert "may have the same address as steps" in (layer / "layer.h").read_text()


def test_every_external_symbol_starts_with_the_name(layer):
    defined = run("nm", "--defined-only", "--extern-only", "--format=just-symbols", layer / "liblayer.a")
    assert "layer_run" in defined
    assert all(symbol.startswith("layer_") for symbol in defined.split())


def test_a_run_never_allocates(layer, tmp_path):
    main = r"""
    #include "check.h"
    #include "layer.h"

    /* These replace the C library's own, for its internal calls too. */
    static char heap[1 << 20] __attribute__((aligned(64)));
    static size_t used;
    void *malloc(size_t size) { return heap + __sync_fetch_and_add(&used, size / 64 * 64 + 64); }
    void *calloc(size_t count, size_t size) { return malloc(count * size); }
    void *aligned_alloc(size_t alignment, size_t size) { return malloc(size); }
    int posix_memalign(void **result, size_t alignment, size_t size) { return !(*result = malloc(size)); }
    void free(void *pointer) {}

    static char workspace[LAYER_WORKSPACE_BYTES(2)] __attribute__((aligned(64)));
    static float x[LAYER_X_SIZE], w[LAYER_W_SIZE], y[LAYER_X_SIZE];

    int main(void) {
      aotxla_run_options options = {sizeof options, 2, layer_pool_create(2), layer_pool_parallel_for};
      const size_t before = used;
      int32_t steps = 0;
      CHECK(before > 0); /* creating the pool shows that allocations are seen */
      CHECK(layer_run(NULL, workspace, x, w, &steps, NULL, y, &steps) == 0);
      CHECK(layer_run(&options, workspace, x, w, &steps, NULL, y, &steps) == 0);
      printf("%zu", used - before);
    }
    """
    assert run_main(main, tmp_path, "-I", layer, layer / "liblayer.a") == "0"


def test_a_library_describes_itself_under_any_name(layer, tmp_path):
    copy = shutil.copy(layer / "liblayer.so", tmp_path / "renamed")
    run("strip", copy)
    description = read_description(copy)
    assert description["arguments"][0] == {"name": "x", "type": "f32", "dims": [200, 256]}
    assert (description["name"], description["aliases"], description["forks"]) == ("layer", [[1, 2]], True)
    describe = ctypes.CDLL(str(copy)).layer_description
    describe.restype = ctypes.c_char_p
    assert json.loads(describe()) == description

    image = copy.read_bytes()
    for damaged, message in [
        (b"", "empty"),
        (b"text", "not an aotxla library"),
        (image[: image.index(b'{"version"') + 30], "damaged"),
        (image.replace(b'{"version":1', b'{"version":7'), "version 7"),
    ]:
        (tmp_path / "damaged").write_bytes(damaged)
        with pytest.raises(Error, match=message):
            read_description(tmp_path / "damaged")


@pytest.mark.parametrize("compiler", COMPILERS)
def test_models_share_a_folder_and_a_program(compiler, tmp_path):
    folder = tmp_path / 'a "folder" é'
    generate(lookup_module(100), folder, "--name", "a")
    units = generate(lookup_module(7000), folder, "--name", "a_b", "--portable", "--target", "plain")
    assert [path.name[:12] for path in folder.glob("*.bin")] == ["a_constants_"]
    main = r"""
    #include <stdio.h>
    #include "a.h"
    #include "a_b.h"
    static char workspace[A_WORKSPACE_BYTES(1) + A_B_WORKSPACE_BYTES(1)] __attribute__((aligned(64)));
    int main(void) {
      int32_t i = 4095, first, second;
      if (a_run(NULL, workspace, &i, &first) || a_b_run(NULL, workspace, &i, &second)) return 1;
      printf("%d %d", first, second);
    }
    """
    flags = [*STRICT, "-DAOTXLA_PLAIN_C", "-DAOTXLA_NO_THREADS", "-I", folder]
    assert run_main(main, tmp_path, *flags, *units, compiler=compiler) == "4195 11095"


def test_custom_calls_and_their_status(tmp_path):
    module = """HloModule m
    ENTRY main {
      x = f32[2] parameter(0)
      ROOT y = s32[] custom-call(x), custom_call_target="count=positive"
    }"""
    generate(module, tmp_path / "out", "--custom-call", "count=positive=count", command="compile")
    main = r"""
    #include "check.h"
    #include "m_model.h"
    static char workspace[M_MODEL_WORKSPACE_BYTES(1)] __attribute__((aligned(64)));
    int count(const float *x, int32_t *result) {
      *result = (x[0] > 0) + (x[1] > 0);
      return x[0] == 0;
    }
    int main(void) {
      const float x[] = {0, 3, 4};
      int32_t y;
      CHECK(m_model_run(NULL, workspace, x, &y) == AOTXLA_CUSTOM_CALL_FAILED);
      CHECK(m_model_run(NULL, workspace, x + 1, &y) == AOTXLA_OK);
      printf("%d", y);
    }
    """
    assert run_main(main, tmp_path, *STRICT, "-I", "out", "out/libm_model.a") == "2"


def test_the_same_input_gives_the_same_bytes(tmp_path):
    generate(LAYER, tmp_path / "first")
    run(sys.executable, "-m", "aotxla", "generate", tmp_path / "first.hlo", "-o", tmp_path / "second")
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


AWKWARD = [
    *("int", "class", "errno", "I", "NULL", "linux", "int32_t", "options", "workspace", "buffers", "x", "X"),
    *("x_2", "", "1st", "__LINE__", "aotxla_checked_run", "*/ #error /*", 'a"b\\', "%n%s", "a\nb\r", "??/"),
    *("größe", "\u202e", "long" * 2000),
]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_users_text_stays_text(compiler, tmp_path):
    parameters = "\n".join(f"p{i} = s32[1] parameter({i})" for i in range(len(AWKWARD)))
    module = parse(f"HloModule m\nENTRY e {{\n{parameters}\n}}", "m.hlo")
    unit = "int odd_compute(void) { return 0; }\n"
    kernels = tuple(KernelCall("odd_loop", (text,), text, "", 1, (0, 1)) for text in AWKWARD)
    compute = Compute(
        "odd_compute", {"odd_compute.c": unit}, failures=dict(enumerate(AWKWARD)), kernels=kernels
    )
    program = Program(module, tuple(AWKWARD), ("x",))
    assemble([Entry("odd", "", program, (compute,))], Options("odd", PLAIN, profile=True)).write(tmp_path)

    headers = [f"-include{header}.h" for header in ("stdio", "errno", "complex")]
    units = ["odd_compute.c", "odd_interface.c"]
    run(compiler, *STRICT, *headers, "-fPIC", "-c", *units, cwd=tmp_path)
    run(
        compiler,
        "-shared",
        "-fPIC",
        "odd_run.c",
        "odd_pool.c",
        *tmp_path.glob("*.o"),
        "-o",
        "so",
        cwd=tmp_path,
    )
    run(compiler, "-x", "c++", "-Wall", "-Werror", "-fsyntax-only", tmp_path / "odd.h")

    message = ctypes.CDLL(str(tmp_path / "so")).odd_status_message
    message.restype = ctypes.c_char_p
    assert [message(16 + i).decode() for i in range(len(AWKWARD))] == AWKWARD
    assert [leaf["name"] for leaf in read_description(tmp_path / "so")["arguments"]] == AWKWARD


def test_any_text_gives_an_acceptable_library_name():
    for text in [*AWKWARD, "math", "m", "Pthread", "jit__lambda_"]:
        names.check_library_name(names.library_name(text))
    assert names.library_name("jit_f.3") == "jit_f_3"


def test_constants_keep_their_offsets_and_alignment():
    module = parse(scale_module(1), "scale.hlo")
    unit = """#include "k_runtime.h"
    int k_compute(void) { return 0; }
    const void *k_address(void) { return k_constants; }
    """
    arrays = {128: np.arange(6, dtype=np.int16).reshape(2, 3).T, 0: np.array([7], np.uint8)}
    compute = Compute("k_compute", {"k_compute.c": unit}, constants=arrays)
    for portable in (False, True):
        entry = Entry("k", "", Program(module, ("x",), ("y",)), (compute,))
        sources = assemble([entry], Options("k", PLAIN), portable)
        address = ctypes.CDLL(str(build.cached_library(sources, ()).library)).k_address
        address.restype = ctypes.c_void_p
        assert address() % 64 == 0
        assert ctypes.string_at(address(), 140) == b"\7" + bytes(127) + arrays[128].tobytes()


@pytest.mark.slow
def test_thousands_of_leaves_build_in_little_memory(tmp_path):
    """Optimising NAME_run would take GCC 800 MB here, and four times that for twice as many."""
    count = 1200
    lines = [f"p{i} = s32[] parameter({i})" for i in range(count)]
    lines.append(f"ROOT y = tuple({', '.join(f'p{i}' for i in reversed(range(count)))})")
    generate("\n".join(["HloModule many", "ENTRY e {", *lines, "}"]), tmp_path / "out")
    run("sh", "-c", "ulimit -v 400000; cc -O2 -c many_interface.c", cwd=tmp_path / "out")
    pointers = ", ".join(f"&numbers[{i}]" for i in range(2 * count))
    main = f"""
    #include <stdio.h>
    #include "many.h"
    static _Alignas(64) char workspace[MANY_WORKSPACE_BYTES(1)];
    static int32_t numbers[{2 * count}] = {{5, 6}};
    int main(void) {{
      if (many_run(NULL, workspace, {pointers}) != AOTXLA_OK) return 1;
      printf("%d %d", numbers[{2 * count - 2}], numbers[{2 * count - 1}]);
    }}
    """
    units = [unit for unit in (tmp_path / "out").glob("*.c") if "interface" not in unit.name]
    assert run_main(main, tmp_path, "-Iout", "out/many_interface.o", *units) == "6 5"
