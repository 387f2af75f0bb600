"""Custom calls: those that the user binds, and those that JAX emits."""

import re

import jax
import jax.experimental.buffer_callback
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from jax.experimental.sparse.linalg import spsolve
from jaxlib import xla_client
from numpy.testing import assert_allclose, assert_array_equal

import aotxla
from aotxla import frontends
from aotxla.hlo.parser import parse
from aotxla.passes.prepare.refusals import refuse_uncompilable

X = np.arange(1, 5, dtype=np.float32)
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def bound(source, *examples, code, folder, target="target"):
    (folder / "mine.c").write_text(code)
    return aotxla.compile(source, *examples, custom_calls={target: "mine"}, link=folder / "mine.c")


def test_an_aliased_result_is_its_operand_updated(tmp_path):
    call = jax.ffi.ffi_call("target", (X, X), input_output_aliases={0: 1})
    code = """int mine(const float *a, const float *b, float *y, float *z) {
      for (int i = 0; i < 4; i++) y[i] = 10 * b[i];
      z[0] += 8;
      return a != z || b[0] == z[0];
    }"""
    f = bound(lambda x: (*call(x, x), x + 1), X, code=code, folder=tmp_path)
    assert_array_equal(f(X), [10 * X, [9, 2, 3, 4], X + 1])


def test_layouts_are_kept_and_survive_an_export(tmp_path):
    call = jax.ffi.ffi_call("target", CUBE, input_layouts=[(1, 2, 0)], output_layouts=(2, 0, 1))
    model = frontends.load_model(lambda x: call(x), frontends.Examples((CUBE,)), None, None)
    code = "int mine(const float *a, float *b) { for (int i = 0; i < 24; i++) b[i] = a[i]; return 0; }"
    f = bound(frontends.export_text(model.program()), code=code, folder=tmp_path)
    assert_array_equal(f(CUBE), CUBE.transpose(1, 2, 0).reshape(4, 2, 3).transpose(1, 2, 0))


def test_a_call_without_constraints_is_row_major(tmp_path):
    text = 'e { y = f32[2,2]{0,1} custom-call(f32[2,2]{0,1} parameter(0)), custom_call_target="target" }'
    code = "int mine(const float *a, float *b) { for (int i = 0; i < 4; i++) b[i] = a[1] * i; return 0; }"
    assert bound(text, code=code, folder=tmp_path)(X.reshape(2, 2)).tolist() == [[0, 2], [4, 6]]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("backend_config={by = 3 : i32}", "%z and %y call mine with different attributes"),
        ("operand_layout_constraints={f32[2,2]{0,1}}", "different layouts"),
        ("output_to_operand_aliasing={{}: (0, {})}", "different aliases"),
        ("operand_layout_constraints={f32[4]{0}}", "constraints of %z do not fit"),
        ("output_to_operand_aliasing={{}: (1, {})}", "aliasing of %z does not fit"),
        ("output_to_operand_aliasing={{}: (0, {}), {}: (0, {})}", "names an array twice"),
    ],
)
def test_what_a_c_function_cannot_know_is_refused(second, message):
    text = f"""ENTRY e {{
      y = f32[2,2] custom-call(f32[2,2] parameter(0)), custom_call_target="target", backend_config={{}}
      z = f32[2,2] custom-call(y), custom_call_target="target", {second}
    }}"""
    with pytest.raises(aotxla.Error, match=message):
        aotxla.compile(text, custom_calls={"target": "mine"})


def test_calls_that_compute_nothing():
    f = aotxla.compile("""ENTRY e {
      fresh = b(f32[4]) custom-call(), custom_call_target="CreateBuffer"
      blank = f32[4] custom-call(fresh), custom_call_target="Unpin", output_to_operand_aliasing={{}: (0, {})}
      pinned = b(f32[4]) custom-call(f32[4] parameter(0)), custom_call_target="Pin"
      x = f32[4] custom-call(pinned), custom_call_target="Unpin"
      sunk = () custom-call(x), custom_call_target="dce_sink", custom_call_has_side_effect=true
      y = add(x, blank)
    }""")
    assert_array_equal(f(X), X)


