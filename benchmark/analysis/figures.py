"""Figures 1, 5 and 6: normalised curves over all games, then test and train curves for each game."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmark.analysis.comparison import Comparison
from benchmark.analysis.curves import fill_gaps
from benchmark.analysis.plotting import COLORS, draw_band, plot_band, save_figure

PANELS_PER_ROW = 4


def style(comparison: Comparison, method: str, agent: int) -> dict[str, Any]:
    """A colour for each method, dashed for its second agent."""
    color = COLORS[comparison.methods.index(method) % len(COLORS)]
    return {"color": color, "linestyle": "-" if agent == 1 else "--", "linewidth": 1.4}


def curves(rows: pd.DataFrame, normalise: bool = False) -> np.ndarray:
    """(seeds, bins)"""
    stacked = np.array([fill_gaps(curve) for curve in rows["curve"]])
    low, high = rows[["low"]].to_numpy(), rows[["high"]].to_numpy()
    return (stacked - low) / (high - low) if normalise else stacked


def finish(figure: Figure, comparison: Comparison, title: str, path: Path) -> None:
    for ax in figure.axes:
        ax.set_xlim(0, comparison.steps * 1.02)
        if not any(np.isfinite(line.get_xydata()).all(1).any() for line in ax.lines):  # type: ignore[call-overload]
            ax.text(0.5, 0.5, "nothing to show", transform=ax.transAxes, ha="center", color="grey")
    series = comparison.series()
    handles = [Line2D([], [], **style(comparison, *key)) for key in series.values()]
    columns = max(1, int(figure.get_figwidth() / (0.7 + 0.075 * max(map(len, series)))))
    figure.legend(handles, list(series), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns)
    caveat = "\nSome runs are missing or unequal: see report.md" if comparison.warnings else ""
    figure.suptitle(f"{title}: {comparison.steps:,} steps, mean ± sd over seeds{caveat}", fontsize=11)
    save_figure(figure, path)


def draw_aggregate(ax: Axes, comparison: Comparison, split: str) -> None:
    """The band is the deviation of an average that takes one independent run from each game."""
    for label, (method, agent) in comparison.series().items():
        rows = comparison.select(method=method, agent=agent, split=split)
        rows = rows[rows["game"].isin(comparison.shared_games)]
        if games := [pd.DataFrame(curves(runs, normalise=True)) for _, runs in rows.groupby("game")]:
            mean = np.mean([game.mean(skipna=False) for game in games], axis=0)
            deviation = np.sqrt(np.sum([game.var(skipna=False) for game in games], axis=0)) / len(games)
            draw_band(ax, comparison.edges[1:], mean, deviation, label, **style(comparison, method, agent))


def aggregate_figure(comparison: Comparison, path: Path) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for ax, split in zip(figure.subplots(1, 2, sharey=True), ("train", "test")):
        draw_aggregate(ax, comparison, split)
        ax.set(title=f"{split.capitalize()} levels", xlabel="steps")
    figure.axes[0].set_ylabel("mean normalised return")
    finish(figure, comparison, f"Over {len(comparison.shared_games)} game(s)", path)


def games_figure(comparison: Comparison, split: str, path: Path) -> None:
    columns, lines = min(PANELS_PER_ROW, len(comparison.games)), math.ceil(len(comparison.games) / PANELS_PER_ROW)
    figure = Figure(figsize=(max(6.5, 3.2 * columns), 2.6 * lines + 1), layout="constrained")
    for index, game in enumerate(comparison.games):
        ax = figure.add_subplot(lines, columns, index + 1)
        for label, (method, agent) in comparison.series().items():
            if len(rows := comparison.select(method=method, agent=agent, split=split, game=game)):
                plot_band(ax, comparison.edges[1:], curves(rows), label, **style(comparison, method, agent))
        ax.set(title=game, xlabel="steps", ylabel="" if index % columns else f"{split} return")
    finish(figure, comparison, f"{split.capitalize()} levels", path)


def write_figures(comparison: Comparison, out: Path) -> None:
    aggregate_figure(comparison, out / "figure1")
    games_figure(comparison, "test", out / "figure5")
    games_figure(comparison, "train", out / "figure6")
