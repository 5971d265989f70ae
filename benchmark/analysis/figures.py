"""Figures 1, 5 and 6: normalised curves over all games, then test and train curves for each game."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmark.analysis import openai
from benchmark.analysis.comparison import Comparison
from benchmark.analysis.curves import fill_gaps
from benchmark.analysis.plotting import COLORS, MARKERS, PUBLISHED_BAND, draw_band, plot_band, save_figure

PANELS_PER_ROW = 4
LETTER_WIDTH = 0.075  # inches


def style(comparison: Comparison, method: str, agent: int) -> dict[str, Any]:
    """A colour for each method, dashed for its second agent. Beyond seven methods, each also has a marker."""
    index = comparison.methods.index(method)
    line = {"color": COLORS[index % len(COLORS)], "linestyle": "-" if agent == 1 else "--", "linewidth": 1.4}
    marker = {"marker": MARKERS[index % len(MARKERS)], "markersize": 4, "markevery": (index % 12 / 60, 0.2)}
    return line | marker if len(comparison.methods) > 7 else line


def published_curves(comparison: Comparison, game: str, split: str) -> pd.DataFrame | None:
    """OpenAI's runs, if all of ours on this game share their protocol."""
    tasks = [run.settings for run in comparison.runs if run.game == game]
    alike = len({(task["distribution_mode"], task["num_levels"]) for task in tasks}) == 1
    return openai.returns(tasks[0], game, split, comparison.steps) if alike else None


def draw_published(ax: Axes, runs: pd.DataFrame) -> None:
    look: dict[str, Any] = PUBLISHED_BAND | ({"linewidth": 4} if len(runs) == 1 else {})  # one bin has no width
    ax.fill_between(runs.index, runs.min(axis=1), runs.max(axis=1), label=openai.LABEL, zorder=0, **look)


def curves(rows: pd.DataFrame, normalise: bool = False) -> np.ndarray:
    """(seeds, bins)"""
    stacked = np.array([fill_gaps(curve) for curve in rows["curve"]])
    low, high = rows[["low"]].to_numpy(), rows[["high"]].to_numpy()
    return (stacked - low) / (high - low) if normalise else stacked


def finish(figure: Figure, comparison: Comparison, title: str, path: Path) -> None:
    """An empty `title` leaves the figure without one."""
    for ax in figure.axes:
        ax.set_xlim(0, comparison.steps * 1.02)
        if not any(np.isfinite(line.get_xydata()).all(1).any() for line in ax.lines):  # type: ignore[call-overload]
            ax.text(0.5, 0.5, "nothing to show", transform=ax.transAxes, ha="center", color="grey")
    keys: dict[str, Any] = {
        label: Line2D([], [], **style(comparison, *key)) for label, key in comparison.series().items()
    }
    for handle in keys.values():
        handle.set_markevery(None)
    if any(band.get_label() == openai.LABEL for ax in figure.axes for band in ax.collections):
        keys[openai.LABEL] = Patch(**PUBLISHED_BAND)
    add_legend(figure, keys)
    if title:
        add_title(figure, comparison, f"{title}: {comparison.protocol()}; mean ± sd")
    save_figure(figure, path)


def add_legend(figure: Figure, keys: dict[str, Any]) -> None:
    widths = np.cumsum([0.7 + LETTER_WIDTH * len(label) for label in sorted(keys, key=len, reverse=True)])  # inches
    columns = max(1, int((widths <= figure.get_figwidth()).sum()))
    figure.legend(list(keys.values()), list(keys), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns)


def add_title(figure: Figure, comparison: Comparison, title: str) -> None:
    caveat = "\nSome runs are missing or unequal: see report.md" if comparison.warnings else ""
    figure.suptitle(title + caveat, fontsize=11)


def draw_aggregate(ax: Axes, comparison: Comparison, split: str) -> None:
    """The band is the deviation of an average that takes one independent run from each game."""
    for label, (method, agent) in comparison.series().items():
        rows = comparison.select(method=method, agent=agent, split=split)
        rows = rows[rows["game"].isin(comparison.shared_games)]
        if games := [pd.DataFrame(curves(runs, normalise=True)) for _, runs in rows.groupby("game")]:
            mean = np.mean([game.mean(skipna=False) for game in games], axis=0)
            deviation = np.sqrt(np.sum([game.var(skipna=False) for game in games], axis=0)) / len(games)
            draw_band(ax, comparison.edges[1:], mean, deviation, label, **style(comparison, method, agent))
    published = []
    for game in comparison.shared_games:
        if (runs := published_curves(comparison, game, split)) is not None:
            low, high = comparison.select(game=game).iloc[0][["low", "high"]]
            published.append((runs - low) / (high - low))
    if published and len(published) == len(comparison.shared_games):
        draw_published(ax, sum(published[1:], published[0]) / len(published))


def aggregate_figure(comparison: Comparison, path: Path, titles: bool = True) -> None:
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for ax, split in zip(figure.subplots(1, 2, sharey=True), ("train", "test")):
        draw_aggregate(ax, comparison, split)
        ax.set(title=f"{split.capitalize()} levels", xlabel="steps")
    figure.axes[0].set_ylabel("mean normalised return")
    finish(figure, comparison, f"Over {len(comparison.shared_games)} game(s)" * titles, path)


def games_figure(comparison: Comparison, split: str, path: Path, titles: bool = True) -> None:
    columns, lines = min(PANELS_PER_ROW, len(comparison.games)), math.ceil(len(comparison.games) / PANELS_PER_ROW)
    figure = Figure(figsize=(max(6.5, 3.2 * columns), 2.6 * lines + 1), layout="constrained")
    for index, game in enumerate(comparison.games):
        ax = figure.add_subplot(lines, columns, index + 1)
        for label, (method, agent) in comparison.series().items():
            if len(rows := comparison.select(method=method, agent=agent, split=split, game=game)):
                plot_band(ax, comparison.edges[1:], curves(rows), label, **style(comparison, method, agent))
        if (runs := published_curves(comparison, game, split)) is not None:
            draw_published(ax, runs)
        ax.set(title=game.rpartition(":")[2], xlabel="steps", ylabel="" if index % columns else f"{split} return")
    finish(figure, comparison, f"{split.capitalize()} levels" * titles, path)


def write_figures(comparison: Comparison, out: Path, titles: bool = True) -> None:
    if comparison.shared_games:
        aggregate_figure(comparison, out / "figure1", titles)
    games_figure(comparison, "test", out / "figure5", titles)
    games_figure(comparison, "train", out / "figure6", titles)
