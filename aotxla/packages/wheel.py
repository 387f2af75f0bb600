"""`aotxla wheel`: a model's library and our own checks of a call, as a package that needs only NumPy."""

from __future__ import annotations

import base64
import hashlib
import importlib.metadata
import platform
import re
import sys
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from aotxla import pipeline
from aotxla.calls.signature import Signature
from aotxla.codegen.templates import environment
from aotxla.errors import Error
from aotxla.frontends.program import Program
from aotxla.hlo.types import DTYPES
from aotxla.options import Options
from aotxla.packages.platform_tag import platform_tag
from aotxla.packages.stubs import Stubs, is_name, is_numpys
from aotxla.toolchain import build, output
from aotxla.toolchain.description import read_description

# Unlike a library, a wheel is for other machines. These serve every processor that its tag admits.
DEFAULT_TARGET = {"x86_64": "x86-64", "aarch64": "neon"}.get(platform.machine(), "plain")

_TAKEN_PACKAGES = {*sys.stdlib_module_names, "numpy", "ml_dtypes"}
_TAKEN_FUNCTIONS = {"Error", "configure", "np", "Any", "ArrayLike", "Mapping", "Sequence", "TypedDict"}
_NUMBER = "(0|[1-9][0-9]*)"
_VERSION = re.compile(  # PEP 440's normal form, without an epoch
    rf"{_NUMBER}(\.{_NUMBER})*((a|b|rc){_NUMBER})?(\.post{_NUMBER})?(\.dev{_NUMBER})?(\+[a-z0-9]+(\.[a-z0-9]+)*)?"
)


def _check(options: Options, entries: Iterable[str], version: str) -> None:
    if not is_name(options.name) or options.name in _TAKEN_PACKAGES or options.name.endswith("_"):
        raise Error(f"error: {options.name!r} cannot name a Python package\n  choose another with --name")
    for entry in entries:
        if not is_name(entry) or entry in _TAKEN_FUNCTIONS:
            raise Error(f"error: {entry!r} cannot name a function of a wheel\n  rename the entry point")
    if not _VERSION.fullmatch(version):
        raise Error(f"error: {version!r} is not a version of a wheel\n  write it as in 1.2.0 or 2.0rc1")
    if options.mpi:
        raise Error("error: a wheel cannot hold a cluster's MPI\n  build a library there, or leave out --mpi")
    if options.profile:
        raise Error("error: a wheel cannot be profiled\n  use `aotxla inspect`, or leave out --profile")


def write(
    programs: Program | Mapping[str, Program],
    options: Options,
    link: Sequence[str],
    version: str,
    destination: Path,
) -> Path:
    _check(options, () if isinstance(programs, Program) else programs, version)
    name, sources = options.name, pipeline.generate(programs, options)
    library = build.cached_library(sources, options.compiler_flags, [*link, "-Wl,--no-undefined"]).library
    description = read_description(library)
    entries = description.get("entries") or {"": description}
    used = {leaf["type"] for entry in entries.values() for leaf in (*entry["arguments"], *entry["results"])}
    needs_ml_dtypes = not all(map(is_numpys, used))
    stubs = Stubs()
    context = {
        "name": name,
        "version": version,
        "tag": (tag := f"py3-none-{platform_tag(library)}"),
        "generator": importlib.metadata.version("aotxla"),
        "needs_ml_dtypes": needs_ml_dtypes,
        "dtypes": {t: d.name for t, d in DTYPES.items() if d.itemsize and (needs_ml_dtypes or is_numpys(t))},
        "functions": [_function(entry, described, stubs) for entry, described in entries.items()],
        "dicts": stubs.dicts,
    }
    templates = environment()

    def render(file: str) -> bytes:
        return templates.get_template(f"packages/wheel/{file}.j2").render(context, repr=repr).encode()

    distribution = f"{re.sub('_+', '_', name).lower()}-{version}"
    files = {
        f"{name}/lib{name}.so": library.read_bytes(),
        **{
            f"{name}/{file}": b"" for file in ("py.typed", "_aotxla/__init__.py", "_aotxla/calls/__init__.py")
        },
        **{f"{name}/{file}": render(file) for file in ("__init__.py", "__init__.pyi")},
        **_copies(name, "calls/standalone"),
        **_copies(name, "calls/settings"),
        **{f"{distribution}.dist-info/{file}": render(file) for file in ("METADATA", "WHEEL")},
    }
    with output.staged(destination) as folder:
        _archive(files, f"{distribution}.dist-info/RECORD", folder / f"{distribution}-{tag}.whl")
    return destination / f"{distribution}-{tag}.whl"


def _function(entry: str, described: Mapping[str, Any], stubs: Stubs) -> dict[str, Any]:
    signature = Signature.from_json(described["structure"])
    lines = [
        f"{role} {leaf['name']}: {DTYPES[leaf['type']]}[{','.join(map(_size, leaf['dims']))}]"
        for role in ("argument", "result")
        for leaf in described[f"{role}s"]
    ]
    return {
        "name": entry or "run",
        "entry": entry,
        "help": "\n".join(lines),
        "parameters": stubs.parameters(signature),
        "result": stubs.result(signature.result, iter(described["results"])),
    }


def _size(expression: Any) -> str:
    if not isinstance(expression, list):
        return str(expression)
    operator, *operands = map(_size, expression)
    return f"max({', '.join(operands)})" if operator == "max" else f"({f' {operator} '.join(operands)})"


def _copies(name: str, module: str) -> dict[str, bytes]:
    """A module of ours, with those that it imports. In the wheel they import each other."""
    path = Path(__file__).parents[1] / f"{module}.py"
    if not path.is_file():  # a package, or a name in a module
        return {}
    text = path.read_text("utf-8")
    files = {f"{name}/_aotxla/{module}.py": text.replace("from aotxla.", f"from {name}._aotxla.").encode()}
    for parent, members in re.findall(r"from aotxla\.(\S+) import (.*)", text):
        for imported in (parent, *(f"{parent}.{member}" for member in members.split(", "))):
            files |= _copies(name, imported.replace(".", "/"))
    return files


def _archive(files: Mapping[str, bytes], record: str, path: Path) -> None:
    """Its members have no date, so the same model gives the same wheel."""
    rows = [
        f"{file},sha256={base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip('=')},{len(data)}\n"
        for file, data in files.items()
    ]
    with zipfile.ZipFile(path, "w") as archive:
        for file, data in {**files, record: "".join([*rows, f"{record},,\n"]).encode()}.items():
            member = zipfile.ZipInfo(file)
            member.external_attr = 0o100644 << 16
            archive.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=1)
