"""JAX functions as sources."""

import functools
import pickle
import re
import tracemalloc
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import aotxla
from aotxla import cli, frontends
from aotxla.frontends.donation import pair_donations

X = np.arange(4, dtype=np.float32)


class State(NamedTuple):
    position: jax.Array
    count: jax.Array


@jax.tree_util.register_dataclass
@dataclass
class Gains:
    scale: jax.Array
    mode: str = field(metadata={"static": True})


def assert_same(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        assert (type(a), a.dtype, a.shape) == (np.ndarray, b.dtype, b.shape)
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


def model_of(source, *args):
    return frontends.load_model(source, frontends.Examples(args), None, None)


def step(state, gains, unused, activation, *, key, extra):
    position = activation(state.position * gains.scale) + jax.random.uniform(key, (4,)) + extra["bias"][0]
    return State(position, state.count + 1), {"gains": gains, "none": None, "list": [extra["dt"]]}


def test_pytrees_keys_and_static_leaves(tmp_path):
    args = State(X, 1), Gains(jnp.float32(0.5), "fast"), X, jnp.tanh
    kwargs = {"key": jax.random.key(3), "extra": {"dt": 0.25, "bias": [X]}}
    f = aotxla.compile(step, *args, **kwargs)
    expected = jax.jit(step, static_argnums=3)(*args, **kwargs)
    assert_same(f(*args, **kwargs), expected)
    assert_same(f(*args[:3], activation=jnp.tanh, **kwargs), expected)
    assert len(f.call_flat(X, 1, 0.5, X, X, 0.25, jax.random.key_data(kwargs["key"]))) == 4

    with pytest.raises(aotxla.Error, match="argument activation is static"):
        f(*args[:3], jnp.sin, **kwargs)
    with pytest.raises(aotxla.Error, match="argument gains differs"):
        f(args[0], Gains(0.5, "slow"), *args[2:], **kwargs)
    with pytest.raises(aotxla.Error, match=r"argument extra must have the keys \['bias', 'dt'\]"):
        f(*args, key=kwargs["key"], extra={"dt": 0.25, "bais": [X]})
    with pytest.raises(aotxla.Error, match=r"argument state.position must be float32\[4\]"):
        f(State(X[:2], 1), *args[1:], **kwargs)

    (tmp_path / "step.so").write_bytes(f.__getstate__()["library"])
    loaded = aotxla.load(tmp_path / "step.so")
    plain = tuple(expected[0]), expected[1] | {"gains": {"scale": expected[1]["gains"].scale}}
    assert_same(loaded(*args, **kwargs), plain)
    assert_same(loaded((X, 1), {"scale": 0.5}, *args[2:], **kwargs), plain)


def test_static_and_donated_arguments_of_a_jitted_function():
    @functools.partial(jax.jit, static_argnames="times", donate_argnums=0)
    def control(state, times):
        return {"command": -state["x"], "state": {"x": jnp.flip(state["x"]) * len(range(times))}}

    f = pickle.loads(pickle.dumps(aotxla.compile(control, {"x": X}, 3)))
    state, command = {"x": X.copy()}, np.empty_like(X)
    f(state, times=3, out={"command": command, "state": state})
    np.testing.assert_array_equal([command, state["x"]], [-X, 3 * X[::-1]])
    with pytest.raises(aotxla.Error, match="compiled as 3, but is now 4"):
        f(state, 4)


def test_a_lowered_function_keeps_the_arguments_that_jit_drops():
    table = jnp.arange(2000.0)
    lowered = jax.jit(lambda unused, index, *, by: table[index] * by).lower(X, 1, by=2.0)
    f = aotxla.compile(lowered)
    assert f(X, index=7, by=3) == 21
    assert repr(f).endswith("(unused, index, by)>")


def test_closed_over_arrays_are_constants_that_share_the_users_memory():
    weights = np.random.default_rng(0).normal(size=(4, 300)).astype(np.float32)
    keys = jax.random.split(jax.random.key(0), 200)

    def f(x):
        return x @ weights + jax.random.key_data(keys)[199, 0] % 7

    nodes = [node for c in model_of(f, X).module.computations() for node in c.nodes]
    assert any(node.opcode == "constant" and np.shares_memory(node.literal.array, weights) for node in nodes)
    assert_same(aotxla.compile(f, X)(X), f(X))


def test_narrowed_examples_warn_and_can_be_passed():
    wide = X.astype(np.float64), np.arange(4)
    with pytest.warns(UserWarning, match="narrows the float64 example x") as caught:
        f = aotxla.compile(lambda x, n: x * n, *wide)
    assert caught[0].filename == __file__
    np.testing.assert_array_equal(f(*wide), X * X, strict=True)
    with pytest.raises(aotxla.Error, match="int32 cannot hold"):
        f(X, np.arange(4) << 32)
    with jax.enable_x64():
        assert aotxla.compile(lambda x: x + 1e-12, wide[0])(wide[0])[1] == 1 + 1e-12


def test_constants_leave_the_signature():
    def affine(params, x, shift):
        return params["w"] * x + params["b"] + shift

    examples = {"w": X, "b": X}, X, 0.0
    np.testing.assert_array_equal(
        aotxla.compile(affine, *examples, constants={0: examples[0], "shift": 1})(X), X * X + X + 1
    )
    partly = aotxla.compile(affine, *examples, constants={"params['w']": X})
    np.testing.assert_array_equal(partly({"b": -X}, X, 0), X * X - X)


def test_debug_print(capsys):
    def chatty(x):
        def body(i, x):
            jax.debug.print("{name} {{{i}}}: {x[0]:.1f} {}", x, i=i, name="step", x=[x[1]], ordered=True)
            return x + 1

        return jax.lax.fori_loop(0, 2, body, x)

    np.testing.assert_array_equal(aotxla.compile(chatty, X)(X), X + 2)
    assert capsys.readouterr().out == "step {0}: 1.0 [0. 1. 2. 3.]\nstep {1}: 2.0 [1. 2. 3. 4.]\n"


def test_callbacks_bind_to_c_functions(tmp_path):
    def lookup(x):
        raise AssertionError("Python does not run")

    def f(x):
        return jax.pure_callback(lookup, x, x) + jax.pure_callback(np.cbrt, x, x)

    (tmp_path / "calls.c").write_text(
        "int twice(const float *x, float *y) {"
        "  for (int i = 0; i < 4; i++) y[i] = 2 * x[i];"
        "  return x[0] < 0;"
        "}"
    )
    compiled = aotxla.compile(
        f, X, custom_calls={lookup: "twice", "cbrt": "twice"}, link=tmp_path / "calls.c"
    )
    np.testing.assert_array_equal(compiled(X), 4 * X)
    with pytest.raises(aotxla.Error, match="custom call"):
        compiled(X - 1)
    with pytest.raises(aotxla.Error, match=rf"(?s)lookup.*test_jax.py:{f.__code__.co_firstlineno + 1}"):
        aotxla.compile(f, X)
    with pytest.raises(aotxla.Error, match=r"(?s)undefined symbol: absent.*link="):
        aotxla.compile(f, X, custom_calls={lookup: "absent", "cbrt": "absent"})


def test_refusals():
    traced, ref = jax.jit(jnp.sin).trace(X), jax.new_ref(X)
    for source, args, message in [
        (traced.lower(lowering_platforms=("tpu",)), (), "lowered for tpu"),
        (traced.lower(), (X,), "fixes its own arguments"),
        (lambda x: x if x > 0 else -x, (1.0,), "JAX cannot trace"),
        (lambda x: SimpleNamespace(x=x), (X,), "result is a SimpleNamespace"),
        (lambda box: box.x, (SimpleNamespace(x=X),), "argument box is static, so it must be hashable"),
        (lambda: ref.__setitem__(..., X), (), "mutable array"),
        (lambda ref: ref.__setitem__(..., X), (ref,), "mutable array"),
        (42, (), "cannot compile a int"),
    ]:
        with pytest.raises(aotxla.Error, match=message):
            aotxla.compile(source, *args)


def test_a_mistake_in_tracing_is_at_the_users_line_and_argument():
    def control(x, gains):
        return x if gains["limit"] > 0 else -x

    with pytest.raises(aotxla.Error) as refusal:
        aotxla.compile(control, X, {"bias": 0.0, "limit": 1.0})
    message = str(refusal.value)
    assert message.startswith(f"{__file__}:{control.__code__.co_firstlineno + 1}: error: JAX cannot trace")
    assert "the argument gains.limit" in message and "tracing.py" not in message


def test_an_export_keeps_constants_names_and_messages(tmp_path, capsys):
    (tmp_path / "neighbour.py").write_text("import numpy\nTABLE = numpy.arange(600, dtype='float32') / 7")
    (tmp_path / "script.py").write_text(
        "import jax, neighbour\n"
        "def look(place):\n"
        "    jax.debug.print('at \"{}\" é', place['i'])\n"
        "    return {'entry': jax.numpy.asarray(neighbour.TABLE)[place['i']]}\n"
        "model = look, ({'i': 0},)\n",
        encoding="utf-8",
    )
    exported = tmp_path / "model.hlo"
    assert cli.main(["export", f"{tmp_path}/script.py:model", "-o", str(exported)]) == 0
    text = exported.read_text("utf-8")
    assert str(tmp_path) not in text
    exported.write_text(text, "utf-8-sig", newline="\r\n")
    assert aotxla.compile(exported)(place={"i": 599}) == {"entry": np.float32(599) / 7}
    assert capsys.readouterr().out == 'at "599" é\n'
    with pytest.raises(aotxla.Error, match="export format 9"):
        aotxla.compile(text.replace("export 1", "export 9"))
    with pytest.raises(aotxla.Error, match="does not define other"):
        aotxla.compile(f"{tmp_path}/script.py:other")


@pytest.mark.parametrize("page", ["python.md", "inputs.md"])
def test_the_manual_runs(page, tmp_path, monkeypatch):
    blocks = re.findall(
        r"(?s)```python\n(.*?)```", (Path(__file__).parents[2] / "docs" / page).read_text("utf-8")
    )
    assert blocks
    monkeypatch.chdir(tmp_path)
    for block in blocks:
        exec(block, {})


def test_pairing_donations_takes_memory_in_proportion():
    def peak(count):
        parameters = "".join(f"p{n} = f32[3] parameter({n})\n" for n in range(count))
        text = f"e {{ {parameters} r = tuple({', '.join(f'p{n}' for n in range(count))}) }}"
        model = frontends.load_model(text, frontends.Examples(), None, None)
        tracemalloc.start()
        aliases = pair_donations(model, range(count)).module.aliases
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert aliases == tuple((n, n) for n in range(count))
        return most

    assert peak(1000) < 15 * peak(100)
