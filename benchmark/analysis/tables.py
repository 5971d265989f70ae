"""The tables of a Comparison: returns by game, and normalised scores over games (Agarwal et al., 2021)."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from benchmark.analysis import intervals
from benchmark.analysis.comparison import MEAN, Comparison
from benchmark.analysis.intervals import METRICS, Estimate
from benchmark.analysis.markup import count, listed
from benchmark.analysis.output import Table
from benchmark.analysis.selection import group

SIDES = {"test": "test return", "train": "train return", "gap": "gap (train − test)"}


def why_missing(rows: pd.DataFrame) -> str:
    """One of output.REASONS, for rows of scores that give no number."""
    return next(iter(rows["reason"][rows["final"].isna()]), "no runs")


def games_table(comparison: Comparison, measure: str, split: str) -> Table:
    """Mean ± sd, with a row for each game, and a column for each method or each of its agents."""
    rows = comparison.shown(split)
    seeds = rows["seed"].nunique()
    cells = pd.DataFrame("no runs", comparison.games, rows["label"].unique()).rename_axis(columns="game")
    for place, own in rows.groupby(["game", "label"]):
        values = own[measure].dropna()
        cells.at[place] = f"{values.mean():.2f}" if len(values) else why_missing(own)
        if len(values) > 1:
            cells.at[place] += f" ± {values.std():.2f}"
        if 0 < len(values) < seeds and own["source"].iloc[0] == "measured":
            cells.at[place] += f" (n={len(values)})"
    if len(cells) > 1:
        means = rows.groupby(["game", "label"])[measure].mean().unstack().reindex(columns=cells.columns)
        first_reasons = cells.where(means.isna()).bfill().iloc[0]
        cells.loc["mean"] = first_reasons.fillna(means.mean().map("{:.2f}".format))

    name = measure.replace("_", "-").capitalize()
    return Table(f"{measure}_{split}", f"{name} {SIDES[split]}, mean ± sd over seeds: {comparison.caption}", cells)


def estimates_of(comparison: Comparison, method: str, split: str, metrics: Iterable[str]) -> Iterator[tuple]:
    """Each metric's name, its estimate, and what stands in for one that has no value."""
    scores = comparison.normalised(method, split)
    missing = why_missing(comparison.of(method, split))
    for metric in metrics:
        if metric not in ("mean", "median") and has_only_means(comparison, method):
            yield metric, Estimate(None), "only means"
        else:
            yield metric, intervals.estimate(METRICS[metric], scores), missing
    if metrics != METRICS:
        return

    tasks = {run.method: run.settings.get(f"{split}_task") for run in comparison.runs}
    for other in comparison.baselines:
        metric = f"P(better than {comparison.labels[other]})"
        if method in comparison.baselines:
            yield metric, Estimate(None), "baseline"
        elif tasks.get(other, tasks[method]) != tasks[method]:
            yield metric, Estimate(None), "other task"
        elif has_only_means(comparison, other):
            yield metric, Estimate(None), "only means"
        else:
            chance = intervals.probability_of_improvement(scores, comparison.normalised(other, split))
            yield metric, chance, missing if not all(map(len, scores)) else why_missing(comparison.of(other, split))


def has_only_means(comparison: Comparison, method: str) -> bool:
    """One published number for a game is a mean over runs that we do not have."""
    return method.startswith("published: ") and min(map(len, comparison.normalised(method, "test"))) == 1


def aggregates(comparison: Comparison, split: str, metrics: Iterable[str] = METRICS) -> pd.DataFrame:
    """Normalised final returns over the shared games, with a row for each method and metric."""
    rows = []
    for method in comparison.labels:
        for metric, found, missing in estimates_of(comparison, method, split, metrics):
            source = "published" if method.startswith("published: ") else "measured"
            row = {"source": source, "method": method, "split": split, "metric": metric}
            rows.append(row | found.as_row(missing))
    return pd.DataFrame(rows)


def pivot(comparison: Comparison, estimates: pd.DataFrame) -> pd.DataFrame:
    """The text of each estimate, in its method's row and its metric's column."""
    cells = estimates.pivot(index="method", columns="metric", values="text")
    cells = cells.loc[list(comparison.labels), estimates["metric"].unique()]
    return cells.rename(index=comparison.labels).rename_axis(index=None, columns="method")


def estimates_table(comparison: Comparison, label: str, what: str, estimates: pd.DataFrame) -> Table:
    caption = f"{what} over {count(len(comparison.shared_games), 'game')}, with 95% intervals: {comparison.caption}"
    return Table(label, caption, pivot(comparison, estimates))


def summary_table(comparison: Comparison) -> Table:
    """Raw returns on one game, or normalised ones over several."""
    if len(comparison.games) > 1:
        means = pd.concat([aggregates(comparison, split, ["mean"]).assign(metric=SIDES[split]) for split in SIDES])
        return estimates_table(comparison, "summary", "Mean normalised final return", means)
    columns = {SIDES[split]: games_table(comparison, "final", split).cells.iloc[0] for split in comparison.splits}
    caption = f"Final return on {comparison.games[0]}, mean ± sd over seeds: {comparison.caption}"
    return Table("summary", caption, pd.DataFrame(columns).rename_axis(index=None, columns="method"))


def returns_by_agent(comparison: Comparison) -> pd.DataFrame:
    """The rows of returns.csv."""
    keys = ["source", "measure", "split", "game", "method", "agent"]
    rows = comparison.scores[(comparison.scores["agent"] != MEAN) & comparison.scores["split"].isin(list(SIDES))]
    rows = rows.assign(diverged=np.equal(rows["reason"], "diverged"))
    rows = rows.melt(rows.columns.difference(["final", "whole_run"]), ["final", "whole_run"], "measure")
    table = rows.groupby(keys)["value"].agg(mean="mean", sd="std", seeds="count")
    return table.assign(steps=comparison.steps, diverged=rows.groupby(keys)["diverged"].sum()).reset_index()


def settings_table(comparison: Comparison) -> Table:
    """The caption has what the methods share, and the cells the rest. A flag that a method lacks is "not used"."""
    names = dict.fromkeys(name for run in comparison.runs for name in run.settings)
    columns = {}
    for method, runs in group(comparison.runs, lambda run: run.method).items():
        column = {"loss": listed(run.config["loss"] for run in runs)}
        column["device"] = listed(str(run.config["device"]) for run in runs)
        column["seeds"] = listed(run.seed for run in runs)
        for name in names:
            column[name] = listed(str(run.settings.get(name, "not used")) for run in runs)
        columns[comparison.labels[method]] = column
    cells = pd.DataFrame(columns).rename_axis(columns="setting")

    is_shared = cells.index.isin(list(names)) & (cells.nunique(axis=1) == 1)
    shared = ", ".join(f"{name} = {value}" for name, value in cells[is_shared].iloc[:, 0].items())
    return Table("settings", f"All methods have {shared}.", cells[~is_shared])
