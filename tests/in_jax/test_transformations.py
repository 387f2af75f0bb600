"""Each of JAX's transformations, of an `aotxla.jit` function and of the same function under `jax.jit`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import checkify
from jitted import agrees, assert_close, calls, left_to_xla

import aotxla

slow = pytest.mark.slow

W = np.float32([0.3, -0.7, 1.1])
XS = np.linspace(-1, 1, 15, dtype=np.float32).reshape(5, 3)


def final(w, xs):
    return lax.scan(lambda state, x: (jnp.sin(state[::-1] * w + x), None), jnp.ones(3), xs)[0]


def loss(w, xs):
    return final(w, xs).sum()


def batched(f):
    return lambda w, xs: jax.vmap(f, (1, None))(jnp.stack([w, 2 * w], 1), xs)


def linearized(f):
    return lambda w, xs: jax.linearize(lambda w: f(w, xs), w)[1](xs[0])


def pulled_back_twice(f):
    def use(w, xs):
        value, pull = jax.vjp(f, w, xs)
        return value, pull(xs[0]), pull(xs[1])

    return use


def in_scan(f):
    return lambda w, xs: lax.scan(lambda w, x: (f(w + x, xs), w), w, xs)


def summed(f):
    return lambda w, xs: sum(leaf.sum() for leaf in jax.tree.leaves(f(w, xs)))


def case(name, transform, function, count, marks=()):
    return pytest.param(transform, function, count, id=name, marks=marks)


@pytest.mark.parametrize(
    ("transform", "function", "count"),
    [
        case("jit", jax.jit, final, 1),
        case("grad", jax.grad, loss, 1),
        case("value_and_grad", lambda f: jax.value_and_grad(f, (0, 1)), loss, 1),
        case("jvp", lambda f: lambda w, xs: jax.jvp(f, (w, xs), (xs[0], xs)), final, 1),
        case("hessian", jax.hessian, loss, 1),
        case("vmap", batched, final, 1),
        case("vmap_of_grad", lambda f: batched(jax.grad(f)), loss, 1),
        case("scan", in_scan, final, 1),
        case("grad_of_later_work", lambda f: jax.grad(lambda w, xs: (f(w, xs) ** 2).sum()), final, 2),
        case("grad_of_vmap", lambda f: jax.value_and_grad(summed(batched(f))), final, 1, slow),
        case("grad_of_scan", lambda f: jax.grad(summed(in_scan(f))), final, None, slow),
        case("grad_of_a_chain", lambda f: jax.grad(summed(lambda w, xs: f(f(w, xs), xs))), final, 3, slow),
        case("grad_of_grad", lambda f: jax.grad(summed(jax.grad(f))), loss, None, slow),
        case("jacfwd", jax.jacfwd, final, 1, slow),
        case("jacrev", jax.jacrev, final, 1, slow),
        case("linearize", linearized, final, 2, slow),
        case("vjp", pulled_back_twice, final, 2, slow),
        case("checkpoint", lambda f: jax.grad(jax.checkpoint(f)), loss, None, slow),
        case("cond", lambda f: lambda w, xs: lax.cond(w[0] > 0, f, lambda w, _: w, w, xs), final, 1),
    ],
)
def test_the_transformed_function_is_what_is_compiled(transform, function, count):
    text = agrees(lambda jit: transform(jit(function)), W, XS)
    assert "sine" not in text
    assert count in (None, calls(text))


def test_a_gradient_leaves_nothing_to_xla():
    assert not left_to_xla(jax.jit(jax.value_and_grad(aotxla.jit(loss), (0, 1))).lower(W, XS).as_text())


@pytest.mark.parametrize("transform", [lambda f: f, jax.grad, batched], ids=["alone", "grad", "vmap"])
def test_without_an_outer_jit(transform, monkeypatch):
    from aotxla.in_jax import builds

    built, program = [], builds.program
    monkeypatch.setattr(builds, "program", lambda *args: built.append(args) or program(*args))
    ours = transform(aotxla.jit(loss))
    assert_close(ours(W, XS), transform(loss)(W, XS))
    assert built
    built.clear()
    assert_close(ours(W + 1, XS), transform(loss)(W + 1, XS))
    assert not built


def test_closures_over_tracers():
    def use(jit):
        def outer(w, xs):
            return jit(lambda x: jnp.sin(x * w + XS[0]).sum())(xs[1])

        return batched(jax.grad(outer, (0, 1)))

    assert "sine" not in agrees(use, W, XS)


def test_custom_derivatives_are_obeyed():
    @jax.custom_vjp
    def clip_gradient(x):
        return x

    clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -0.5, 0.5),))
    straight_through = jax.custom_jvp(lambda x: jnp.round(x))
    straight_through.defjvp(lambda x, t: (jnp.round(*x), *t))

    def f(w):
        return (clip_gradient(w) ** 2 * straight_through(3 * w)).sum()

    agrees(lambda jit: jax.value_and_grad(jit(f)), W)


@slow
def test_as_the_rules_of_a_custom_vjp():
    def use(jit):
        f = jax.custom_vjp(jit(jnp.sinh))
        f.defvjp(jit(lambda x: (jnp.sinh(x), x)), jit(lambda x, g: (3 * x * g,)))
        return jax.value_and_grad(lambda w: f(w).sum())

    agrees(use, W)


def test_nested_functions_are_one_call():
    text = agrees(lambda jit: jax.grad(jit(lambda w, xs: jit(final)(w, xs).sum())), W, XS)
    assert calls(text) == 1


@slow
def test_auxiliary_results_and_integer_arguments():
    def f(w, n):
        return jax.checkpoint(lambda w: jnp.sin(w[n]) * w.sum())(w), (w.argmax(), w > 0)

    agrees(lambda jit: jax.value_and_grad(jit(f), has_aux=True), W, 1)


@slow
def test_a_named_batch_axis():
    agrees(lambda jit: jax.vmap(jit(lambda x: x / lax.psum(jnp.exp(x), "rows")), axis_name="rows"), XS)


def test_checkify():
    def f(x):
        checkify.check(x.min() > 0, "{x} is not positive", x=x.min())
        return jnp.log(x)

    checked = jax.jit(checkify.checkify(aotxla.jit(f)))
    assert calls(checked.lower(W).as_text()) == 1
    error, value = checked(abs(W))
    assert error.get() is None
    assert_close(value, jnp.log(abs(W)))
    with pytest.raises(ValueError, match=r"-2\.0 is not positive"):
        checked(np.float32([1, -2, 3]))[0].throw()


@slow
def test_mutable_arrays():
    total = jax.new_ref(jnp.zeros(3))

    @aotxla.jit
    def add(x):
        total[...] += x
        return total[...].sum()

    assert [float(add(jnp.ones(3))) for _ in range(2)] == [3, 6]
    assert calls(add.lower(W).as_text()) == 1


def test_empty_arrays():
    y, nothing = aotxla.jit(lambda x: (jnp.sin(x), jnp.zeros(0)))(np.ones((0, 3), np.float32))
    assert (y.shape, nothing.shape) == ((0, 3), (0,))
