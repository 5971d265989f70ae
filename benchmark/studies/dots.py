"""The plot that the studies share: each seed's score, over the interval of their mean."""

from collections.abc import Iterable

import pandas as pd
from matplotlib.axes import Axes

from benchmark.analysis.intervals import student
from benchmark.analysis.plotting import COLORS


def colours_in_order(labels: Iterable[str]) -> dict[str, str]:
    return {label: COLORS[index % len(COLORS)] for index, label in enumerate(dict.fromkeys(labels))}


def draw_interval(ax: Axes, row: float, values: pd.Series, colour: str) -> None:
    value, low, high = student(values.dropna().to_numpy()).array()
    ax.plot([low, high], [row, row], color=colour, linewidth=9, alpha=0.35, solid_capstyle="butt")
    ax.plot(values, [row] * len(values), ".", color=colour, markersize=4)
    ax.plot(value, row, "k|", markersize=9)


def name_rows(ax: Axes, labels: list[str]) -> None:
    """From the top down."""
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.5, -0.5)
