"""A report as one HTML page, which needs no script and no other file."""

from __future__ import annotations

import bisect
from typing import NamedTuple

import jinja2

from aotxla.codegen.compute import Compute, Temporary
from aotxla.toolchain import folders
from aotxla.tools import kernels, text
from aotxla.tools.report import Report

_MOST_KERNELS = 200  # a large program has thousands, with megabytes of C


class Box(NamedTuple):
    """A temporary in the picture of the workspace. Each measure is a fraction of the picture's."""

    temporary: Temporary
    left: float
    width: float
    bottom: float
    height: float


def render(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folders.TEMPLATES / "tools"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        duration=text.duration,
        size=text.size,
        quantity=text.count,
        percent="{:.2%}".format,
        hlo_text=kernels.hlo_text,
        listings=kernels.listings,
    )
    return environment.get_template("inspect.html.j2").render(
        report=report, shown=report.kernels[:_MOST_KERNELS], boxes=_boxes(report.compute)
    )


def _boxes(compute: Compute) -> list[Box]:
    """Each kernel has a column. The first worker's scratch lies above what the workers share."""
    begins, ends = ([kernel.span[end] for kernel in compute.kernels] for end in (0, 1))
    columns, total = max(len(begins), 1), compute.shared_bytes + compute.worker_bytes
    boxes = []
    for temporary in compute.temporaries:
        first = min(bisect.bisect_left(ends, temporary.span[0]), columns - 1)
        count = max(bisect.bisect_right(begins, temporary.span[1]) - first, 1)
        offset = temporary.offset + compute.shared_bytes * (temporary.storage == "scratch")
        if temporary.bytes:
            boxes.append(
                Box(temporary, first / columns, count / columns, offset / total, temporary.bytes / total)
            )
    return boxes
