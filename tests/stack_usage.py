"""The stack that GCC says a build needs, along its deepest path of calls."""

import re
from functools import cache

FLAGS = ["-fcallgraph-info=su"]


def deepest(folder, function):
    """A forked kernel is taken to call its partition, as it does through a pointer."""
    text = "".join(path.read_text() for path in folder.glob("*.ci"))
    frames, callees = {}, {}
    for name, size, kind in re.findall(
        r'node: \{ title: "([^"]+)" label: "[^"]*\\n(\d+) bytes \((\S+)\)', text
    ):
        assert kind in ("static", "dynamic,bounded"), name
        frames[name] = int(size)
    for caller, callee in re.findall(r'sourcename: "([^"]+)" targetname: "([^"]+)"', text):
        callees.setdefault(caller, set()).add(callee)
    for name in frames:
        if name.endswith("_partition"):
            forked = name.rpartition(":")[2].removesuffix("_partition")
            for caller in frames:
                if forked in caller.rpartition(":")[2].split("."):
                    callees.setdefault(caller, set()).add(name)

    @cache
    def depth(name):
        return frames.get(name, 0) + max(map(depth, callees.get(name, ())), default=0)

    return depth(function)
