"""No test runs the benchmarks, so this one notices when they fall behind the compiler's modules."""

import ast
import importlib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_what_they_import_from_the_compiler_exists():
    imports = [
        (path, statement.module, alias.name)
        for path in (*ROOT.glob("benchmarks/**/*.py"), *ROOT.glob("scripts/*.py"))
        for statement in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(statement, ast.ImportFrom) and (statement.module or "").startswith("aotxla")
        for alias in statement.names
    ]
    missing = [
        (path.name, module, name)
        for path, module, name in imports
        if not hasattr(importlib.import_module(module), name) and not is_submodule(module, name)
    ]
    assert imports and not missing


def is_submodule(package, name):
    return any((ROOT / package.replace(".", "/")).glob(f"{name}*"))
