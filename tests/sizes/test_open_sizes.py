"""One build against XLA at several sizes, from Python, the command line and C."""

import pickle
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_programs import STRICT, run_main
from c_programs import aotxla as command
from sizes.programs import PROGRAMS, attention

import aotxla
from aotxla import frontends
from aotxla.hlo import sizes
from aotxla.hlo.graph import Module
from aotxla.options import Options
from aotxla.passes.pipeline import optimise
from aotxla.targets.processors import TARGETS

BOUNDS = {"b": (1, 5), "n": (1, 61)}
QUICK = ("layers", "convolutions", "scan", "reshapes", "empty")


def examples(*shapes, constraints=("n <= 64",)):
    scope = jax.export.SymbolicScope(constraints)
    return [jax.ShapeDtypeStruct(jax.export.symbolic_shape(x, scope=scope), np.float32) for x in shapes]


def compiled(function, *shapes, **options):
    dims = {name: ends for name, ends in BOUNDS.items() if name in "".join(shapes)}
    return aotxla.compile(function, *examples(*shapes), **{"dims": dims, "cflags": "-O0"} | options)


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in PROGRAMS]
)
def test_a_program_agrees_with_xla_at_both_bounds_and_between(name):
    function, *shapes = PROGRAMS[name]
    f = compiled(function, *shapes)
    for b, n in (5, 61), (3, 18), (1, 1):  # each call leaves its values in the next one's padding
        arguments = [random(*eval(f"[{shape}]", {"b": b, "n": n})) for shape in shapes]
        for got, wanted in zip(
            *map(jax.tree.leaves, (f(*arguments), jax.jit(function)(*arguments))), strict=True
        ):
            np.testing.assert_allclose(got, wanted, rtol=2e-4, atol=2e-4, strict=True)


@pytest.fixture(scope="module")
def exported():
    def halves(x, y):
        return jnp.concatenate([x, x + y], 1)[:, ::2].sum(0)

    return jax.export.export(jax.jit(halves))(*examples("b, 2*n + 1", "2*n + 1", constraints=["b >= 2"]))


def test_python_reads_sizes_from_shapes_and_names_what_is_wrong(exported):
    f = pickle.loads(pickle.dumps(aotxla.compile(exported, dims=BOUNDS, cflags="-O0")))
    x, y, out = random(2, 7), random(7), np.empty(7, np.float32)
    assert f(x, y, out=out) is out
    np.testing.assert_allclose(out, exported.call(x, y), rtol=1e-6)
    for arguments, message in [
        ((random(6, 7), y), "b must be from 1 to 5, but is 6 in argument x"),
        ((random(2, 1), random(1)), "n must be from 1 to 61, but is 0"),
        ((random(2, 8), y), "a dimension of 8, which no whole number for n gives"),
        ((x, random(9)), "argument y (for b=2, n=3) must be float32[7], but is float32[9]"),
        ((y, y), "argument x must have 2 dimensions"),
        ((random(1, 7), y), "constraint b >= 2"),
    ]:
        with pytest.raises(aotxla.Error, match=re.escape(message)):
            f(*arguments)


@pytest.mark.slow
def test_the_command_line_reads_sizes_from_its_inputs(exported, tmp_path, capsys):
    (tmp_path / "m.jaxexport").write_bytes(exported.serialize())
    files = tmp_path / "m.jaxexport", "--inputs", tmp_path / "in.npz", "-o", tmp_path / "out.npz"
    run = partial(command, "run", *files, "--dim", "b=2:5", "--dim", "n=1:61", "--cflags=-O0")
    np.savez(tmp_path / "in.npz", random(3, 9), random(9))
    assert run() == 0
    [result] = np.load(tmp_path / "out.npz").values()
    np.testing.assert_allclose(result, exported.call(random(3, 9), random(9)), rtol=1e-5)
    np.savez(tmp_path / "in.npz", random(6, 9), random(9))
    assert run() == 1
    assert "b must be from 2 to 5" in capsys.readouterr().err


