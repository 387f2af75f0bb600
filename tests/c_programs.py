"""What the tests of the C interface, the command line and the build share."""

import subprocess
from pathlib import Path

from aotxla import cli

REPOSITORY = Path(__file__).resolve().parents[1]
STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]


def scale_module(factor, name="scale"):
    return f"""HloModule {name}
ENTRY main {{
  x = f32[3] parameter(0)
  factor = f32[] constant({factor})
  factors = f32[3] broadcast(factor), dimensions={{}}
  ROOT y = f32[3] multiply(x, factors)
}}
"""


def lookup_module(first, size=4096):
    """Its table is too large to be a C initialiser. It returns first + i."""
    table = ", ".join(str(first + i) for i in range(size))
    return f"""HloModule lookup
ENTRY main {{
  i = s32[] parameter(0)
  table = s32[{size}] constant({{{table}}})
  ROOT entry = s32[1] dynamic-slice(table, i), dynamic_slice_sizes={{1}}
}}
"""


def run(*command, **options):
    """The output of a command, which must succeed."""
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def aotxla(*arguments):
    return cli.main([str(argument) for argument in arguments])


def generate(module, folder, *arguments, command="generate"):
    model = folder.with_suffix(".hlo")
    model.write_text(module, encoding="utf-8")
    assert aotxla(command, model, "-o", folder, *arguments) == 0
    return sorted(folder.glob("*.c"))


def run_main(source, folder, *arguments, compiler="cc"):
    """Builds a C program in the folder, and returns what it prints."""
    (folder / "main.c").write_text(source + "\n")
    checks = REPOSITORY / "tests" / "c"
    run(compiler, "-I", checks, "main.c", *arguments, "-o", "main", "-lm", "-pthread", cwd=folder)
    return run(folder / "main", timeout=60)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
