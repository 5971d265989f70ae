"""The tables of a Comparison: returns by game, and normalised scores over games (Agarwal et al., 2021)."""

import itertools
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from benchmark.analysis import intervals
from benchmark.analysis.comparison import MEAN, Comparison
from benchmark.analysis.intervals import Estimate
from benchmark.analysis.markup import count, listed
from benchmark.analysis.output import Table
from benchmark.analysis.runs import SPLITS
from benchmark.analysis.selection import differing, group, setting_text

SIDES = {"test": "test return", "train": "train return", "gap": "gap (train − test)"}
MEASURE_NAMES = {"final": "Final", "whole_run": "Whole-run", "equal_steps": "Equal-steps"}


def why_missing(rows: pd.DataFrame) -> str:
    """One of REASONS, for rows of scores that give no number."""
    reasons = rows["reason"][rows["final"].isna()]
    return reasons.iloc[0] if len(reasons) else "no runs"


def cell(rows: pd.DataFrame, measure: str, seeds: int) -> str:
    """Mean ± sd, with the number of values if ours are fewer than `seeds`."""
    values = rows[measure].dropna().to_numpy()
    if not len(values):
        return why_missing(rows)
    text = f"{values.mean():.2f}"
    if len(values) > 1:
        text += f" ± {values.std(ddof=1):.2f}"
    if len(values) < seeds and rows["source"].iloc[0] == "measured":
        text += f" (n={len(values)})"
    return text


def spread(comparison: Comparison, rows: pd.DataFrame, measure: str, by: str) -> pd.DataFrame:
    """A row for each value of the column `by`, and a column for each label."""
    seeds = len({run.seed for run in comparison.runs})
    cells = pd.DataFrame("no runs", index=rows[by].unique(), columns=rows["label"].unique())
    for place, own in rows.groupby([by, "label"]):
        cells.at[place] = cell(own, measure, seeds)
    return cells


def games_table(comparison: Comparison, measure: str, split: str) -> Table:
    """A row for each game, and a column for each method, or for each of its agents."""
    rows = comparison.shown[comparison.shown["split"] == split]
    cells = spread(comparison, rows, measure, "game").sort_index().rename_axis(columns="game")
    if len(cells) > 1:
        means = rows.groupby(["game", "label"])[measure].mean().unstack().reindex(columns=cells.columns)
        first_reasons = cells.where(means.isna()).bfill().iloc[0]
        cells.loc["mean"] = first_reasons.fillna(means.mean().map("{:.2f}".format))

    name = MEASURE_NAMES[measure]
    caption = f"{name} {SIDES.get(split, split)}, mean ± sd over seeds: {comparison.caption}"
    ranked = {} if split in comparison.unranked else dict.fromkeys(cells, 1)
    return Table(f"{name.lower()}-{split}", caption, cells, ranked, across=True)


def row(comparison: Comparison, method: str, split: str, metric: str, found: Estimate, missing: str = "") -> dict:
    """One row of a table of estimates."""
    rows = comparison.of(method, split)
    source = "published" if "published" in set(rows["source"]) else "measured"
    text = found.text(2 if metric.startswith("P(") else 3, missing or why_missing(rows))
    numbers = dict(zip(found._fields, np.array(found, dtype=float)))
    return {"source": source, "method": method, "split": split, "metric": metric, **numbers, "text": text}


@cache
def aggregate(comparison: Comparison, method: str, split: str, metric: str, measure: str) -> dict:
    """Over the shared games. One published number for a game is a mean over runs that we do not have."""
    if metric not in ("mean", "median") and has_only_means(comparison, method):
        return row(comparison, method, split, metric, Estimate(None), "only means")
    found = intervals.estimate(intervals.METRICS[metric], comparison.normalised(method, split, measure))
    return row(comparison, method, split, metric, found)


def aggregates(comparison: Comparison, splits: list[str], metrics: list[str], measure: str = "final") -> pd.DataFrame:
    cases = itertools.product(splits, comparison.labels, metrics)
    return pd.DataFrame([aggregate(comparison, method, split, metric, measure) for split, method, metric in cases])


def has_only_means(comparison: Comparison, method: str) -> bool:
    is_ours = any(run.method == method for run in comparison.runs)
    return not is_ours and min(map(len, comparison.normalised(method, "test"))) == 1


def improvement(comparison: Comparison, method: str, other: str, split: str, measure: str = "final") -> dict:
    """A row of estimates: the chance that a run of `method` beats one of `other`."""
    metric = f"P(better than {comparison.labels[other]})"
    tasks = {(run.method, run.game): run.tasks[split] for run in comparison.runs}
    theirs = comparison.normalised(other, split, measure)
    if method == other:
        missing = "baseline"
    elif any(tasks.get((other, game), tasks[method, game]) != tasks[method, game] for game in comparison.shared_games):
        missing = "other task"
    elif has_only_means(comparison, other):
        missing = "only means"
    elif not all(map(len, theirs)):
        missing = why_missing(comparison.of(other, split))
    else:
        chance = intervals.probability_of_improvement(comparison.normalised(method, split, measure), theirs)
        return row(comparison, method, split, metric, chance)
    return row(comparison, method, split, metric, Estimate(None), missing)