@pytest.mark.slow
def test_c_takes_sizes_after_the_workspace_and_refuses_those_out_of_bounds(exported, tmp_path, capsys):
    (tmp_path / "m.jaxexport").write_bytes(exported.serialize())
    dims = "--dim", "b=2:5", "--dim", "n=1:61"
    assert command("run", tmp_path / "m.jaxexport", *dims) == 1
    assert re.search("run without --inputs .* b and n are open\n.*--dim b=8", capsys.readouterr().err)
    assert command("generate", tmp_path / "m.jaxexport", "-o", tmp_path / "m", "--name", "model", *dims) == 0
    assert "f32[2*n + 1] */" in (tmp_path / "m" / "model.h").read_text()
    main = """#include <stdio.h>
#include "model.h"
static char workspace[MODEL_WORKSPACE_BYTES(1)] __attribute__((aligned(64)));
int main(void) {
  const float x[2][3] = {{1, 2, 3}, {4, 5, 6}}, y[3] = {10, 20, 30};
  float z[3] = {0, 0, 0};
  printf("%d ", model_run(NULL, workspace, MODEL_B_MAX + 1, 1, *x, y, z) == AOTXLA_INVALID_CALL);
  printf("%d ", model_run(NULL, workspace, 2, MODEL_N_MIN - 1, *x, y, z) == AOTXLA_INVALID_CALL);
  printf("%g ", z[0]);
  printf("%d ", model_run(NULL, workspace, 2, 1, *x, y, z));
  printf("%g %g %g", z[0], z[1], z[2]);
  printf("\\n%s", model_status_message(AOTXLA_INVALID_CALL));
  return 0;
}"""
    flags = [*STRICT, "-fsanitize=address,undefined", "-Im", *sorted((tmp_path / "m").glob("*.c"))]
    numbers, message = run_main(main, tmp_path, *flags).splitlines()
    assert numbers == "1 1 0 0 5 9 47" and "size within its bounds" in message


@pytest.mark.slow
def test_stablehlo_and_exported_text_keep_open_sizes_and_one_may_be_pinned(exported):
    dims, x, y = {"b": 2, "n": (1, 9)}, random(2, 5), random(5)
    text = frontends.export_text(frontends.load_model(exported, frontends.Examples(), None, dims).program())
    for f in (
        aotxla.compile(exported.mlir_module(), dims=dims, cflags="-O0"),
        aotxla.compile(text, cflags="-O0"),
    ):
        np.testing.assert_allclose(f.call_flat(x, y)[0], exported.call(x, y), rtol=1e-6)


def test_a_donated_argument_may_be_its_result():
    x = random(3, 20)
    expected = x[:, ::-1] - x.sum(0)
    compiled(lambda x: x[:, ::-1] - x.sum(0), "b, n", donate_argnums=0)(x, out=x)
    np.testing.assert_allclose(x, expected, rtol=1e-5)


def rbg_noise(x):
    return x[:, 0] + jax.random.normal(jax.random.key(0, impl="rbg"), x.shape[:1])


@pytest.mark.parametrize(
    ("function", "dims", "message"),
    [
        (lambda x: jax.lax.linalg.cholesky(x.T @ x), BOUNDS, r"potrf.* depends on n\b.*--dim n=8"),
        (lambda x: x.sum() + jnp.arange(64 - x.shape[1]).sum(), BOUNDS, r"size 64 - n, .*--dim n=8"),
        (
            lambda x: jnp.fft.fft(x),
            BOUNDS,
            r"fft needs a length .* depends on n\n.*test_open_sizes.*--dim n=8",
        ),
        (lambda x: jax.debug.print("{}", x[0]), BOUNDS, r"debug_\w+ needs arrays .* depends on n\n"),
        (rbg_noise, BOUNDS, r"rbg key .* depends on b\n.*--dim b=8"),
        (jnp.sin, {"b": (3, 2), "n": 4}, "bounds of b must be two integers"),
        (jnp.sin, {"b": (1, 2)}, r"dimension n is symbolic.*--dim n=1:8"),
    ],
)
def test_a_refusal_names_the_size(function, dims, message):
    with pytest.raises(aotxla.Error, match=re.compile(message, re.DOTALL)):
        compiled(function, "b, n", dims=dims)


