"""The command line."""

from __future__ import annotations

import argparse
import importlib.metadata
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

from aotxla import compiler, frontends, resources
from aotxla.emit import names
from aotxla.errors import Error
from aotxla.options import Options
from aotxla.program import Program
from aotxla.toolchain import build, output, targets
from aotxla.tools import commands as tools

_INTERRUPTED = 128 + signal.SIGINT


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # to clean up as for Ctrl-C
    try:
        arguments = parser.parse_args(argv)
        if arguments.cmake_dir:
            print(resources.CMAKE)
        elif arguments.command:
            arguments.command(arguments)
        else:
            parser.error("name a command")
    except Error as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    return 0


def _compile(arguments: argparse.Namespace) -> None:
    program, options = _load(arguments)
    with output.staged(arguments.output) as folder:
        tools.write_self_test(arguments, program, options.name, folder)
        build.write_libraries(compiler.generate(program, options, arguments.portable), options.target, folder)


def _generate(arguments: argparse.Namespace) -> None:
    program, options = _load(arguments)
    sources = compiler.generate(program, options, arguments.portable)
    with output.staged(arguments.output, replacing=sources.name) as folder:
        tools.write_self_test(arguments, program, options.name, folder)
        sources.write(folder)


def _export(arguments: argparse.Namespace) -> None:
    if arguments.output.name in ("", ".."):
        raise Error(f"{arguments.output}: error: this is a folder\n  name a file with -o, such as model.hlo")
    text = frontends.export_text(_program(arguments))
    with output.staged(arguments.output.parent) as folder:
        (folder / arguments.output.name).write_bytes(text.encode())


def _flags(arguments: argparse.Namespace) -> None:
    print(*targets.c_flags(arguments.target))


def _program(arguments: argparse.Namespace) -> Program:
    return frontends.load_program(arguments.model, constants=arguments.constants, dims=dict(arguments.dim))


def _load(arguments: argparse.Namespace) -> tuple[Program, Options]:
    program = _program(arguments)
    name = names.library_name(program.module.name) if arguments.name is None else arguments.name
    return program, Options(name, arguments.target, dict(arguments.custom_call), profile=arguments.profile)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """A wrong flag is a refusal like any other."""
        raise Error(f"{self.prog}: error: {message}\n{self.format_usage().rstrip()}")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="aotxla", description="Compiles HLO and JAX programs ahead of time into plain C.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("aotxla"))
    parser.add_argument("--cmake-dir", action="store_true", help="print the folder for CMake's aotxla_DIR")
    parser.set_defaults(command=None)
    commands = parser.add_subparsers(title="commands")

    def command(name: str, run: Callable[[argparse.Namespace], None], help: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=help, description=help, allow_abbrev=False)
        subparser.set_defaults(command=run)
        return subparser

    _add_library_arguments(command("compile", _compile, "write NAME.h, libNAME.a and libNAME.so"))
    _add_library_arguments(command("generate", _generate, "write the C sources"))
    export = command("export", _export, "write one HLO file that compiles on a machine without JAX")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the file to write")
    _add_model_arguments(export)
    _add_target_argument(command("flags", _flags, "print the C compiler flags for generated sources"))
    tools.register(command, _add_compiler_arguments, _load)
    return parser


def _add_model_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        metavar="MODEL",
        help="a .hlo, .txt, .mlir, .mlirbc, .pb or .jaxexport file, or script.py:object",
    )
    add("--constants", metavar="FILE", help="a .npz or .safetensors file of arguments to fix at compile time")
    add("--dim", type=_dimension, action="append", default=[], metavar="NAME=N", help="pin a symbolic size")


def _add_target_argument(parser: argparse.ArgumentParser) -> None:
    help = f"the processor: {', '.join(targets.TARGET_NAMES)} (default: native, this machine's)"
    parser.add_argument("--target", type=targets.find_target, default="native", help=help)


def _add_library_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to")
    add("--portable", action="store_true", help="write large constants as C initialisers, not for .incbin")
    _add_compiler_arguments(parser)
    tools.add_self_test_arguments(parser)


def _add_compiler_arguments(parser: argparse.ArgumentParser) -> None:
    """What `_load` reads."""
    add = parser.add_argument
    add("--name", type=_name, help="the prefix of every file and symbol (default: the module's name)")
    _add_target_argument(parser)
    _add_model_arguments(parser)
    add(
        "--custom-call",
        type=_binding,
        action="append",
        default=[],
        metavar="TARGET=SYMBOL",
        help="bind a custom call to your C function",
    )
    add("--profile", action="store_true", help="count each kernel's time in options.profile_counters")


def _name(text: str) -> str:
    names.check_library_name(text)
    return text


def _dimension(text: str) -> tuple[str, int]:
    name, _, size = text.partition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a size, such as batch=8")
    return name, int(size)


def _binding(text: str) -> tuple[str, str]:
    target, _, symbol = text.rpartition("=")
    if not target:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a target and a C function, such as lookup=my_lookup"
        )
    return target, symbol
