"""The command line."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import shlex
import signal
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from aotxla import delivery, frontends, pipeline
from aotxla.codegen import names
from aotxla.errors import Error
from aotxla.frontends.program import Program
from aotxla.options import NAMES, SWITCHES, Options, resolve
from aotxla.packages import wheel
from aotxla.targets.processors import TARGET_NAMES, find_targets
from aotxla.toolchain import depfile, folders, output, signals
from aotxla.tools import commands as tools
from aotxla.tools import stack

_INTERRUPTED = 128 + signal.SIGINT
_UNREAD = 141  # as after SIGPIPE, which Windows lacks

Programs = Program | dict[str, Program]  # one function, or entry points by name


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    try:
        with signals.handled_by(signal.default_int_handler):  # SIGTERM cleans up as Ctrl-C does
            arguments = parser.parse_args(argv)
            if arguments.cmake_dir:
                print(folders.CMAKE.as_posix())
            elif arguments.command:
                arguments.command(arguments)
            else:
                parser.error("name a command")
            print(end="", flush=True)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes again as it exits
        return _UNREAD
    except Error as error:
        print(error, file=sys.stderr)
        return 1
    except MemoryError as error:
        print(f"error: out of memory: {error}".removesuffix(": "), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _compile(arguments: argparse.Namespace) -> None:
    _write_library(arguments, builds=True)


def _generate(arguments: argparse.Namespace) -> None:
    _write_library(arguments, builds=False)


def _write_library(arguments: argparse.Namespace, builds: bool) -> None:
    wanted = delivery.Delivery(**{name: getattr(arguments, name) for name in delivery.NAMES})
    named = [arguments.model, *(path for _, path in arguments.entry), arguments.constants, wanted.inputs]
    with depfile.recording(wanted.depfile is not None, named) as dependencies:
        programs, options = _load_library(arguments)
    delivery.deliver(programs, options, wanted, dependencies, builds)


def _wheel(arguments: argparse.Namespace) -> None:
    programs, options = _load_library(arguments)
    print(wheel.write(programs, options, arguments.link, arguments.release, arguments.output))


def _weights(arguments: argparse.Namespace) -> None:
    programs, options = _load_library(arguments)
    sources = pipeline.generate(programs, replace(options, separate_weights=True))
    assert sources.weights
    with output.staged_file(arguments.output, "model.weights") as file:
        sources.weights.write(file)


def _export(arguments: argparse.Namespace) -> None:
    with output.staged_file(arguments.output, "model.hlo") as file:
        file.write_bytes(frontends.export_text(_program(arguments)).encode())


def _flags(arguments: argparse.Namespace) -> None:
    print(shlex.join(resolve("model", None, {}, _chosen(arguments)).compiler_flags))


# Loading leaves nothing to clean up. A KeyboardInterrupt could be lost there, in a callback of JAX's.
@signals.fatal()
def _program(arguments: argparse.Namespace) -> Program:
    return frontends.load_program(arguments.model, arguments.constants, dict(arguments.dim), arguments.mpi)


def _load(arguments: argparse.Namespace) -> tuple[Program, Options]:
    program = _program(arguments)
    return program, _options(arguments, program)


@signals.fatal()
def _load_library(arguments: argparse.Namespace) -> tuple[Programs, Options]:
    if bool(arguments.entry) == (arguments.model is not None):
        raise Error("error: name one MODEL, or else each entry point with --entry NAME=MODEL")
    if arguments.model is not None:
        return _load(arguments)
    paths: dict[str, Path] = {}
    for name, path in arguments.entry:
        if name in paths:
            raise Error(f"error: the entry point {name} is given twice\n  each needs a name of its own")
        paths[name] = path
    models = frontends.load_models(paths, arguments.constants, dict(arguments.dim), arguments.mpi)
    programs = {name: model.program() for name, model in models.items()}
    return programs, _options(arguments, next(iter(programs.values())))


def _options(arguments: argparse.Namespace, program: Program) -> Options:
    return resolve(program.module.name, arguments.name, dict(arguments.custom_call), _chosen(arguments))


def _chosen(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in NAMES}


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

    compile = command("compile", _compile, "write NAME.h, libNAME.a and libNAME.so")
    _add_library_arguments(compile)
    _add_cflags_argument(compile)
    _add_library_arguments(command("generate", _generate, "write the C sources"))
    _add_wheel_arguments(command("wheel", _wheel, "write a Python package that needs only NumPy"))
    weights = command("weights", _weights, "write new weights for a library that keeps them separate")
    weights.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the file to write")
    _add_generator_arguments(weights, has_entries=True)
    export = command("export", _export, "write one HLO file that compiles on a machine without JAX")
    export.add_argument("-o", "--output", type=Path, required=True, metavar="FILE", help="the file to write")
    _add_model_arguments(export)
    _add_switches(export, ["mpi"])
    flags = command("flags", _flags, "print the C compiler flags for generated sources")
    _add_target_argument(flags)
    _add_switches(flags, ["optimize_size", "debug_info"])
    _add_cflags_argument(flags)
    stack.add_arguments(command("stack", stack.run, "bound the stack of sources that you have built"))
    tools.register(command, _add_compiler_arguments, _load)
    return parser


def _add_model_arguments(parser: argparse.ArgumentParser, has_entries: bool = False) -> None:
    add = parser.add_argument
    kinds = "a .hlo, .txt, .mlir, .mlirbc, .pb or .jaxexport file, or script.py:object"
    add("model", nargs="?" if has_entries else None, metavar="MODEL", help=kinds)
    if has_entries:
        help = "in place of MODEL: one of several entry points, which share their weights"
        add("--entry", type=_entry, action="append", default=[], metavar="NAME=MODEL", help=help)
    add("--constants", metavar="FILE", help="a .npz or .safetensors file of arguments to fix at compile time")
    add(
        "--dim",
        type=_dimension,
        action="append",
        default=[],
        metavar="NAME=N|LOW:HIGH",
        help="pin a symbolic size, or leave it open within bounds",
    )


def _add_target_argument(parser: argparse.ArgumentParser) -> None:
    help = f"the processor: {', '.join(TARGET_NAMES)} (default: %(default)s)"
    parser.add_argument("--target", type=_target, default="native", help=help)


def _add_cflags_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cflags", default="", metavar="FLAGS", help="for the C compiler, as in --cflags=-O3"
    )


def _add_switches(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    for name in names:
        parser.add_argument(f"--{name.replace('_', '-')}", action="store_true", help=SWITCHES[name])


def _add_library_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to")
    add("--portable", action="store_true", help="write large constants as C initialisers, not for .incbin")
    add(
        "--with-examples", action="store_true", help="also define the example arguments, as a constant struct"
    )
    add("--casadi", action="store_true", help="add the functions and derivatives that CasADi looks for")
    add("--depfile", type=Path, metavar="FILE", help="list the files that the model is made from, for Make")
    _add_generator_arguments(parser, has_entries=True)
    _add_switches(parser, ["separate_weights"])
    tools.add_self_test_arguments(parser)


def _add_wheel_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, required=True, metavar="DIR", help="the folder to write to")
    add("--version", dest="release", default="0.1.0", metavar="V", help="the package's (default: 0.1.0)")
    add("--link", action="append", default=[], metavar="FILE", help="C or a library with custom calls")
    _add_generator_arguments(parser, has_entries=True)
    _add_cflags_argument(parser)
    parser.set_defaults(target=wheel.DEFAULT_TARGET)


def _add_compiler_arguments(parser: argparse.ArgumentParser) -> None:
    """For a command that builds one function and runs it."""
    _add_generator_arguments(parser, has_entries=False)
    _add_cflags_argument(parser)


def _add_generator_arguments(parser: argparse.ArgumentParser, has_entries: bool) -> None:
    """All that changes the generated kernels."""
    add = parser.add_argument
    add("--name", type=_name, help="the prefix of every file and symbol (default: the module's name)")
    _add_target_argument(parser)
    _add_model_arguments(parser, has_entries)
    help = "bind a custom call to your C function"
    add("--custom-call", type=_binding, action="append", default=[], metavar="TARGET=SYMBOL", help=help)
    _add_switches(parser, (name for name in SWITCHES if name not in ("separate_weights", "mpi")))
    if has_entries:  # the tools run a model in their own one process
        _add_switches(parser, ["mpi"])
    parser.set_defaults(mpi=False)
    add("--log", action="append", default=[], metavar="INSTRUCTION", help="log its value at run time")
    add("--dump", type=Path, metavar="DIR", help="write each stage of the compile there")


def _target(text: str) -> str:
    find_targets(text)  # before the model, which may be slow to load
    return text


def _entry(text: str) -> tuple[str, Path]:
    name, _, model = text.partition("=")
    if not model:
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a model, such as step=step.hlo")
    names.check_entry_name(name)
    return name, Path(model)


def _name(text: str) -> str:
    names.check_library_name(text)
    return text


def _dimension(text: str) -> tuple[str, int | tuple[int, int]]:
    name, _, size = text.partition("=")
    low, is_open, high = size.partition(":")
    if not name or not low.isdecimal() or (is_open and not high.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name and a size, such as batch=8 or batch=1:16")
    return name, (int(low), int(high)) if is_open else int(low)


def _binding(text: str) -> tuple[str, str]:
    target, _, symbol = text.rpartition("=")
    if not target:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a target and a C function, such as lookup=my_lookup"
        )
    return target, symbol
