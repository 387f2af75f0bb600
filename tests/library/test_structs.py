"""NAME_call, its structs and the example arguments, from C99 and from C++."""

import re
import shutil
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_programs import REPOSITORY, STRICT, run, scale_module

import aotxla

LANGUAGES = {"C99": ["cc", *STRICT], "C++": ["c++", "-x", "c++", "-std=c++11", *STRICT[1:]]}
MAIN = """#include "check.h"
#include "model.h"
#include <math.h>
static unsigned char memory[MODEL_WORKSPACE_BYTES(1) + 64];
int main(void) {{
  void *workspace = memory + (64 - (uintptr_t)memory % 64);
  {}
  return 0;
}}
"""


class Gains(NamedTuple):
    q: np.ndarray
    Q: np.ndarray


def check(folder, body, languages=LANGUAGES):
    run("cc", *STRICT, "-I.", "-c", *folder.glob("model_*.c"), cwd=folder)
    (folder / "main.c").write_text(MAIN.format(body))
    for compiler, *flags in map(LANGUAGES.get, languages):
        if not shutil.which(compiler):
            pytest.skip(f"{compiler} is not installed")
        link = ["-x", "none", *folder.glob("model_*.o"), "-lm", "-pthread", "-o", "main"]
        run(compiler, *flags, "-I", REPOSITORY / "tests/c", "main.c", *link, cwd=folder)
        run(folder / "main")


def generate(folder, *source, **options):
    return aotxla.generate(*source, output=folder, name="model", target="plain", **options).read_text()


def test_state_goes_round_from_the_examples(tmp_path):
    def control(state, gains, target):
        joints = state["joints"] + gains.q * (target - state["joints"])
        ticks = [state["ticks"][0] + 1, state["ticks"][1]]
        return {"state": {"joints": joints, "ticks": ticks}, "effort": gains.Q @ joints}

    state = {"joints": np.arange(10, dtype="f4").reshape(2, 5), "ticks": [np.int32(7), np.ones(2, bool)]}
    gains = Gains(np.float32(0.5), np.array([1, -1], "f4"))
    header = generate(tmp_path, control, state, gains, 8.0, with_examples=True)
    assert "  float joints[2][5];\n" in header and "  float target;\n" in header
    body = """
        model_arguments in = model_example_arguments;
        model_results out;
        CHECK(in.gains.q == 0.5f && in.gains.Q[1] == -1 && in.state.joints[1][4] == 9);
        for (int i = 0; i < 2; i++) {
          CHECK(model_call(NULL, workspace, &in, &out) == AOTXLA_OK);
          in.state = out.state;
        }
        CHECK(in.state.joints[0][0] == 6 && in.state.ticks._0 == 9 && in.state.ticks._1[1] == 1);
        CHECK(out.effort[3] == -1.25f);
        CHECK(model_call(NULL, workspace, NULL, &out) == AOTXLA_INVALID_CALL);
        CHECK(model_call(NULL, workspace, &in, NULL) == AOTXLA_INVALID_CALL);"""
    check(tmp_path, body)


def test_awkward_names_types_and_values(tmp_path):
    tree = {
        "class": np.array([np.inf, np.nan], "f4"),
        "a b": np.int8(-128),
        "a_b": np.complex64(1 + 2j),
        "errno": np.full((1, 2), 3j, "c8"),
        "*/ é": jnp.bfloat16(1),
        "model_arguments_tree_inner": np.uint32(5),
        "inner": (None, jax.random.key(9), {"empty": np.zeros((0, 3), "f4")}),
        "label": "static",
    }
    header = generate(tmp_path, lambda tree: tree, tree, with_examples=True)
    assert not re.search(r" (empty\[|label;)", header)
    assert "int8_t a_b; /* 'a b' */" in header and "const int8_t *tree_a_b," in header
    assert " value; /* '* / é' */" in header and " inner;\n" in header and " _1[2];\n" in header
    body = """
        model_arguments in = model_example_arguments;
        model_results out;
        CHECK(model_call(NULL, workspace, &in, &out) == AOTXLA_OK);
        in.tree = out;
        CHECK(out.class_[0] == INFINITY && out.class_[1] != out.class_[1] && out.errno_[0][1][1] == 3);
        CHECK(out.a_b_2[1] == 2 && out.a_b == -128 && out.value == 0x3f80 && out.inner._1[1] == 9);"""
    check(tmp_path, body)


def test_entry_points_share_types(tmp_path):
    state = {"x": np.ones(2, "f4")}
    entries = {"init": (lambda: state, ()), "step": (lambda state: state["x"].sum(), (state,))}
    generate(tmp_path, entries, with_examples=True)
    body = """
        model_step_arguments in;
        model_step_results out;
        CHECK(model_init_call(NULL, workspace, NULL, &in.state) == AOTXLA_OK);
        CHECK(model_step_call(NULL, workspace, &in, &out) == AOTXLA_OK && out.value == 2);"""
    check(tmp_path, body)


def test_hlo_takes_its_examples_from_a_file(tmp_path):
    with pytest.raises(aotxla.Error, match="no example values"):
        generate(tmp_path, scale_module(2), with_examples=True)
    np.savez(tmp_path / "x.npz", x=np.array([1, 2, 3], "f4"))
    generate(tmp_path, scale_module(2), with_examples=True, inputs=tmp_path / "x.npz")
    body = """
        model_results out;
        CHECK(model_call(NULL, workspace, &model_example_arguments, &out) == AOTXLA_OK);
        CHECK(out.value[2] == 6);"""
    check(tmp_path, body, ["C99"])
