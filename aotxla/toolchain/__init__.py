"""From C files to a library."""

from aotxla.toolchain.cc import Toolchain
from aotxla.toolchain.targets import find_target, host_target

__all__ = ["Toolchain", "find_target", "host_target"]
