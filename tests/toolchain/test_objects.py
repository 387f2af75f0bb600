"""The C compiler runs only for what has changed, and as early as it can."""

import itertools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import aotxla
from aotxla.codegen import functions
from aotxla.targets import cost
from aotxla.toolchain import build, jobs


@pytest.fixture
def compiled(monkeypatch):
    """The files that the C compiler is started on, in order. Each kernel gets one of its own."""
    files, start = [], jobs._start

    def record(command, *rest, **more):
        files.extend(file for flag, file in itertools.pairwise(command) if flag == "-c")
        return start(command, *rest, **more)

    monkeypatch.setattr(jobs, "_start", record)
    monkeypatch.setattr(cost, "UNIT_STATEMENTS", 5)
    monkeypatch.setattr(cost, "UNITS", 1000)
    return files


def row_sums(name, first=lambda x: x):
    def sums(arrays):
        return [(x * x[::-1]).sum(1) for x in (first(arrays[0]), *arrays[1:])]

    arrays = [np.ones((rows, 64), np.float32) for rows in (20, 21, 22, 23)]
    return [x[0] for x in aotxla.compile(sums, arrays, name=name)(arrays)]


def test_an_edit_rebuilds_only_its_own_file_of_kernels(compiled):
    assert row_sums("edited") == [64] * 4
    assert sum("kernels" in file for file in compiled) == 4
    compiled.clear()
    assert row_sums("edited", lambda x: x * x + x) == [256, 64, 64, 64]  # it renumbers the later products
    assert [file for file in compiled if "interface" not in file] == ["edited_kernels_0.c"]


def test_other_values_of_large_constants_need_no_compiler(compiled):
    def scaled(factor):
        weights = np.arange(1000, dtype=np.float32) * factor
        return aotxla.compile(lambda x: x * weights, weights, name="scaled")

    first = scaled(1)
    assert "scaled_kernels_0.c" in compiled
    compiled.clear()
    second = pickle.loads(pickle.dumps(scaled(2)))
    assert compiled == []
    assert [f(np.ones(1000, np.float32))[-1] for f in (first, second)] == [999, 1998]


def test_the_compiler_starts_before_the_last_kernel_is_printed(compiled, monkeypatch):
    name = functions.kernel_name
    monkeypatch.setattr(functions, "kernel_name", lambda kernel: compiled.append("printed") or name(kernel))
    row_sums("early")
    assert "printed" in compiled[compiled.index("early_kernels_0.c") :]


def test_a_large_routine_is_compiled_once_for_all_its_callers(tmp_path, monkeypatch):
    def factors(a):
        return jnp.linalg.cholesky(a), jax.lax.linalg.lu(a)[0]

    monkeypatch.setattr(cost, "UNIT_STATEMENTS", 5)
    monkeypatch.setattr(cost, "UNITS", 6)
    aotxla.generate(factors, np.eye(300, dtype=np.float32), output=tmp_path, name="both", target="avx2")
    texts = [file.read_text() for file in tmp_path.glob("both_kernels_*.c")]
    assert len(texts) == 6
    assert sum("AOTXLA_INTERNAL void both_xla_multiply_f32_1(" in text for text in texts) > 1
    assert sum("XLA_NOINLINE void both_xla_multiply_f32_1(" in text for text in texts) == 1


@pytest.mark.parametrize(("cflags", "has_plain_form"), [([], False), (["-DAOTXLA_PLAIN_C"], True)])
def test_plain_loops_are_printed_only_for_a_compiler_that_needs_them(cflags, has_plain_form, monkeypatch):
    texts, begin = [], build.Builder.begin
    monkeypatch.setattr(build.Builder, "begin", lambda *args: texts.append(args[-1]) or begin(*args))
    x = np.arange(100, dtype=np.float32)
    np.testing.assert_array_equal(aotxla.compile(lambda x: x * x, x, cflags=cflags)(x), x * x)
    assert ("XLA_SIMD for" in "".join(texts)) == has_plain_form
