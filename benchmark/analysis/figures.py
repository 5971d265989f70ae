"""The figures of a Comparison: curves, intervals, performance profiles, and scores against a flag."""

import math
import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from benchmark.analysis.comparison import Comparison
from benchmark.analysis.intervals import performance_profile
from benchmark.analysis.markup import listed
from benchmark.analysis.plotting import PUBLISHED_BAND, add_legend, draw_band, mean_and_variance, printed
from benchmark.analysis.published import OPENAI_ENVS, OPENAI_LABEL, openai_curves, score_range
from benchmark.analysis.selection import method_order
from benchmark.analysis.tables import has_only_means

MARKERS = "osv^D<>PX*hpd"
LINES = ("-", "--", ":", "-.")
MOST_WITHOUT_MARKERS = 4  # methods
MOST_COLUMNS = 4  # of panels
THRESHOLDS = 200  # points on a profile


def panels(
    titles: list[str], height: float = 2.7, margin: float = 0, most: int = MOST_COLUMNS
) -> tuple[Figure, list[Axes]]:
    """A panel for each title, in rows of at most `most`. `margin` is the room for labels on their left, in inches."""
    columns = min(most, len(titles))
    rows = math.ceil(len(titles) / columns)
    figure = Figure(figsize=(max(7.5, 3.2 * columns + margin), height * rows + 0.3), layout="constrained")
    for place, title in enumerate(titles, 1):
        ax = figure.add_subplot(rows, columns, place)
        ax.set_title(printed(title, 36), fontsize=11, y=1)  # a fixed y spares Matplotlib a slow search
        ax.locator_params(nbins=5)
    return figure, figure.axes


def line_style(comparison: Comparison, method: str, agent: int, points: int) -> dict[str, Any]:
    """A colour for each method, and a kind of line for each agent. Where methods are many, each also has a marker."""
    place = list(comparison.labels).index(method)
    kind = max(0, agent - 1) if comparison.runs[0].on_pixels else place  # WPO's curve often lies under SPO's
    style = {"color": comparison.colours[method], "linestyle": LINES[kind % len(LINES)], "linewidth": 1.4}
    if len(comparison.labels) > MOST_WITHOUT_MARKERS:
        spacing = math.ceil(points / 5)
        start = spacing * place // len(comparison.labels)  # so that markers do not hide each other
        style |= {"marker": MARKERS[place % len(MARKERS)], "markersize": 4, "markevery": (start, spacing)}
    return style


def draw_curves(ax: Axes, comparison: Comparison, split: str, games: list[str], normalise: bool) -> dict[str, Any]:
    """The mean over `games`. Its band is the deviation of an average that takes one run from each. Returns the keys."""
    rows = comparison.shown
    rows = rows[(rows["split"] == split) & rows["game"].isin(games) & (rows["reason"] != "diverged")]
    steps = comparison.edges[games[0]][1:]
    keys: dict[str, Any] = {}
    for (label, method, agent), own in rows.groupby(["label", "method", "agent"], sort=False):
        curves = comparison.curves.to_numpy()[own.index]
        of_game = own["game"].to_numpy()
        if normalise:
            curves = (curves - own[["zero"]].to_numpy()) / own[["span"]].to_numpy()
        if np.isnan(curves).all() or len(set(of_game)) < len(games):
            continue
        means, variances = zip(*(mean_and_variance(curves[of_game == game]) for game in games))
        deviation = np.sqrt(np.sum(variances, axis=0)) / len(games)
        style = line_style(comparison, method, agent, len(steps))
        keys[label] = draw_band(ax, steps, np.mean(means, axis=0), deviation, label=label, **style)

    if not keys:
        ax.text(0.5, 0.5, "nothing to show", transform=ax.transAxes, ha="center", color="grey")
    ax.set(xlabel="steps" if ax in ax.figure.axes[-MOST_COLUMNS:] else "", xlim=(0, steps[-1] * 1.02))
    return keys | draw_openai(ax, comparison, split, games, normalise)


