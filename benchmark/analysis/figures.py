"""Learning curves: test and train return on each game, and their normalised mean over games."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from benchmark.analysis import openai
from benchmark.analysis.comparison import NOT_COMPARABLE, Comparison
from benchmark.analysis.curves import fill_gaps
from benchmark.analysis.markup import count
from benchmark.analysis.output import Output, line_style
from benchmark.analysis.plotting import PUBLISHED_BAND, add_legend, draw_band, plot_band
from benchmark.analysis.published import score_range

PANELS_PER_ROW = 4


def published_curves(comparison: Comparison, game: str, split: str) -> pd.DataFrame | None:
    """OpenAI's runs, if all of ours on this game had their tasks."""
    runs = [run for run in comparison.runs if run.game == game]
    tasks = runs[0].tasks
    for run in runs:
        if run.tasks["train"] != tasks["train"] or run.tasks[split] != tasks[split] or not run.is_from_scratch:
            return None
    return openai.returns(tasks, split, comparison.steps)


def published_mean(comparison: Comparison, split: str) -> pd.DataFrame | None:
    """The same, normalised and averaged over the shared games."""
    games = []
    for game in comparison.shared_games:
        runs = published_curves(comparison, game, split)
        task = next(run.tasks[split] for run in comparison.runs if run.game == game)
        bounds = score_range(task)
        if runs is None or bounds is None:
            return None
        low, high = bounds
        games.append((runs - low) / (high - low))
    return pd.concat(games).groupby(level=0).mean()


def draw_published(ax: Axes, runs: pd.DataFrame | None) -> None:
    if runs is None:
        return
    look = dict(PUBLISHED_BAND)
    if len(runs) == 1:  # one bin has no width
        look["linewidth"] = 4
    ax.fill_between(runs.index, runs.min(axis=1), runs.max(axis=1), label=openai.LABEL, zorder=0, **look)


def stacked(curves: pd.Series) -> np.ndarray:
    """(seeds, bins)"""
    return np.array([fill_gaps(curve) for curve in curves])


def finish(figure: Figure, comparison: Comparison, splits: list[str]) -> None:
    """Give the panels one range of steps, and the figure its legend."""
    for ax in figure.axes:
        ax.set_xlim(0, comparison.steps * 1.02)
        if not any(np.isfinite(line.get_ydata()).any() for line in ax.lines):
            ax.text(0.5, 0.5, "nothing to show", transform=ax.transAxes, ha="center", color="grey")

    keys: dict[str, Line2D | Patch] = {}
    for series in comparison.series:
        label = series.label
        if "train" in splits and comparison.runs_of(series.method)[0].chooses_its_levels:
            label += f" (train return {NOT_COMPARABLE}, so not drawn)"
        style = line_style(comparison, series.method, series.agent)
        style.pop("markevery", None)
        keys[label] = Line2D([], [], **style)
    if any(band.get_label() == openai.LABEL for ax in figure.axes for band in ax.collections):
        keys[openai.LABEL] = Patch(**PUBLISHED_BAND)
    add_legend(figure, keys)


def draw_mean_over_games(ax: Axes, comparison: Comparison, split: str) -> None:
    """The band is the deviation of an average that takes one independent run from each game."""
    for series in comparison.series:
        rows = comparison.select(series.method, split, agent=series.agent)
        rows = rows[rows["game"].isin(comparison.shared_games)]
        games = [pd.DataFrame(stacked(runs["normalised_curve"])) for _, runs in rows.groupby("game")]
        if not games:
            continue

        mean = np.mean([game.mean(skipna=False) for game in games], axis=0)
        variance = np.sum([game.var(skipna=False) for game in games], axis=0) / len(games) ** 2
        style = line_style(comparison, series.method, series.agent)
        draw_band(ax, comparison.edges[1:], mean, np.sqrt(variance), series.label, **style)
    draw_published(ax, published_mean(comparison, split))


def normalised_figure(comparison: Comparison) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    splits = ["train", "test"]
    for ax, split in zip(figure.subplots(1, 2, sharey=True), splits):
        draw_mean_over_games(ax, comparison, split)
        ax.set(title=split.capitalize(), xlabel="steps")
    figure.axes[0].set_ylabel("mean normalised return")
    finish(figure, comparison, splits)
    return figure


def games_figure(comparison: Comparison, split: str) -> Figure:
    columns = min(PANELS_PER_ROW, len(comparison.games))
    lines = math.ceil(len(comparison.games) / PANELS_PER_ROW)
    figure = Figure(figsize=(max(7.5, 3.3 * columns), 2.6 * lines + 1.2), layout="constrained")
    for index, game in enumerate(comparison.games):
        ax = figure.add_subplot(lines, columns, index + 1)
        for series in comparison.series:
            rows = comparison.select(series.method, split, agent=series.agent, game=game)
            if len(rows):
                style = line_style(comparison, series.method, series.agent)
                plot_band(ax, comparison.edges[1:], stacked(rows["curve"]), series.label, **style)
        draw_published(ax, published_curves(comparison, game, split))

        ax.set(title=game.rpartition(":")[2], xlabel="steps")
        if index % columns == 0:
            ax.set_ylabel(f"{split} return")
    finish(figure, comparison, [split])
    return figure


def write_curves(comparison: Comparison, output: Output) -> list[str]:
    """Writes the figures, and returns the Markdown that shows them."""
    images = []
    for split in ("test", "train"):
        title = f"{split.capitalize()} return, mean ± sd over seeds"
        images.append(output.save(games_figure(comparison, split), f"{split}_curves", title, comparison))
    if comparison.shared_games:
        title = f"Normalised return over {count(len(comparison.shared_games), 'game')}, mean ± sd"
        images.append(output.save(normalised_figure(comparison), "normalised_curves", title, comparison))
    return images
