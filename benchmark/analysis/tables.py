"""The tables of a Comparison: returns by game, and normalised scores over games (Agarwal et al., 2021)."""

import itertools
from collections.abc import Iterator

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


def games_table(comparison: Comparison, measure: str, split: str, label: str = "") -> Table:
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
    caption = f"{name} {SIDES[split]}, mean ± sd over seeds: {comparison.caption}"
    return Table(label or f"{measure}_{split}", caption, cells)


def estimates_of(comparison: Comparison, method: str, split: str) -> Iterator[tuple]:
    """Each metric's name, its estimate, and what stands in for one that has no value."""
    scores = comparison.normalised(method, split)
    missing = why_missing(comparison.of(method, split))
    for metric, statistic in METRICS.items():
        if metric not in ("mean", "median") and has_only_means(comparison, method):
            yield metric, Estimate(None), "only means"
        else:
            yield metric, intervals.estimate(statistic, scores), missing


def improvement(comparison: Comparison, method: str, baseline: str, split: str) -> tuple[Estimate, str]:
    """The chance that a run beats one of the baseline, and what stands in for it if it has no value."""
    tasks = {run.method: run.settings.get(f"{split}_task") for run in comparison.runs}
    if method in comparison.baselines:
        return Estimate(None), "baseline"
    if tasks.get(baseline, tasks[method]) != tasks[method]:
        return Estimate(None), "other task"
    if has_only_means(comparison, baseline):
        return Estimate(None), "only means"

    scores = comparison.normalised(method, split)
    chance = intervals.probability_of_improvement(scores, comparison.normalised(baseline, split))
    lacking = baseline if all(map(len, scores)) else method
    return chance, why_missing(comparison.of(lacking, split))


def has_only_means(comparison: Comparison, method: str) -> bool:
    """One published number for a game is a mean over runs that we do not have."""
    return method.startswith("published: ") and min(map(len, comparison.normalised(method, "test"))) == 1


def aggregates(comparison: Comparison, split: str) -> pd.DataFrame:
    """Normalised final returns over the shared games, with a row for each method and metric."""
    rows = []
    for method in comparison.labels:
        estimates = list(estimates_of(comparison, method, split))
        for baseline in comparison.baselines:
            metric = f"P(better than {comparison.labels[baseline]})"
            estimates.append((metric, *improvement(comparison, method, baseline, split)))
        source = "published" if method.startswith("published: ") else "measured"
        for metric, found, missing in estimates:
            rows.append({"source": source, "method": method, "split": split, "metric": metric} | found.as_row(missing))
    return pd.DataFrame(rows)


def pivot(comparison: Comparison, estimates: pd.DataFrame) -> pd.DataFrame:
    """The text of each estimate, in its method's row and its metric's column."""
    cells = estimates.pivot(index="method", columns="metric", values="text")
    cells = cells.loc[list(comparison.labels), estimates["metric"].unique()]
    return cells.rename(index=comparison.labels).rename_axis(index=None, columns="method")


def estimates_table(comparison: Comparison, label: str, what: str, estimates: pd.DataFrame) -> Table:
    caption = f"{what} over {count(len(comparison.shared_games), 'game')}, with 95% intervals: {comparison.caption}"
    return Table(label, caption, pivot(comparison, estimates))


def split_tables(comparison: Comparison, estimates: pd.DataFrame) -> list[Table]:
    splits = estimates.groupby("split")
    return [estimates_table(comparison, split, f"Normalised final {split} return", own) for split, own in splits]


def csv_rows(comparison: Comparison, estimates: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that a baseline has no number for, such as its chance of beating itself."""
    return estimates.drop(columns="text").query("not (method in @comparison.baselines and value.isna())")


def summary_table(comparison: Comparison) -> Table:
    """Raw returns on one game, or normalised ones over several."""
    if len(comparison.games) > 1:
        means = []
        for split, method in itertools.product(SIDES, comparison.labels):
            mean = intervals.estimate(intervals.mean_over_games, comparison.normalised(method, split))
            text = mean.text(why_missing(comparison.of(method, split)))
            means.append({"method": method, "metric": SIDES[split], "text": text})
        return estimates_table(comparison, "summary", "Mean normalised final return", pd.DataFrame(means))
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
