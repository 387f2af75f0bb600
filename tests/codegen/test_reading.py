"""The C has the user's names, one function for equal kernels, and no name for a value that needs none."""

import re

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import aotxla
from aotxla.codegen.expressions import written_at_use
from aotxla.hlo.types import F32, PRED
from aotxla.loops import ir
from aotxla.loops.scalars import Scalars
from aotxla.targets.processors import PLAIN

rng = np.random.default_rng(0)


def kernels_text(folder):
    return "".join(path.read_text() for path in sorted(folder.glob("model_kernels_*.c")))


def parameters(text):
    """The names of each kernel's, in order."""
    signatures = re.findall(r"void model_\w+\(([^)]*)\)\s*\{", text)
    return [[parameter.split()[-1] for parameter in signature.split(",")] for signature in signatures]


def test_kernels_have_the_users_names_with_results_first(tmp_path):
    def layer(params, x):
        return {"hidden": jnp.tanh(x * params["gain"] + params["bias"][::-1])}

    gain, bias, x = rng.standard_normal((3, 500), np.float32)
    params = {"gain": gain, "bias": bias}
    f = aotxla.compile(layer, params, x, constants={"params.bias": bias}, name="model", dump=tmp_path)
    np.testing.assert_allclose(f({"gain": gain}, x)["hidden"], layer(params, x)["hidden"], atol=1e-6)
    [[first, *others]] = parameters(kernels_text(tmp_path))
    assert (first, sorted(others)) == ("hidden", ["params_bias", "params_gain", "x"])


def test_equal_kernels_are_one_function_named_by_what_their_arguments_share(tmp_path):
    def totals(layers):
        return [jnp.cumsum(w, 0) for w in layers]

    layers = [np.full((rows, 32), number, np.float32) for number, rows in enumerate([20, 20, 30], 1)]
    results = aotxla.compile(totals, layers, name="model", dump=tmp_path)(layers)
    assert [result[-1, 0] for result in results] == [20, 40, 90]
    assert sorted(parameters(kernels_text(tmp_path))) == [["result", "layers"], ["result_2", "layers_2"]]


def test_closed_over_arrays_variables_and_carries_have_the_users_names(tmp_path):
    mixing, layers = rng.standard_normal((40, 40)) / 8, {"bias": rng.standard_normal(40, np.float32)}

    def settle(state):
        def step(_, state):
            hidden = jnp.tanh(state @ mixing + layers["bias"])
            state = hidden[::-1] - state[:, ::-1]
            return state

        return lax.fori_loop(0, 20, step, state).sum(0)

    aotxla.generate(settle, np.ones((50, 40), np.float32), name="model", output=tmp_path)
    text = kernels_text(tmp_path)
    arrays = {
        re.sub(r"_\d+$", "", name) for name in re.findall(r"(?:f32 \*const|static const f32) (\w+)", text)
    }
    assert {"mixing", "layers_bias", "state_carry"} <= arrays
    assert not arrays & {"buffer", "constant", "while", "workspace"}
    assert re.search(r"void model_matmul_hidden\w*_50x40\(", text)


def test_indices_do_not_have_the_name_of_the_floats_that_they_pick(tmp_path):
    def relax(x, bonds):
        def step(_, x):
            stretch = x[bonds[:, 0]] - x[bonds[:, 1]]
            return jnp.cumsum(stretch)

        return lax.fori_loop(0, 20, step, x)

    aotxla.generate(relax, np.ones(500, "f4"), np.zeros((500, 2), "i4"), name="model", output=tmp_path)
    names = re.findall(r"s32 \*const (\w+) = aotxla_temporary", kernels_text(tmp_path))
    assert names and all(re.fullmatch(r"stretch_indices(_\d)?", name) for name in names)


AWKWARD = [
    *("f32", "sqrtf", "memcpy", "i", "lane", "start", "bounds", "counters", "scratch", "values", "closure"),
    *("add_1", "xla_exp_f32", "XLA_LOAD", "aotxla_result", "model_loop_add_40000", "NAN", "é"),
]


@pytest.mark.parametrize("size", [3, 40_000], ids=["scalar code", "forked kernel"])
def test_no_name_of_the_users_hides_another(size):
    def total(**arrays):
        return sum(jnp.sqrt(x) * jnp.exp(x) for x in arrays.values())

    arrays = {name: rng.random(size, np.float32) for name in AWKWARD}
    f = aotxla.compile(total, kwargs=arrays, name="model", cflags="-O0 -Wall -Wshadow -Werror")
    np.testing.assert_allclose(f(**arrays), total(**arrays), rtol=1e-5)


def test_a_load_is_written_at_its_use_unless_a_store_comes_between():
    b = Scalars(PLAIN)
    x, y = (ir.Buffer(F32, 4, storage, "") for storage in ("argument", "result"))
    once, twice, overtaken = b.load(x, 0), b.load(x, 1), b.load(x, 2)
    chosen, flag = b.load(x, 3), b.load(ir.Buffer(PRED, 1, "argument", ""))
    total = b.op("add", once, twice)
    choice = b.select(flag, chosen, b.op("subtract", total, twice))
    b.store(y, 0, choice)  # y may be x, if that is donated
    b.store(y, 1, overtaken)
    assert written_at_use(b.root, {}) == {once, choice}


def test_a_variable_stands_for_its_value_until_it_is_assigned():
    b = Scalars(PLAIN)
    y, variable = ir.Buffer(F32, 4, "result", ""), b.local(F32, 1, "")
    steady = b.load(variable)
    for i in b.loop(0, 4):
        b.store(y, i, steady)
    changing = b.load(variable)
    for i in b.loop(0, 4):
        b.store(y, i, changing)
        b.store(variable, 0, b.constant(1, F32))
    assert written_at_use(b.root, {}) == {steady}