def draw_openai(ax: Axes, comparison: Comparison, split: str, games: list[str], normalise: bool) -> dict[str, Any]:
    by_game = []
    for game in games:
        runs = [run for run in comparison.runs if run.game == game]
        curves = openai_curves(runs, split, comparison.steps)
        if curves.empty:
            return {}
        low, high = score_range(runs[0].tasks[split]) if normalise else (0, 1)
        by_game.append((curves - low) / (high - low))

    band = pd.concat(by_game).groupby(level=0).mean()
    look = PUBLISHED_BAND | {"linewidth": 4} if len(band) == 1 else PUBLISHED_BAND  # one bin has no width
    ax.fill_between(band.index, band.min(axis=1), band.max(axis=1), label=OPENAI_LABEL, zorder=0, **look)
    theirs = OPENAI_ENVS[str(runs[0].tasks["train"].distribution_mode)]
    ours = {run.settings["num_envs"] for run in comparison.runs}
    label = OPENAI_LABEL if ours == {theirs} else f"{OPENAI_LABEL}, {theirs} envs to our {listed(ours)}"
    return {label: Patch(**PUBLISHED_BAND)}


def finish(figure: Figure, comparison: Comparison, keys: dict[str, Any]) -> Figure:
    """The legend names the methods in their order. The note is part of it, and so stays without the titles."""
    order = [*comparison.shown["label"].unique(), *keys]
    add_legend(figure, {label: keys[label] for label in order if label in keys}, comparison.note)
    return figure


def games_figure(comparison: Comparison, split: str, quantity: str) -> Figure:
    figure, axes = panels([game.rpartition(":")[2] for game in comparison.games])
    keys: dict[str, Any] = {}
    for game, ax in zip(comparison.games, axes):
        keys |= draw_curves(ax, comparison, split, [game], normalise=False)
        if ax.get_subplotspec().is_first_col():  # type: ignore[union-attr]
            ax.set_ylabel(printed(quantity))
    return finish(figure, comparison, keys)


def normalised_figure(comparison: Comparison) -> Figure:
    figure, (train, test) = panels(["Train", "Test"], height=3.2, margin=3)
    test.sharey(train)
    train.set_ylabel("mean normalised return")
    keys = draw_curves(train, comparison, "train", comparison.shared_games, normalise=True)
    keys |= draw_curves(test, comparison, "test", comparison.shared_games, normalise=True)
    return finish(figure, comparison, keys)


def intervals_figure(comparison: Comparison, estimates: pd.DataFrame, heading: str, most: int = MOST_COLUMNS) -> Figure:
    """A panel for each heading, with a bar over each method's interval. Panels that have one `unit` share a scale."""
    methods = list(estimates["method"].unique())
    labels = [printed(comparison.labels[method], 40) for method in methods]
    records = estimates.to_dict("records")
    titles = list(dict.fromkeys(heading.format(**record) for record in records))
    row_height = 0.1 + 0.17 * max(len(label.splitlines()) for label in labels)
    figure, axes = panels(titles, 1 + row_height * len(methods), 0.05 * min(40, max(map(len, labels))), most)
    for place, ax in enumerate(axes):
        ax.set_yticks(range(len(methods)), labels if place % most == 0 else [""] * len(labels))
        ax.set_ylim(len(methods) - 0.5, -0.5)
        ax.use_sticky_edges = False

    scales: dict[str, Axes] = {}
    for record in records:
        ax = axes[titles.index(heading.format(**record))]
        if "unit" in record and not ax.get_xlabel():
            ax.sharex(scales.setdefault(record["unit"], ax))
            ax.set_xlabel(record["unit"])
        place = methods.index(record["method"])
        colour = comparison.colours[record["method"]]
        inside = "none" if record["source"] == "published" else (colour, 0.55)
        ax.barh(place, record["high"] - record["low"], 0.55, record["low"], edgecolor=colour, facecolor=inside)
        ax.plot(record["value"], place, "|", color="black", markersize=13)
        if np.isnan(record["value"]):
            ax.text(0.5, place, record["text"], transform=ax.get_yaxis_transform(), ha="center", va="center")
    return finish(figure, comparison, {})


