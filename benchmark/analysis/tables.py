"""The tables of a Comparison: returns by game, and normalised scores over games (Agarwal et al., 2021)."""

from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from benchmark.analysis.comparison import MEAN, Comparison
from benchmark.analysis.intervals import METRICS, Estimate, estimate, probability_of_improvement
from benchmark.analysis.markup import count, listed
from benchmark.analysis.selection import group

SIDES = {"test": "test return", "train": "train return", "gap": "gap (train − test)"}


class Table(NamedTuple):
    label: str
    title: str
    cells: pd.DataFrame  # of text


def why_missing(rows: pd.DataFrame) -> str:
    """For rows of scores that give no number. texts.yaml explains each reason."""
    return next(iter(rows["reason"][rows["final"].isna()]), "no runs")


def games_table(comparison: Comparison, measure: str, split: str) -> Table:
    """Mean ± sd, with a row for each game, and a column for each method or each of its agents."""
    rows = comparison.shown(split)
    cells = pd.DataFrame("no runs", comparison.games, rows["label"].unique()).rename_axis(columns="game")
    seeds = rows["seed"].nunique()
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
    title = f"{measure.replace('_', '-').capitalize()} {SIDES[split]}, mean ± sd over seeds"
    return Table(f"{measure}_{split}", title, cells)


def has_only_means(comparison: Comparison, method: str) -> bool:
    """One published number for a game is a mean over runs that we do not have."""
    return method.startswith("published: ") and min(map(len, comparison.normalised(method, "test"))) == 1


def improvement(comparison: Comparison, method: str, baseline: str, split: str) -> dict:
    """The chance that a run beats one of the baseline, or why there is none."""
    tasks = {run.method: run.settings[f"{split}_task"] for run in comparison.runs}
    if method in comparison.baselines:
        return Estimate().as_row("baseline")
    if baseline in tasks and tasks[baseline] != tasks[method]:
        return Estimate().as_row("other task")
    if has_only_means(comparison, baseline):
        return Estimate().as_row("only means")
    scores = comparison.normalised(method, split)
    chance = probability_of_improvement(scores, comparison.normalised(baseline, split))
    lacking = baseline if all(map(len, scores)) else method
    return chance.as_row(why_missing(comparison.of(lacking, split)))


def aggregates(comparison: Comparison, split: str) -> Iterator[dict]:
    """Normalised final returns over the shared games: a row for each method and metric, with its estimate."""
    for method in comparison.labels:
        source = "published" if method.startswith("published: ") else "measured"
        row = {"source": source, "method": method, "split": split}
        scores = comparison.normalised(method, split)
        missing = why_missing(comparison.of(method, split))
        for metric, statistic in METRICS.items():
            if metric not in ("mean", "median") and has_only_means(comparison, method):
                yield row | {"metric": metric} | Estimate().as_row("only means")
            else:
                yield row | {"metric": metric} | estimate(scores, statistic).as_row(missing)
        for baseline in comparison.baselines:
            metric = f"P(better than {comparison.labels[baseline]})"
            yield row | {"metric": metric} | improvement(comparison, method, baseline, split)


def pivot(comparison: Comparison, estimates: pd.DataFrame) -> pd.DataFrame:
    """The text of each estimate, in its method's row and its metric's column."""
    cells = estimates.pivot(index="method", columns="metric", values="text")
    cells = cells.loc[list(comparison.labels), estimates["metric"].unique()]
    return cells.rename(index=comparison.labels).rename_axis(index=None, columns="method")


def over_games(comparison: Comparison) -> str:
    return f"over {count(len(comparison.shared_games), 'game')}, with 95% intervals"


def split_tables(comparison: Comparison, estimates: pd.DataFrame) -> list[Table]:
    title = "Normalised final {} return " + over_games(comparison)
    return [Table(split, title.format(split), pivot(comparison, own)) for split, own in estimates.groupby("split")]


def csv_rows(comparison: Comparison, estimates: pd.DataFrame) -> pd.DataFrame:
    """Without the rows that a baseline has no number for, such as its chance of beating itself."""
    return estimates.drop(columns="text").query("not (method in @comparison.baselines and value.isna())")


def summary_table(comparison: Comparison) -> Table:
    """Raw returns on one game, or normalised ones over several."""
    cells = pd.DataFrame().rename_axis(columns="method")
    if len(comparison.games) == 1:
        for split in comparison.splits:
            cells[SIDES[split]] = games_table(comparison, "final", split).cells.iloc[0]
        return Table("summary", f"Final return on {comparison.games[0]}, mean ± sd over seeds", cells.rename_axis(None))
    for method, label in comparison.labels.items():
        for split, side in SIDES.items():
            reason = why_missing(comparison.of(method, split))
            cells.loc[label, side] = estimate(comparison.normalised(method, split)).text(reason)
    return Table("summary", f"Mean normalised final return {over_games(comparison)}", cells)


def returns_by_agent(comparison: Comparison) -> pd.DataFrame:
    """The rows of returns.csv."""
    keys = ["source", "measure", "split", "game", "method", "agent"]
    rows = comparison.scores[(comparison.scores["agent"] != MEAN) & comparison.scores["split"].isin(list(SIDES))]
    rows = rows.assign(diverged=rows["reason"] == "diverged")
    rows = rows.melt(rows.columns.difference(["final", "whole_run"]), ["final", "whole_run"], "measure")
    table = rows.groupby(keys)["value"].agg(mean="mean", sd="std", seeds="count")
    return table.assign(steps=comparison.steps, diverged=rows.groupby(keys)["diverged"].sum()).reset_index()


def settings_table(comparison: Comparison) -> Table:
    """The title has what the methods share, and the cells the rest. A flag that a method lacks is "not used"."""
    names = list(dict.fromkeys(name for run in comparison.runs for name in run.settings))
    cells = pd.DataFrame().rename_axis(columns="setting")
    for method, runs in group(comparison.runs).items():
        column = {"loss": listed(run.config["loss"] for run in runs)}
        column["device"] = listed(str(run.config["device"]) for run in runs)
        column["seeds"] = listed(run.seed for run in runs)
        for name in names:
            column[name] = listed(str(run.settings.get(name, "not used")) for run in runs)
        cells[comparison.labels[method]] = pd.Series(column)
    is_shared = cells.index.isin(names) & (cells.nunique(axis=1) == 1)
    shared = ", ".join(f"{name} = {value}" for name, value in cells[is_shared].iloc[:, 0].items())
    return Table("settings", f"Settings (all methods have {shared})", cells[~is_shared])
