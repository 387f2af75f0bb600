"""Quantities and tables for people to read."""

from __future__ import annotations

from collections.abc import Sequence


def duration(seconds: float) -> str:
    return _scaled(seconds * 1e9, 1000, ("ns", "us", "ms", "s"))


def size(bytes: int) -> str:
    return _scaled(bytes, 1024, ("B", "KiB", "MiB", "GiB"))


def count(number: int) -> str:
    return _scaled(number, 1000, ("", "k", "M", "G", "T")).rstrip()


def table(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """`alignments` has a < or a > for each column."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    cells = ([f"{cell:{side}{width}}" for cell, side, width in zip(row, alignments, widths)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in cells)


def _scaled(value: float, step: int, units: Sequence[str]) -> str:
    unit = 0
    while value >= step and unit < len(units) - 1:
        value, unit = value / step, unit + 1
    return f"{value:.0f} {units[unit]}" if value >= 100 else f"{value:.3g} {units[unit]}"
