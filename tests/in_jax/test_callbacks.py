"""Python callbacks and failed checks inside an `aotxla.jit` function."""

import gc

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jitted import agrees, assert_close

import aotxla

slow = pytest.mark.slow

RUN_FAILED = jax.errors.JaxRuntimeError, ValueError  # from a function's first call, and from later ones

X = np.float32([0.5, -1.5, 2])


def test_pure_callbacks_in_a_loop_and_a_batch():
    def host(x, flags):
        return {"sorted": np.sort(x), "count": np.int32(np.sum(flags))}

    def step(x, _):
        shapes = {"sorted": x, "count": jax.ShapeDtypeStruct((), "int32")}
        result = jax.pure_callback(host, shapes, x, flags=x > 0, vmap_method="sequential")
        return -2 * result["sorted"], result["count"]

    agrees(lambda jit: jax.vmap(jit(lambda x: lax.scan(step, x, length=3))), np.stack([X, X + 2]))


def test_ordered_effects_keep_their_place_among_xlas():
    seen = []

    def note(x):
        io_callback(lambda x: seen.append(int(x)), None, x, ordered=True)

    fast = aotxla.jit(lambda x: lax.fori_loop(0, 2, lambda i, _: note(x + i), None))
    jax.jit(lambda x: (note(x), fast(x + 1), note(x + 3), fast(x + 4)))(0)
    fast(6)
    jax.effects_barrier()
    assert seen == list(range(8))


def test_a_gradient_prints_once_as_jax_does(capsys):
    def f(x):
        jax.debug.print("x = {x}, first = {0:.2f}", x[0], x=x)
        return (x**2).sum()

    printed = []
    for jit in (aotxla.jit, jax.jit):
        jax.jit(jax.value_and_grad(jit(f)))(X)
        jax.effects_barrier()
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1] != ""


def test_functions_that_differ_only_in_their_callbacks():
    def adding(n):
        return aotxla.jit(lambda x: jax.pure_callback(lambda x: x + n, x, x))

    one, two = adding(1), adding(2)
    assert (one(1.0), two(1.0)) == (2, 3)
    gc.collect()
    assert (one(2.0), two(2.0)) == (3, 4)


def test_an_exception_in_a_callback_is_raised():
    def host(x):
        if x < 0:
            raise ValueError("no négative roots")
        return np.sqrt(x)

    fast = aotxla.jit(lambda x: jax.pure_callback(host, x, x))
    with pytest.raises(RUN_FAILED, match="ValueError: no négative roots"):
        fast(-4.0).block_until_ready()
    assert fast(4.0) == 2
    with pytest.raises(RUN_FAILED, match="Incorrect output shape"):
        aotxla.jit(lambda x: jax.pure_callback(lambda x: X, x, x))(1.0).block_until_ready()


def test_a_failed_check_raises_with_its_own_message():
    fast = aotxla.jit(lambda x: jnp.log(eqx.error_if(x, x <= 0, "x must be positive")))
    assert fast(1.0) == 0
    with pytest.raises(RUN_FAILED, match="x must be positive"):
        fast(-1.0).block_until_ready()
    with pytest.raises(eqx.EquinoxRuntimeError, match="x must be positive"):
        eqx.filter_jit(fast)(jnp.asarray(-1.0))


@slow
def test_a_callback_may_call_another_function():
    inner = aotxla.jit(lambda x: jax.pure_callback(np.negative, x, x) * 3)

    def f(x):
        return jax.pure_callback(np.exp, x, jax.pure_callback(inner, x, x))

    assert_close(aotxla.jit(f)(X), jnp.exp(-3 * X))


@slow
def test_a_buffer_callback():
    def reverse(context, out, x):
        np.asarray(out)[...] = np.asarray(x)[::-1]

    agrees(lambda jit: jit(lambda x: buffer_callback(reverse, jax.ShapeDtypeStruct((3,), "f4"))(x) * 2), X)


@slow
def test_a_callback_that_is_bound_to_c(tmp_path):
    def sensor(channel):
        raise AssertionError

    def f(channel):
        return jax.pure_callback(np.negative, channel, jax.pure_callback(sensor, channel, channel))

    for factor in (3, 4):
        (source := tmp_path / "sensor.c").write_text(
            f"int read_sensor(const int *in, int *out) {{ *out = {factor} * *in; return !*out; }}"
        )
        fast = aotxla.jit(f, custom_calls={sensor: "read_sensor"}, link=source)
        assert fast(2) == -2 * factor
    with pytest.raises(RUN_FAILED, match="custom call"):
        fast(0).block_until_ready()