def test_an_exported_rbg_key_is_refused_likewise():
    with pytest.raises(aotxla.Error, match=re.compile(r"rng_bit_generator .* on b\b.*--dim b=8", re.DOTALL)):
        aotxla.compile(jax.export.export(jax.jit(rbg_noise))(*examples("b, n")), dims=BOUNDS)


def test_jax_knows_the_bounds_and_the_users_constraints():
    def needs_all(x, y):
        return jnp.pad(x, (0, 9 - x.size)), jax.lax.top_k(x, 3)[0], jnp.pad(y, (0, x.size - y.size))

    x, y, given = random(7), random(2), examples("n", "b", constraints=["b <= n"])
    f = aotxla.compile(needs_all, *given, dims={"n": (3, 9), "b": (1, 9)}, cflags="-O0")
    for got, wanted in zip(f(x, y), needs_all(x, y), strict=True):
        np.testing.assert_array_equal(got, wanted)


def test_a_function_may_close_over_a_size():
    [example] = examples("n")
    f = aotxla.compile(lambda x: x + jnp.ones(example.shape), example, dims={"n": (1, 9)}, cflags="-O0")
    np.testing.assert_array_equal(f(random(4)), random(4) + 1)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (jnp.sin, {"dims": {}}, r"--dim f.b=8 --dim f.n=8 or dims={'f.b': 8, 'f.n': 8}.*{'f.b': \(1, 8\)}"),
        (lambda x: jax.lax.linalg.cholesky(x.T @ x), {}, "--dim f.n=8 or dims={'f.n': 8}"),
        (jnp.sin, {"with_examples": True}, "with_examples=True .* f.n is open.*dims={'f.n': 8}"),
        (jnp.sin, {"self_test": True}, "self-test .* f.n is open"),
    ],
)
def test_a_hint_names_the_size_with_its_entry_point(function, options, message, tmp_path):
    options = {"dims": {"f.b": 2, "f.n": (1, 9)}, **options}
    with pytest.raises(aotxla.Error, match=re.compile(message, re.DOTALL)):
        aotxla.generate({"f": (function, tuple(examples("b, n")))}, output=tmp_path, **options)


def test_a_small_call_computes_little_of_any_array():
    def layer(x):  # the wide rows are tiled by batch, and again by length
        wide = attention(x) @ random(32, 384)
        return jax.nn.standardize(wide @ random(384, 384))

    bounds, call = {"b": (1, 16), "n": (1, 256)}, {"b": 1, "n": 7}
    given = frontends.Examples(tuple(examples("b, n, 32", constraints=())))
    entry = optimise(frontends.load_model(layer, given, None, bounds).module, Options("m", TARGETS["avx2"]))
    nodes = [x for computation in Module("m", entry).computations() for x in computation.nodes]
    heavy = [x.operands[0].shape for x in nodes if x.opcode in ("matmul", "reduce")]
    assert len(heavy) >= 9
    for shape in heavy:
        real = [sizes.evaluate(x, lambda symbol: call.get(symbol.name, 0)) for x in shape.real_dims]
        assert np.prod(np.minimum(real, shape.dims)) <= 7 * 384, shape.real_dims


@pytest.mark.parametrize("dtype", ["float32", "float8_e4m3fn"])
def test_padding_never_outranks_an_element(dtype):
    def extremes(x):
        return jax.lax.top_k(x, 2), jnp.argsort(x), x.argmax(1), x.argmin(1), x.max(1), x.min(1)

    rows = [[1, -np.nan, -np.nan], [np.nan] * 3, [-np.inf] * 3, [np.inf] * 3, [-3, -2, -1], [1, 2, 3]]
    x, [example] = np.float32(rows).astype(dtype), examples("6, n", constraints=["n >= 2"])
    f = aotxla.compile(extremes, example.update(dtype=x.dtype), dims={"n": (2, 9)}, cflags="-O0")
    for got, wanted in zip(*map(jax.tree.leaves, (f(x), jax.jit(extremes)(x))), strict=True):
        np.testing.assert_array_equal(np.float32(got), np.float32(wanted))
