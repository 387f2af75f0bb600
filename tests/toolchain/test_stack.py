"""NAME_STACK_BYTES against the depth to which a run overwrites a painted stack."""

import re
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_programs import aotxla as command
from c_programs import run, run_main, scale_module

import aotxla

PAINTER = """#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include "model.h"
static _Alignas(4096) unsigned char stack[1 << 20], workspace[MODEL_WORKSPACE_BYTES(2)];
static model_results out;
static aotxla_run_options options = AOTXLA_RUN_OPTIONS_INIT;
static unsigned char *top;
static void *call(void *status) {
  top = __builtin_frame_address(0);
  *(int *)status = model_call(&options, workspace, &model_example_arguments, &out);
  return NULL;
}
int main(void) {
  pthread_attr_t attributes;
  pthread_t thread;
  int status = -1;
  options.workers = 2, options.parallel_for = model_pool_parallel_for;
  memset(stack, 0xa5, sizeof stack);
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, stack, sizeof stack);
  if (pthread_create(&thread, &attributes, call, &status) || pthread_join(thread, NULL)) return 1;
  printf("%td %d", top - stack - (ptrdiff_t)strspn((char *)stack, "\\xa5"), MODEL_STACK_BYTES);
  return status;
}"""
RANDOM = np.random.default_rng(0)


def linkage(angles):
    def tip(angles):
        frame, position = jnp.eye(3), jnp.zeros(3)
        for c, s in zip(jnp.cos(angles), jnp.sin(angles)):
            frame = frame @ jnp.array([[c, 0, s], [s, 0, -c], [0, 1, 0]])
            position += frame[:, 0]
        return position

    return jax.jacfwd(tip)(angles)


def routines(x):
    factor = jnp.linalg.cholesky(x @ x.T + 99 * jnp.eye(len(x)))
    return jnp.sort(abs(jnp.fft.fft(jnp.sin(factor)))), jnp.linalg.eigvalsh(factor[:8, :8])


def shared_routine(x):
    return jnp.linalg.eigh(x)


@pytest.mark.parametrize(
    "function, dims, compiler, flags",
    [
        (linkage, 5, "gcc", ""),
        pytest.param(linkage, 5, "clang", "", marks=pytest.mark.slow),
        pytest.param(linkage, 5, "gcc", "-O0", marks=pytest.mark.slow),
        pytest.param(routines, (96, 96), "gcc", "", marks=pytest.mark.slow),
        pytest.param(shared_routine, (96, 96), "gcc", "", marks=pytest.mark.slow),
    ],
)
def test_a_built_librarys_bound_is_safe_and_tight(function, dims, compiler, flags, tmp_path, monkeypatch):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    monkeypatch.setenv("CC", compiler)
    x = RANDOM.standard_normal(dims, "f4")
    aotxla.build(function, x, output=tmp_path, name="model", with_examples=True, cflags=flags)
    for binding in ("lazy", "now"):
        used, stated = map(int, run_main(PAINTER, tmp_path, "-O2", "libmodel.a", f"-Wl,-z,{binding}").split())
        assert used <= stated <= 2 * used + 8192


def test_the_command_reads_another_builds_reports(tmp_path, capsys):
    header = aotxla.generate(linkage, np.ones(3, "f4"), output=tmp_path, name="model", target="plain")
    loose = int(re.search(r"MODEL_STACK_BYTES (\d+)", header.read_text())[1])

    def bound(*flags):
        assert command("stack", header, tmp_path / "model_kernels_0.o", *flags) == 0
        printed, warning = capsys.readouterr()
        return int(printed or 0), warning

    unmeasured, warning = bound()
    assert unmeasured >= loose and "stays loose" in warning
    run("cc", "-O2", "-fstack-usage", "-c", "model_kernels_0.c", cwd=tmp_path)
    frames = [int(size) for size in re.findall(r"\t(\d+)\t", (tmp_path / "model_kernels_0.su").read_text())]
    (hosted, warning), (bare, _) = bound(), bound("--bare-metal")
    assert max(frames) < bare < hosted < loose and not warning
    bound("-o", tmp_path / "measured.h")
    assert (tmp_path / "measured.h").read_text() == header.read_text().replace(
        f"S {loose}\n", f"S {hosted}\n"
    )


def test_a_damaged_call_graph_is_refused(tmp_path, capsys):
    header = aotxla.generate(scale_module(2), output=tmp_path)
    header.with_suffix(".calls").write_text('{"version": 1, "graphs": [[3]]}')
    assert command("stack", header, "any.o") == 1 and "cannot read the call graph" in capsys.readouterr().err
