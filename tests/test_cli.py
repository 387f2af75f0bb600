"""The command line."""

import _thread
import ctypes
import os
import re
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from c_programs import REPOSITORY, aotxla, contents, generate, lookup_module, run, scale_module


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


def start(*arguments, **options):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
    process = subprocess.Popen(
        [sys.executable, "-m", "aotxla", *arguments], stderr=subprocess.PIPE, **options
    )
    signal.signal(signal.SIGINT, handler)
    return process


@pytest.mark.parametrize(
    ("command", "stop", "status"),
    [
        ("compile model.hlo -o out", signal.SIGINT, 130),
        ("compile model.hlo -o out", signal.SIGTERM, 130),
        ("run model.hlo", signal.SIGKILL, -signal.SIGKILL),
    ],
)
def test_a_stopped_build_leaves_no_process_and_no_file(command, stop, status, tmp_path):
    """The compiler's own child holds a pipe open, so reading ends only when that child is gone."""
    (tmp_path / "model.hlo").write_text(scale_module(2))
    (tmp_path / "tmp").mkdir()
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "slow-cc").write_text('#!/bin/sh\n(echo started; exec sleep 60) > "$PIPE" &\nwait\n')
    (tmp_path / "slow-cc").chmod(0o755)
    before = sorted(tmp_path.rglob("*"))
    settings = {"CC": "./slow-cc", "PIPE": str(tmp_path / "pipe"), "TMPDIR": str(tmp_path / "tmp")}
    process = start(*command.split(), cwd=tmp_path, env=os.environ | settings)
    pipe = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert select.select([pipe], [], [], 60)[0]
    process.send_signal(stop)
    assert (process.communicate(timeout=30)[1], process.returncode) == (b"", status)
    while True:
        assert select.select([pipe], [], [], 10)[0], "a child is still running"
        if not os.read(pipe, 100):
            break
    os.close(pipe)
    deadline = time.monotonic() + 30  # after a kill, another process tidies up
    while any((tmp_path / "tmp").iterdir()) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(("tool", "stop"), [("run", signal.SIGINT), ("check", signal.SIGTERM)])
def test_a_tool_stops_during_a_run(tool, stop, tmp_path):
    call = 'f32[] custom-call(f32[] parameter(0)), custom_call_target="spin"'
    (tmp_path / "spin.hlo").write_text(f"ENTRY e {{ ROOT y = {call} }}")
    (tmp_path / "spin.c").write_text(
        '#include <unistd.h>\nint spin(const float *x, float *y) { write(2, "!", 1); for (;;) pause(); }\n'
    )
    with start(tool, "spin.hlo", "--custom-call=spin=spin", "--link=spin.c", cwd=tmp_path) as process:
        try:
            assert process.stderr.read(1) == b"!"
            process.send_signal(stop)
            assert process.wait(30) == -stop
        finally:
            process.kill()


def test_ctrl_c_is_not_lost_in_a_callback_of_the_models(tmp_path):
    """Python ignores an exception in a finaliser."""
    (tmp_path / "model.py").write_text(
        "import signal, weakref\nweakref.finalize(set(), signal.raise_signal, signal.SIGINT)\nprint(1)"
    )
    command = [sys.executable, "-m", "aotxla", "run", f"{tmp_path}/model.py:f"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (-signal.SIGINT, "")


def test_ctrl_c_waits_until_all_files_are_in_place(tmp_path, monkeypatch):
    """Whichever thread receives the signal, Python raises it on the main one."""

    def interrupted(file, destination, real=Path.replace):
        _thread.interrupt_main(signal.SIGTERM)
        return real(file, destination)

    generate(scale_module(2), tmp_path / "whole")
    monkeypatch.setattr(Path, "replace", interrupted)
    assert aotxla("generate", tmp_path / "whole.hlo", "-o", tmp_path / "out") == 130
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_generate_needs_nothing_that_python_lacks_on_windows(tmp_path):
    script = (
        "import os, signal, sys, numpy\n"
        "del os.fork, os.register_at_fork, os.getuid, os.killpg, signal.pthread_sigmask, signal.SIGKILL\n"
        "from aotxla import cli\n"
        "sys.exit(cli.main(sys.argv[1:]))"
    )
    (tmp_path / "model.hlo").write_text(scale_module(2))
    run(sys.executable, "-c", script, "generate", tmp_path / "model.hlo", "-o", tmp_path / "out")
    assert (tmp_path / "out" / "scale.h").is_file()


def test_a_result_too_large_for_memory(tmp_path):
    (tmp_path / "big.hlo").write_text(
        "ENTRY e { ROOT y = f32[100000000000] broadcast(f32[] parameter(0)), dimensions={} }"
    )
    limited = f'ulimit -v {64 << 20}; "$0" -m aotxla run big.hlo 2>&1; echo status $?'
    output = run("sh", "-c", limited, sys.executable, cwd=tmp_path)
    assert re.fullmatch(r"error: out of memory: .*\nstatus 1\n", output)
