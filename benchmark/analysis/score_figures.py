"""Figures of normalised scores, after Agarwal et al. (2021): intervals, and performance profiles."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from benchmark.analysis.intervals import ByGame, Estimate, performance_profile
from benchmark.analysis.plotting import add_legend, label_width, wrapped

THRESHOLDS = 200  # points on a profile


@dataclass
class Entry:
    """A method's normalised scores, as the tables and figures show them."""

    label: str
    scores: ByGame
    estimates: dict[str, Estimate]
    """by metric"""
    style: dict[str, Any]
    """of its line"""
    missing: str
    """what stands in place of an estimate that it lacks"""
    is_published: bool = False

    @property
    def has_runs(self) -> bool:
        return self.estimates["IQM"].value is not None


def draw_interval(ax: Axes, row: int, estimate: Estimate, entry: Entry) -> None:
    """A bar over the interval, with a tick at the value. A published method's bar is hollow."""
    value, low, high = estimate.array()
    colour = entry.style["color"]
    if np.isnan(value):
        ax.text(0.5, row, entry.missing, transform=ax.get_yaxis_transform(), ha="center", va="center", color="grey")
    elif not np.isnan(low):
        inside = "none" if entry.is_published else to_rgba(colour, 0.55)
        ax.barh(row, high - low, left=low, height=0.55, edgecolor=colour, facecolor=inside)
    ax.plot(value, row, "|", color="black", markersize=15)
    ax.use_sticky_edges = False


def label_rows(ax: Axes, entries: list[Entry]) -> None:
    ax.set_yticks(range(len(entries)), [wrapped(entry.label) for entry in entries])
    ax.set_ylim(len(entries) - 0.5, -0.5)
    ax.locator_params(axis="x", nbins=4)


def row_height(entries: list[Entry]) -> float:
    """In inches, with room for a long label's lines."""
    lines = max(len(wrapped(entry.label).splitlines()) for entry in entries)
    return 0.12 + 0.18 * lines


def intervals_figure(by_split: dict[str, list[Entry]]) -> Figure:
    """A panel for each split and metric, and in it a row for each method."""
    first = next(iter(by_split.values()))
    metrics = list(first[0].estimates)
    width = 10 + label_width([entry.label for entry in first])
    height = 0.8 + len(by_split) * (0.7 + row_height(first) * len(first))
    figure = Figure(figsize=(width, height), layout="constrained")

    panels = figure.subplots(len(by_split), len(metrics), sharey=True, squeeze=False)
    for (split, entries), axes in zip(by_split.items(), panels):
        for metric, ax in zip(metrics, axes):
            for row, entry in enumerate(entries):
                draw_interval(ax, row, entry.estimates[metric], entry)
            label_rows(ax, entries)
            ax.set_xlabel(f"{metric}, {split}")
    return figure


def draw_profiles(ax: Axes, entries: list[Entry], thresholds: np.ndarray) -> dict[str, Any]:
    """Returns the lines, by their labels."""
    lines = {}
    for entry in entries:
        if entry.has_runs:
            value, low, high = performance_profile(entry.scores, thresholds)
            ax.fill_between(thresholds, low, high, color=entry.style["color"], alpha=0.12, linewidth=0)
            [lines[entry.label]] = ax.plot(thresholds, value, label=entry.label, **entry.style)
    return lines


def profiles_figure(by_split: dict[str, list[Entry]]) -> Figure:
    """A panel for each split."""
    every = [game for entries in by_split.values() for entry in entries for game in entry.scores]
    scores = np.concatenate([[0, 1], *every])
    thresholds = np.linspace(scores.min() - 0.01, scores.max(), THRESHOLDS)

    figure = Figure(figsize=(10, 4.6), layout="constrained")
    [axes] = figure.subplots(1, len(by_split), sharey=True, squeeze=False)
    lines: dict[str, Any] = {}
    for (split, entries), ax in zip(by_split.items(), axes):
        lines |= draw_profiles(ax, entries, thresholds)
        ax.set_xlabel(f"normalised {split} return τ")
    axes[0].set_ylabel("share of runs above τ")
    if lines:
        add_legend(figure, lines)
    return figure
