"""The command line."""

import ctypes
import os
import select
import signal
import subprocess
import sys

import numpy as np
import pytest
from c_programs import REPOSITORY, aotxla, contents, generate, lookup_module, scale_module


def run_library(path, name, *arrays):
    library = ctypes.CDLL(str(path))
    storage = ctypes.create_string_buffer(library[f"{name}_workspace_bytes"](1) + 63)
    pointers = [-(-ctypes.addressof(storage) // 64) * 64, *(array.ctypes.data for array in arrays)]
    assert library[f"{name}_run"](None, *map(ctypes.c_void_p, pointers)) == 0


def test_compile_writes_a_header_and_two_libraries(tmp_path, capsys):
    (tmp_path / "model.hlo").write_bytes(b"\xef\xbb\xbf" + scale_module(2).replace("\n", "\r\n").encode())
    np.savez(tmp_path / "weights.npz", x=np.float32([1, 2, 3]))
    out = tmp_path / "new" / "folder"
    assert aotxla("compile", tmp_path / "model.hlo", "-o", out, "--constants", tmp_path / "weights.npz") == 0
    assert capsys.readouterr() == ("", "")
    assert sorted(contents(out)) == ["libscale.a", "libscale.so", "scale.h"]
    run_library(out / "libscale.so", "scale", y := np.zeros(3, np.float32))
    assert y.tolist() == [2, 4, 6]


def test_generate_removes_only_its_own_stale_files(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    out = tmp_path / "out"
    generate(lookup_module(0), out, "--name", "a_b")
    (out / "a_main.c").write_text("int main(void) {}")
    others = contents(out)
    generate(lookup_module(0), out, "--name", "a")
    generate(scale_module(2), out, "--name", "a")
    generate(scale_module(2), tmp_path / "fresh", "--name", "a")
    assert contents(out) == others | contents(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("", "name a command"),
        ("generate good.hlo", "-o"),
        ("generate good.hlo -o out --fast", "--fast"),
        ("generate missing.hlo -o out", "missing.hlo"),
        ("generate broken.hlo -o out", "broken.hlo:6:"),
        ("generate broken.hlo -o new/folder", "broken.hlo:6:"),
        ("generate good.hlo -o out --name math", "'math_model'"),
        ("generate good.hlo -o out --name ../up", "'up'"),
        ("generate good.hlo -o out --name scale_runtime", "belongs to the model scale"),
        ("generate good.hlo -o out --target z80", "avx2"),
        ("generate good.hlo -o out --dim batch", "batch=8"),
        ("generate good.hlo -o out --custom-call f", "lookup=my_lookup"),
        ("generate good.hlo -o out --custom-call f=g();", "'g();'"),
        ("generate good.hlo -o out --constants missing.npz", "missing.npz"),
        ("generate good.hlo -o good.hlo", "cannot write"),
        ("export good.hlo -o out", "folder"),
        ("export good.hlo -o .", "folder"),
        ("compile good.hlo -o out", "CC=no-such-compiler"),
    ],
)
def test_a_refusal_is_one_message_and_changes_nothing(command, words, tmp_path, monkeypatch, capsys):
    generate(scale_module(3), tmp_path / "out")
    (tmp_path / "good.hlo").write_text(scale_module(2))
    (tmp_path / "broken.hlo").write_text(scale_module(2).replace("multiply", "multiplie"))
    before = sorted(tmp_path.rglob("*")), contents(tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CC", "no-such-compiler")
    assert aotxla(*command.split()) == 1
    message = capsys.readouterr().err
    assert words in message and message.count("error:") == 1
    assert (sorted(tmp_path.rglob("*")), contents(tmp_path / "out")) == before


def test_the_example_is_what_its_script_exports(tmp_path):
    pytest.importorskip("jax")
    example = REPOSITORY / "examples" / "controller"
    assert aotxla("export", f"{example}/controller.py:model", "-o", tmp_path / "fresh.hlo") == 0
    assert 'source_file="/' not in (example / "controller.hlo").read_text()
    torques = []
    for model in (tmp_path / "fresh.hlo", example / "controller.hlo"):
        assert aotxla("compile", model, "-o", tmp_path / model.stem, "--name", "c1") == 0
        for state in np.float32([[0.05, -0.1], [2, 6], [-3, -5.9]]):
            run_library(tmp_path / model.stem / "libc1.so", "c1", state, torque := np.zeros((), np.float32))
            torques.append(torque)
    np.testing.assert_allclose(torques[:3], torques[3:], rtol=1e-3)


def test_ctrl_c_leaves_no_process_and_no_file(tmp_path):
    """The compiler's own child holds a pipe open, so reading ends only when that child is gone."""
    (tmp_path / "model.hlo").write_text(scale_module(2))
    (tmp_path / "tmp").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "slow-cc").write_text('#!/bin/sh\n(echo started; exec sleep 60) > "$PIPE" &\nwait\n')
    (tmp_path / "slow-cc").chmod(0o755)
    before = sorted(tmp_path.rglob("*"))
    settings = {"CC": "./slow-cc", "PIPE": str(tmp_path / "pipe"), "TMPDIR": str(tmp_path / "tmp")}
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    process = subprocess.Popen(
        [sys.executable, "-m", "aotxla", "compile", "model.hlo", "-o", "out"],
        cwd=tmp_path,
        env=os.environ | settings,
        stderr=subprocess.PIPE,
    )
    signal.signal(signal.SIGINT, handler)
    pipe = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert select.select([pipe], [], [], 60)[0]
    process.send_signal(signal.SIGINT)
    assert (process.communicate(timeout=30)[1], process.returncode) == (b"", 130)
    while True:
        assert select.select([pipe], [], [], 10)[0], "a child is still running"
        if not os.read(pipe, 100):
            break
    os.close(pipe)
    assert sorted(tmp_path.rglob("*")) == before
