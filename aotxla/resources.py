"""Where the files that are not Python live: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE if (_PACKAGE / "templates").is_dir() else _PACKAGE.parent
TEMPLATES = ROOT / "templates"
RUNTIME = ROOT / "runtime_c"
CMAKE = ROOT / "cmake"