def improvement_figure(comparison: Comparison, chances: pd.DataFrame) -> Figure | None:
    known = chances.dropna(subset="value")
    if known.empty:
        return None
    figure = intervals_figure(comparison, known, "{metric}", most=3)
    for ax in figure.axes:
        ax.set_xlim(-0.02, 1.02)
        ax.axvline(0.5, color="grey", linestyle=":")
    return figure


def profiles_figure(comparison: Comparison, splits: list[str]) -> Figure:
    scores = {(split, own): comparison.normalised(own, split) for split in splits for own in comparison.labels}
    every = np.concatenate([[0, 1], *(game for games in scores.values() for game in games)])
    thresholds = np.linspace(every.min() - 0.01, every.max(), THRESHOLDS)

    figure, axes = panels([split.capitalize() for split in splits], height=3.4, margin=3)
    keys = {}
    for (split, method), games in scores.items():
        ax = axes[splits.index(split)]
        ax.set(xlabel=f"normalised {split} return τ", ylabel="share of runs above τ")
        if all(map(len, games)) and not has_only_means(comparison, method):
            value, low, high = performance_profile(games, thresholds)
            is_ours = any(run.method == method for run in comparison.runs)
            style = line_style(comparison, method, 1 if is_ours else 2, THRESHOLDS)
            ax.fill_between(thresholds, low, high, color=style["color"], alpha=0.12, linewidth=0)
            [keys[comparison.labels[method]]] = ax.plot(thresholds, value, **style)
    return finish(figure, comparison, keys)


def grid_figure(comparison: Comparison, estimates: pd.DataFrame) -> Figure | None:
    """IQM against each flag in names such as `dualadv alpha=3`. A method that lacks the flag is a level line."""
    names = {run.method: run.exp_name for run in comparison.runs if " [" not in run.method}
    points = []
    for method, name in names.items():
        for flag, value in re.findall(r" ([\w-]+)=(\S+)", name):
            points.append({"method": method, "flag": flag, "at": value, "line": name.replace(f" {flag}={value}", "")})
    grid = pd.DataFrame(points, columns=["method", "flag", "at", "line"])
    flags = grid["flag"][grid.duplicated(["flag", "line"])].unique()
    if not len(flags) or "test" in comparison.unranked:
        return None

    iqm = estimates[estimates["metric"] == "IQM"]
    places = [(flag, split) for flag in flags for split in iqm["split"].unique()]
    figure, axes = panels([f"IQM, {split}" for _, split in places], height=3.2, margin=3, most=2)
    keys = {}
    for (flag, split), ax in zip(places, axes):
        rows = iqm[iqm["split"] == split].merge(grid[grid["flag"] == flag], how="left")
        ticks = sorted(rows["at"].dropna().unique(), key=lambda value: method_order(f"={value}"))
        ax.set(xlabel=flag, xticks=range(len(ticks)), xticklabels=map(printed, ticks))
        for label, line in rows.assign(x=rows["at"].map(pd.Series(range(len(ticks)), ticks))).groupby("line"):
            line = line.sort_values("x")
            colour = comparison.colours[line["method"].iloc[0]]
            [keys[label]] = ax.plot(line["x"], line["value"], "o-", color=colour, label=label)
            ax.vlines(line["x"], line["low"], line["high"], color=colour)
        for method, value in rows[rows["line"].isna()][["method", "value"]].to_numpy():
            keys[comparison.labels[method]] = ax.axhline(value, color=comparison.colours[method], linestyle=":")
    return finish(figure, comparison, keys)
