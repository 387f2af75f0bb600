"""aotxla run, check and bench, and --self-test."""

import os
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from c_programs import STRICT, aotxla, contents, lookup_module, run, scale_module

from aotxla.hlo.evaluator.interpreter import rule
from aotxla.tools import xla

SCRIPT = """
import jax
import jax.numpy as jnp
import numpy as np

def affine(layer, x, gain):
    return {"y": gain * (layer["w"] @ x), "file": x.astype(jnp.bfloat16)}

def solve(a, b):
    jax.debug.print("solving")
    return jnp.linalg.solve(a, b)

@jax.jit
def wobble(x):
    return jnp.sin(x) * 2  # the line to blame

def loop(x):
    def step(i, x):
        return jax.lax.cond(i == 3, wobble, jnp.cos, x + 1)
    return jnp.tanh(jax.lax.fori_loop(0, 5, step, jnp.exp(x)))

x = np.float32([1, 2])
affine = affine, ({"w": np.eye(2, dtype=np.float32)}, x, 1.0)
solve = solve, (np.float32([[4, 1], [2, 3]]), x)
loop = loop, (x,)
"""

# XLA flushes subnormal numbers to zero, and aotxla keeps them.
UNDERFLOW = """
ENTRY main {
  x = f32[2] parameter(0)
  square = f32[2] multiply(x, x)
  tiny = f32[2] multiply(square, square)
  ROOT logarithm = f32[2] log(tiny)
}
"""