def pivot(comparison: Comparison, estimates: pd.DataFrame, headings: Any) -> pd.DataFrame:
    """The text of each estimate, in its method's row and under its heading."""
    cells = estimates.assign(heading=headings).pivot(index="method", columns="heading", values="text")
    cells = cells.loc[estimates["method"].unique(), list(dict.fromkeys(headings))]
    return cells.rename(index=comparison.labels).rename_axis(index=None, columns="method")


def estimates_table(comparison: Comparison, label: str, what: str, estimates: pd.DataFrame, heading: str) -> Table:
    """`heading` makes a column's name from an estimate's split and metric."""
    headings = [heading.format(**own) for own in estimates.to_dict("records")]
    ranked = {}
    for name, split, metric in zip(headings, estimates["split"], estimates["metric"]):
        if split not in comparison.unranked and metric in intervals.METRICS:
            ranked[name] = -1 if metric == "optimality gap" else 1
    games = count(len(comparison.shared_games), "game")
    caption = f"{what} over {games}, with 95% intervals: {comparison.caption}"
    return Table(label, caption, pivot(comparison, estimates, headings), ranked)


def summary_table(comparison: Comparison) -> Table:
    """Raw returns on one game, or normalised ones over several."""
    if len(comparison.games) > 1:
        means = aggregates(comparison, list(SIDES), ["mean"])
        table = estimates_table(comparison, "summary", "Mean normalised final return", means, "{split}")
    else:
        cells = spread(comparison, comparison.shown, "final", "split").T[list(SIDES)].rename_axis(columns="method")
        caption = f"Final return on {comparison.games[0]}, mean ± sd over seeds: {comparison.caption}"
        table = Table("summary", caption, cells, dict.fromkeys(set(SIDES) - comparison.unranked, 1))
    table.cells = table.cells.rename(columns=SIDES)
    table.ranked = {SIDES[split]: sign for split, sign in table.ranked.items()}
    return table


def improvement_table(comparison: Comparison, measure: str) -> Table:
    """IQM, and the probability of improvement over the baseline if there is one."""
    estimates = aggregates(comparison, list(SPLITS), ["IQM"], measure)
    what = f"Normalised {MEASURE_NAMES[measure].lower()} return"
    if comparison.baseline:
        what += ", and the chance P that a run beats one of the baseline's on a random game,"
        for split in SPLITS:
            rows = [improvement(comparison, own, comparison.baseline, split, measure) for own in comparison.labels]
            estimates = pd.concat([estimates, pd.DataFrame(rows)])
    return estimates_table(comparison, f"improvement-{measure.replace('_', '-')}", what, estimates, "{metric}, {split}")


def returns_by_agent(comparison: Comparison) -> pd.DataFrame:
    """The rows of returns.csv."""
    keys = ["source", "measure", "split", "game", "method", "agent"]
    rows = comparison.scores[(comparison.scores["agent"] != MEAN) & comparison.scores["split"].isin(list(SIDES))]
    rows = rows.assign(diverged=rows["reason"] == "diverged")
    rows = rows.melt(rows.columns.difference(list(MEASURE_NAMES)), ["final", "whole_run"], "measure")
    table = rows.groupby(keys)["value"].agg(mean="mean", sd="std", seeds="count")
    return table.assign(steps=comparison.steps, diverged=rows.groupby(keys)["diverged"].sum()).reset_index()


def settings_table(comparison: Comparison) -> Table:
    """The caption has what the methods share, and the cells the rest. A flag that a method lacks is "not used"."""
    names = list(dict.fromkeys(name for run in comparison.runs for name in run.settings))
    columns = {}
    for method, runs in group(comparison.runs, lambda run: run.method).items():
        column = {"loss": listed(str(run.config["loss"]).removeprefix("Loss: ") for run in runs)}
        column["seeds"] = listed(run.seed for run in runs)
        column["device"] = listed(run.config["device"] for run in runs)
        for name in names:
            column[name] = listed(setting_text(run, name) for run in runs)
        columns[comparison.labels[method]] = column
    cells = pd.DataFrame(columns).rename_axis(columns="setting")

    is_shared = cells.index.isin(names) & (cells.nunique(axis=1) == 1) & ~cells.index.isin(differing(comparison.runs))
    shared = ", ".join(f"{name} = {value}" for name, value in cells[is_shared].iloc[:, 0].items())
    return Table("settings", f"All methods have {shared}.", cells[~is_shared])
