"""The README's first example and those of examples/jit, beside the same text with `jax.jit`."""

import re

import jax
import numpy as np
import pytest
from c_programs import REPOSITORY
from jitted import assert_close

pytestmark = pytest.mark.slow


def names_of(source, jit):
    assert "aotxla.jit" in source
    exec(source.replace("aotxla.jit", jit), names := {"__name__": "example"})
    return names


def example(name, jit):
    return names_of((REPOSITORY / "examples" / "jit" / f"{name}.py").read_text("utf-8"), jit)


def test_the_readme():
    source = re.findall(r"(?s)```python\n(.*?)```", (REPOSITORY / "README.md").read_text("utf-8"))[0]
    printed = re.findall(r"print\((.*)\)", source)[-1]
    assert_close(*(eval(printed, names_of(source, jit)) for jit in ("aotxla.jit", "jax.jit")), 1e-4)


def test_a_diffrax_fit():
    ours = example("diffrax_fit", "aotxla.jit")
    assert_close(ours["main"](), example("diffrax_fit", "jax.jit")["main"](), 1e-3)
    np.testing.assert_allclose(ours["main"](), ours["TRUTH"], atol=0.02)
    with pytest.raises((RuntimeError, ValueError), match="maximum number of solver steps"):
        rates = 1e4 * ours["TRUTH"]
        ours["step"](rates, ours["optimiser"].init(rates))[0].block_until_ready()


def test_a_blackjax_sampler():
    """Rounding soon parts two chains, so only their starts and their means are alike."""
    ours, theirs = (
        example("blackjax_sampler", jit)["sample"](jax.random.key(0), count=2000)
        for jit in ("aotxla.jit", "jax.jit")
    )
    assert_close(ours[:5], theirs[:5], 1e-3)
    assert_close(ours.mean(0), theirs.mean(0), 0.03)


def test_an_optax_loop():
    ours, theirs = (example("optax_training", jit)["main"]() for jit in ("aotxla.jit", "jax.jit"))
    assert ours < 0.005
    assert_close(ours, theirs, 1e-4)
