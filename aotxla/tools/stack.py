"""`aotxla stack`, for generated sources that the user's own build has compiled."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from aotxla.errors import Error
from aotxla.toolchain import output, stack


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("header", type=Path, metavar="HEADER", help="NAME.h, where `aotxla generate` wrote it")
    add("objects", type=Path, nargs="+", metavar="OBJECT", help=f"the model's, compiled with {stack.FLAG}")
    add("--bare-metal", action="store_true", help="leave no room for a dynamic linker")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="write the header with this bound, and print nothing",
    )


def run(flags: argparse.Namespace) -> None:
    try:
        header = flags.header.read_text("utf-8-sig")
        measured = stack.frames(flags.objects)
    except (OSError, ValueError) as error:
        raise Error(f"{flags.header}: error: cannot measure the stack: {error}") from None
    graphs = stack.read_graphs(flags.header.with_suffix(".calls"))
    if missing := [graph.root for graph in graphs if graph.root not in measured]:
        remedy = f"compile with {stack.FLAG} and without -flto"
        print(f"warning: no .su file has {missing[0]}, so the bound stays loose; {remedy}", file=sys.stderr)
    bound = stack.bound(graphs, measured, flags.bare_metal)
    if flags.output:
        with output.staged_file(flags.output, flags.header.name) as file:
            file.write_bytes(stack.with_bound(header, bound).encode())
    else:
        print(bound)
