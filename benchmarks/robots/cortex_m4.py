"""Counts the instructions of f32 inverse dynamics and its Jacobians on a Cortex-M4, beside CasADi's C.

Both are built with the same flags and run under qemu. CasADi's C gets f32 constants and `sinf`, which it
would not use by itself.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import aotxla
from aotxla.targets.flags import c_flags
from aotxla.targets.processors import PLAIN
from benchmarks.robots import arm, symbolic

_JOINTS = 7
_BOARD = Path(__file__).parents[2] / "examples" / "toolchains" / "stm32f405"
_CC = "arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-mfloat-abi=hard", *c_flags(PLAIN)
_LINK = "--specs=rdimon.specs", "-nostartfiles", "-T", _BOARD / "memory.ld", _BOARD / "startup.c", "-lm"
_QEMU = "qemu-system-arm -machine netduinoplus2 -nodefaults -display none -semihosting -icount shift=0"


def instructions(name: str, folder: Path) -> tuple[int, int]:
    def run(*command: str | Path) -> str:
        return subprocess.check_output(command, cwd=folder, text=True)

    fn, args = arm.example(name, _JOINTS)
    args = tuple(x.astype(np.float32) for x in args)
    aotxla.generate(fn, *args, output=folder, name="model", target="plain", finite_math=True)
    run(*_CC, "-DAOTXLA_NO_THREADS", "-c", *folder.glob("model*.c"))
    assert "__aeabi_d" not in run("arm-none-eabi-nm", "-u", *folder.glob("model*.o")), "it calls for doubles"

    peer = symbolic.write_c(symbolic.casadi_function(name, args), folder, "float")
    peer.write_text(re.sub(r"\b(sin|cos)\(", r"\1f(", peer.read_text()))
    run(*_CC, "-fsingle-precision-constant", "-c", peer)

    main = Path(__file__).with_suffix(".c")
    run(*_CC, f"-DJOINTS={_JOINTS}", "-I.", main, *folder.glob("*.o"), *_LINK, "-o", "image")
    ours, theirs, error = run(*_QEMU.split(), "-kernel", "image").split()
    assert float(error) < 1e-5, f"the results differ by {error}"
    return int(ours), int(theirs)


def main() -> None:
    for name in ("rnea", "rnea_jacfwd", "rnea_jacrev"):
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = instructions(name, Path(folder))
        print(f"| {name} | {ours:,} | {theirs:,} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
