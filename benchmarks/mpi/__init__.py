"""Sharded programs: their speed on two ranks, and their scaling on a simulated cluster."""

import runpy
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent


def example(path: str) -> dict[str, Any]:
    return runpy.run_path(str(HERE.parents[1] / "examples" / path))