def test_each_target_of_jaxlib_is_compiled_or_refused_on_purpose():
    """So that a new one in a new JAX is noticed."""
    jax.jit(jnp.linalg.inv).lower(np.eye(2))  # some are registered when they are first needed
    targets, refused = xla_client.custom_call_targets("cpu"), {}
    assert "lapack_sgetrf_ffi" in targets
    for target in targets:
        try:
            call = f'y = f32[] custom-call(f32[] parameter(0)), custom_call_target="{target}"'
            refuse_uncompilable(parse(f"e {{ {call} }}"), {})
        except aotxla.Error as error:
            refused[target] = str(error)
    on_purpose = re.compile("is a Python callback|calls an aotxla.jit function")
    assert [target for target, message in refused.items() if not on_purpose.search(message)] == []


def test_a_buffer_callback_is_bound_by_its_name(tmp_path):
    def fill(context, out, x): ...

    call = jax.experimental.buffer_callback.buffer_callback(fill, X, input_output_aliases={0: 0})
    code = "int mine(const float *a, float *b) { b[1] = a[3]; return 0; }"
    assert bound(call, X, code=code, folder=tmp_path, target=fill)(X).tolist() == [1, 4, 3, 4]


def test_callbacks_that_need_python_are_named():
    with pytest.raises(aotxla.Error, match=r"jax\.debug\.breakpoint needs Python"):
        aotxla.compile(lambda x: (jax.debug.breakpoint(num_frames=1), x), X)
    text = jax.jit(lambda x: jax.pure_callback(np.sin, x, x)).lower(X).as_text("hlo")
    with pytest.raises(aotxla.Error, match=r"(?s)is a Python callback.*aotxla export"):
        aotxla.compile(text)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_spsolve(dtype):
    n, stored, rng = 12, 60, np.random.default_rng(0)
    b = rng.normal(size=n).astype(dtype)
    index = np.zeros(stored, np.int32)
    f = aotxla.compile(spsolve, index.astype(dtype), index, index[: n + 1], b)

    def solve(dense):
        a = scipy.sparse.csr_array(dense.astype(dtype))
        return f(np.resize(a.data, stored), np.resize(a.indices, stored), a.indptr, b)

    for offsets in [(0,), (-1, 1), (-2, 0, 1), (-1, 0, 3), (0, 2), (-3, 0), (-11, 1), (-9, -1, 0, 1, 10)]:
        dense = sum(np.diag(rng.uniform(1, 2, n - abs(k)), k) for k in offsets) * (
            1 + 2j * (dtype != np.float32)
        )
        dense = dense.real if dtype == np.float32 else dense
        expected = np.linalg.solve(dense, b)
        assert_allclose(solve(dense), expected, atol=1e-4 * np.abs(expected).max())
    assert np.isnan(solve(np.eye(n, k=1))).all()


def test_spsolve_has_a_gradient_and_a_limit():
    indices, starts = np.int16([0, 0, 1, 1]), np.int16([0, 3, 4])  # one entry is given in two parts
    gradient = jax.grad(lambda values, b: jnp.sum(spsolve(values, indices, starts, b) ** 2), (0, 1))
    dense = jax.grad(
        lambda v, b: jnp.sum(jnp.linalg.solve(jnp.array([[v[0] + v[1], v[2]], [0, v[3]]]), b) ** 2), (0, 1)
    )
    for ours, theirs in zip(aotxla.compile(gradient, X, X[2:])(X, X[2:]), jax.jit(dense)(X, X[2:])):
        assert_allclose(ours, theirs, atol=1e-6)
    n = 20_000
    with pytest.raises(aotxla.Error, match=r"(?s)spsolve takes 16,384.*cg or gmres"):
        aotxla.compile(spsolve, X, indices, np.zeros(n + 1, np.int32), np.zeros(n, np.float32))
