"""The figures of a Comparison: curves, intervals and performance profiles."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmark.analysis.comparison import Comparison
from benchmark.analysis.intervals import performance_profile
from benchmark.analysis.markup import listed
from benchmark.analysis.plotting import PUBLISHED_BAND, draw_band, panels, printed
from benchmark.analysis.published import OPENAI_ENVS, OPENAI_LABEL, openai_curves, score_range
from benchmark.analysis.tables import has_only_means

MARKERS = "osv^D<>PX*hpd"
LINES = ("-", "--", ":", "-.")
MOST_WITHOUT_MARKERS = 4  # methods
THRESHOLDS = 200  # points on a profile


def line_style(comparison: Comparison, method: str, agent: int, points: int) -> dict[str, Any]:
    """A colour for each method, and a kind of line for each agent. Where methods are many, each also has a marker."""
    place = list(comparison.labels).index(method)
    kind = max(0, agent - 1) if comparison.on_pixels else place  # WPO's curve often lies under SPO's
    style = {"color": comparison.colours[method], "linestyle": LINES[kind % len(LINES)], "linewidth": 1.4}
    if len(comparison.labels) > MOST_WITHOUT_MARKERS:
        spacing = math.ceil(points / 5)
        start = spacing * place // len(comparison.labels)  # so that markers do not hide each other
        style |= {"marker": MARKERS[place % len(MARKERS)], "markersize": 4, "markevery": (start, spacing)}
    return style


def draw_curves(ax: Any, comparison: Comparison, split: str, games: list[str], normalise: bool) -> None:
    """The mean over `games`."""
    rows = comparison.shown(split).query("game in @games and reason != 'diverged'")
    if normalise:
        rows = rows.assign(curve=(rows["curve"] - rows["zero"]) / rows["span"])
    for (label, method, agent), own in rows.groupby(["label", "method", "agent"], sort=False):
        curves = [np.stack(of_game) for _, of_game in own.groupby("game")["curve"]]
        if len(curves) == len(games) and not np.isnan(curves[0]).all():
            style = line_style(comparison, method, agent, len(comparison.edges))
            draw_band(ax, comparison.edges[1:], curves, label=label, **style)
    if not ax.lines:
        ax.text(0.5, 0.5, "nothing to show", transform=ax.transAxes, ha="center", color="grey")
    ax.set_xlim(0, comparison.steps * 1.02)
    draw_openai(ax, comparison, split, games, normalise)


def draw_openai(ax: Any, comparison: Comparison, split: str, games: list[str], normalise: bool) -> None:
    by_game = []
    for game in games:
        runs = [run for run in comparison.runs if run.game == game]
        low, high = score_range(runs[0].tasks[split]) if normalise else (0, 1)
        by_game.append((openai_curves(runs, split, comparison.steps) - low) / (high - low))
    if min(map(len, by_game)) > 1:
        band = pd.concat(by_game).groupby(level=0).mean()
        theirs = OPENAI_ENVS[str(runs[0].tasks["train"].distribution_mode)]
        ours = {run.settings["num_envs"] for run in comparison.runs}
        label = OPENAI_LABEL if ours == {theirs} else f"{OPENAI_LABEL}, {theirs} envs to our {listed(ours)}"
        ax.fill_between(band.index, band.min(axis=1), band.max(axis=1), label=label, **PUBLISHED_BAND)


def games_figure(comparison: Comparison, split: str, quantity: str) -> Figure:
    figure = panels([game.rpartition(":")[2] for game in comparison.games], quantity)
    for game, ax in zip(comparison.games, figure.axes):
        draw_curves(ax, comparison, split, [game], normalise=False)
    return figure


def normalised_figure(comparison: Comparison) -> Figure:
    figure = panels(["Train", "Test"], "mean normalised return", height=3.4, margin=3)
    for split, ax in zip(("train", "test"), figure.axes):
        ax.sharey(figure.axes[0])
        draw_curves(ax, comparison, split, comparison.shared_games, normalise=True)
    return figure


def intervals_figure(comparison: Comparison, estimates: pd.DataFrame) -> Figure:
    """A panel for each metric, with a bar over each method's interval. Panels that have one `unit` share a scale."""
    methods = list(comparison.labels)
    labels = [printed(label, 40) for label in comparison.labels.values()]
    row_height = 0.1 + 0.17 * max(len(label.splitlines()) for label in labels)
    margin = 0.05 * min(40, max(map(len, labels)))
    figure = panels(list(estimates["metric"].unique()), "", 1.1 + row_height * len(methods), margin)
    scales: dict[str, Any] = {}
    for ax, (_, rows) in zip(figure.axes, estimates.groupby("metric", sort=False)):
        is_leftmost = figure.axes.index(ax) % 4 == 0
        ax.set_yticks(range(len(methods)), labels if is_leftmost else [""] * len(labels))
        ax.set_ylim(len(methods) - 0.5, -0.5)
        ax.use_sticky_edges = False
        if "unit" in rows:
            ax.set_xlabel(rows["unit"].iloc[0])
            ax.sharex(scales.setdefault(ax.get_xlabel(), ax))
        for row in rows.itertuples():
            place = methods.index(row.method)
            colour = comparison.colours[row.method]
            inside = "none" if row.method.startswith("published: ") else (colour, 0.55)
            ax.barh(place, row.high - row.low, 0.55, row.low, edgecolor=colour, facecolor=inside)
            ax.plot(row.value, place, "|", color="black", markersize=13)
            if np.isnan(row.value):
                ax.text(0.5, place, row.text, transform=ax.get_yaxis_transform(), ha="center", va="center")
    return figure


def profiles_figure(comparison: Comparison, splits: list[str]) -> Figure:
    scores = {(split, own): comparison.normalised(own, split) for split in splits for own in comparison.labels}
    every = np.concatenate([[0, 1], *(game for games in scores.values() for game in games)])
    thresholds = np.linspace(every.min() - 0.01, every.max(), THRESHOLDS)
    figure = panels([split.capitalize() for split in splits], "share of runs above τ", height=3.4, margin=3)
    for (split, method), games in scores.items():
        ax = figure.axes[splits.index(split)]
        ax.set_xlabel(f"normalised {split} return τ")
        if all(map(len, games)) and not has_only_means(comparison, method):
            value, low, high = performance_profile(games, thresholds)
            style = line_style(comparison, method, 2 if method.startswith("published: ") else 1, THRESHOLDS)
            ax.fill_between(thresholds, low, high, color=style["color"], alpha=0.12, linewidth=0)
            ax.plot(thresholds, value, label=comparison.labels[method], **style)
    return figure
