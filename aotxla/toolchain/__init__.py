"""From C files to a library."""

from aotxla.targets.flags import find_target, host_target
from aotxla.toolchain.cc import Toolchain

__all__ = ["Toolchain", "find_target", "host_target"]