TYPES = ("f64", "f16", "bf16", "f8e4m3fn", "c64", "s64", "u8", "s4", "pred")
EVERY_TYPE = f"""
ENTRY main {{
  x = f32[5] parameter(0)
  nothing = f32[0] parameter(1)
  signed_nan = f32[] parameter(2)
  bits = u32[] bitcast-convert(signed_nan)
  size = f32[5] abs(x)
  special = f32[5] log(x)
  {" ".join(f"as_{type} = {type}[5] convert(size)" for type in TYPES)}
  ROOT all = tuple(special, nothing, bits, {", ".join(f"as_{type}" for type in TYPES)})
}}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models.py").write_text(SCRIPT)
    (tmp_path / "scale.hlo").write_text(scale_module(2))
    return tmp_path


def test_run_reads_and_writes_npz_files(capsys):
    w, x = np.float32([[1, 2], [3, 4]]), np.float32([1, -2])
    np.savez("named.npz", **{"layer.w": w, "x": x, "gain": 0.5})
    assert aotxla("run", "models.py:affine", "--inputs", "named.npz", "-o", "new/out.npz") == 0
    with np.load("new/out.npz") as results:
        assert results["y"].tolist() == [-1.5, -2.5]
        assert results["file"].view(ml_dtypes.bfloat16).tolist() == [1, -2]

    np.savez("ordered.npz", w, x, 2)
    assert aotxla("run", "models.py:affine", "--inputs", "ordered.npz") == 0
    assert capsys.readouterr() == ("file: bf16[2] = [1 -2]\ny: f32[2] = [ -6. -10.]\n", "")

    assert aotxla("run", "models.py:affine") == 0
    output, note = capsys.readouterr()
    assert "y: f32[2] = [1. 2.]" in output and "example arguments" in note


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run scale.hlo --inputs absent.npz", "absent.npz: error: cannot read"),
        ("run scale.hlo --inputs scale.hlo", "numpy.savez"),
        (
            "run scale.hlo --inputs misnamed.npz -o out.npz",
            "no array called x\n  the model takes (x: f32[3])",
        ),
        ("run scale.hlo --inputs extra.npz", "y is not an argument"),
        ("run scale.hlo --inputs short.npz", "x must be float32[3], but is float32[2]"),
        ("run scale.hlo --inputs short.npz --random 1", "not both"),
        ("run scale.hlo -o .", "this is a folder"),
        ("bench scale.hlo --seconds nan", "--seconds"),
        ("bench scale.hlo --threads 0", "from 1 to"),
        ("check scale.hlo --against numpy", "evaluator"),
        ("check models.py:solve --against evaluator", "--against xla"),
        ("generate scale.hlo -o out --inputs short.npz", "need --self-test"),
        ("generate scale.hlo -o out --self-test --inputs short.npz", "x must be"),
    ],
)
def test_refusals(command, words, folder, capsys):
    x = np.ones(3, np.float32)
    np.savez("misnamed.npz", y=x)
    np.savez("extra.npz", x=x, y=x)
    np.savez("short.npz", x=x[:2])
    before = contents(folder)
    assert aotxla(*command.split()) == 1
    assert words in capsys.readouterr().err
    assert contents(folder) == before


@pytest.mark.slow
def test_check_says_which_reference_agreed(capsys, monkeypatch):
    assert aotxla("check", "models.py:loop") == 0
    assert "agrees with the evaluator on its example arguments" in capsys.readouterr().out
    assert aotxla("check", "models.py:solve", "--random", 3) == 0
    assert "agrees with XLA on random arguments" in capsys.readouterr().out

    monkeypatch.setattr(xla, "is_installed", lambda: False)
    assert aotxla("check", "models.py:solve", "--random", 3) == 1
    assert re.search("no NumPy version of lapack.*\n.*needs JAX", capsys.readouterr().err)


@pytest.mark.slow
def test_asking_xla_does_not_run_the_callers_script_again(folder):
    (folder / "unguarded.py").write_text(
        "import aotxla\nprint('started', flush=True)\n"
        "aotxla.generate('scale.hlo', output='out', self_test=True, against='xla')\n"
    )
    assert run(sys.executable, "unguarded.py") == "started\n"


@pytest.mark.slow
def test_xla_is_started_again_after_it_has_ended(capsys):
    check = "check", "scale.hlo", "--against", "xla"
    assert aotxla(*check) == 0
    xla._child(os.getpid())._process.kill()
    assert aotxla(*check) == 1 and "it ended its process" in capsys.readouterr().err
    assert aotxla(*check) == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_unbuffered", ["", "1"])
def test_a_reader_that_has_left_ends_a_command_quietly(is_unbuffered, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", is_unbuffered)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        command = [sys.executable, "-m", "aotxla", "inspect", "scale.hlo", "--no-run"]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (141, b"")


def test_check_names_where_xla_differs(folder, capsys):
    (folder / "underflow.hlo").write_text(UNDERFLOW)
    np.savez("x.npz", x=np.float32([1e-10, 2e-10]))
    assert aotxla("check", "underflow.hlo", "--inputs", "x.npz", "--against", "xla") == 1
    message = capsys.readouterr().err
    assert "but should be -inf (2 of 2 elements differ)" in message
    assert "underflow.hlo:5:" in message and "%tiny (multiply) is the first that differs" in message


@pytest.mark.slow
def test_check_looks_inside_loops_branches_and_calls(capsys, monkeypatch):
    monkeypatch.setitem(rule, "sine", lambda node, x: np.sin(x) + 1)
    assert aotxla("check", "models.py:loop") == 1
    message = capsys.readouterr().err
    line = SCRIPT.splitlines().index("    return jnp.sin(x) * 2  # the line to blame") + 1
    assert "(sine) is the first that differs" in message and f"models.py:{line}\n" in message
    assert re.search(r"(?s)in branch 1 of .*in iteration 3 of %while", message)


def test_bench_gives_percentiles_beside_xla(capsys):
    assert aotxla("bench", "scale.hlo", "--seconds", "0.01", "--threads", 1) == 0
    _, heading, ours, theirs, verdict = capsys.readouterr().out.splitlines()
    assert heading.split() == ["calls", "min", "50%", "90%", "99%", "max"]
    for title, row in (("aotxla", ours), ("XLA", theirs)):
        assert re.fullmatch(rf"{title} +\d+( +[\d.]+ [num]?s){{5}}", row)
    assert "times as long" in verdict


def test_the_self_test_notices_a_wrong_element_of_each_type(folder):
    (folder / "types.hlo").write_text(EVERY_TYPE)
    np.savez("x.npz", np.float32([3, 0, -1, 5.5, 2]), np.float32([]), np.float32(-np.nan))
    assert aotxla("compile", "types.hlo", "-o", ".", "--name=t", "--self-test", "--inputs=x.npz") == 0

    def self_test():
        run("cc", *STRICT, "t_self_test.c", "libt.a", "-lm", "-pthread", "-o", "test")
        return subprocess.run([folder / "test"], capture_output=True, text=True, check=False)

    assert self_test().stdout == "t passed its self-test\n"

    source = folder / "t_self_test.c"
    source.write_text(source.read_text().replace("{3.0f, 0.0f, -1.0f,", "{0.0f, 0.0f, -1.0f,", 1))
    failed = self_test()
    assert failed.returncode == 1 and "FAILED" in failed.stdout
    assert "element 0 of result.0 is -inf, but should be 1.09" in failed.stdout
    assert failed.stdout.count("is 0, but should be 3\n") == len(TYPES) - 1
    assert "is 0, but should be 1\n" in failed.stdout


def test_a_self_test_of_entry_points_with_separate_weights(folder, capsys):
    (folder / "a.hlo").write_text(lookup_module(100))
    (folder / "b.hlo").write_text(scale_module(2))
    command = ["generate", "--entry=a=a.hlo", "--entry=b=b.hlo", "--name=t", "-o", "out", "--self-test"]
    command += ["--separate-weights", "--inputs=x.npz"]
    np.savez("x.npz", **{"a.i": 4095})
    assert aotxla(*command) == 1 and "no array called b.x" in capsys.readouterr().err
    np.savez("x.npz", **{"a.i": 4095, "b.x": np.float32([1, 2, 3])})
    assert aotxla(*command) == 0
    run("cc", *STRICT, "-Iout", *(folder / "out").glob("*.c"), "-lm", "-pthread", "-o", "test")
    assert run(folder / "test") == "t passed its self-test\n"

    def failure(*arguments):
        done = subprocess.run([folder / "test", *arguments], capture_output=True, text=True, check=False)
        assert done.returncode == 1
        return done.stdout

    assert "FAILED to read its weights" in failure("missing")
    assert "is for another build" in failure("a.hlo")
    weights = bytearray((folder / "out/t.weights").read_bytes())
    weights[len(weights) // 2] ^= 1
    (folder / "damaged").write_bytes(weights)
    assert "is damaged" in failure("damaged")
    (folder / "a.hlo").write_text(lookup_module(200))
    assert aotxla("weights", *command[1:4], "-o", "t.weights") == 0
    assert "element 0 of a.result is 4295, but should be 4195" in failure()
