"""Draws the ratios to XLA."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from statistics import geometric_mean

_TITLES = {
    "small": "Small programs",
    "library": "Library programs",
    "kernel": "Large kernels",
    "model": "Networks",
}


def draw(ratios: Mapping[str, Mapping[str, float]], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "aotxla", "font.size": 9})
    figure = Figure(figsize=(9, 4.6), layout="constrained")
    longest = max(max(group.values()) for group in ratios.values())
    for side, groups in zip(figure.subfigures(1, 2), (("small", "library"), ("kernel", "model"))):
        panels = side.subplots(2, sharex=True, height_ratios=[len(ratios[group]) for group in groups])
        for panel, group in zip(panels, groups):
            names, values = zip(*sorted(ratios[group].items(), key=lambda item: item[1]))
            bars = panel.barh(names, [value - 1 for value in values], left=1, color="#2f6f9f")
            panel.bar_label(bars, [f"{value:.1f}" for value in values], padding=2)
            panel.set_title(f"{_TITLES[group]}: {geometric_mean(values):.1f} times XLA's speed", loc="left")
            panel.set(xscale="log", xlim=(1, 2 * longest))
            panel.set_xticks([1, 3, 10, 30, 100], ["1 (XLA)", "3", "10", "30", "100"])
            panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
