"""Tables of returns: final and whole-run, on test and training levels, and the gap between the two."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmark.analysis import intervals
from benchmark.analysis.comparison import GAP, MEASURES, Comparison, Series, explain_missing, why_missing
from benchmark.analysis.curves import SPLITS
from benchmark.analysis.documents import Table, write_documents
from benchmark.analysis.markup import count, write_csv
from benchmark.analysis.output import Output
from benchmark.analysis.published import GAMES, HARD, TABLE_1

SIDES = {"test": "test return", "train": "train return", GAP: "gap (train − test)"}
NOT_PUBLISHED = "not published"


@dataclass
class Returns:
    """The tables of returns.md."""

    summary: Table | None
    """final test return, train return and gap, with a row for each method"""
    final: list[Table]
    whole_run: list[Table]


def mean_and_deviation(values: np.ndarray, seeds: int = 0) -> str:
    """With the number of values, if that is less than `seeds`."""
    text = f"{values.mean():.2f}"
    if len(values) > 1:
        text += f" ± {values.std(ddof=1):.2f}"
    if len(values) < seeds:
        text += f" (n={len(values)})"
    return text


def cell(comparison: Comparison, rows: pd.DataFrame, measure: str) -> str:
    values = rows[measure].dropna().to_numpy()
    if not len(values):
        return why_missing(rows)
    return mean_and_deviation(values, comparison.scores["seed"].nunique())


def measured_column(comparison: Comparison, series: Series, measure: str, split: str) -> list[str]:
    """Its label, a cell for each game, and the mean over games."""
    games = [comparison.select(series.method, split, agent=series.agent, game=game) for game in comparison.games]
    cells = [cell(comparison, rows, measure) for rows in games]

    empty = [rows for rows in games if rows[measure].isna().all()]
    if empty:
        mean = why_missing(empty[0])
    else:
        mean = f"{np.mean([rows[measure].mean() for rows in games]):.2f}"
    return [series.label, *cells, mean]


def paper_column(method: str, games: list[str]) -> list[str]:
    """The same from the paper's Table 1."""
    numbers = dict(zip(GAMES, TABLE_1[method]))
    values = [numbers.get(game, np.nan) for game in games]
    values.append(float(np.mean(values)))
    return [f"published: {method}", *(NOT_PUBLISHED if np.isnan(value) else f"{value:.3f}" for value in values)]


def follows_the_paper(comparison: Comparison) -> bool:
    return comparison.follows(HARD, comparison.runs) and not set(GAMES).isdisjoint(comparison.games)


def games_table(comparison: Comparison, measure: str, split: str) -> Table:
    """A row for each game, and a column for each method and agent."""
    columns = [["game", *comparison.games, "mean"]]
    columns += [measured_column(comparison, series, measure, split) for series in comparison.series]
    measured = range(1, len(columns))

    name = measure.replace("_", "-")
    caption = f"{name.capitalize()} {SIDES[split]}, mean ± sd over seeds: {comparison.protocol}."
    if measure == "whole_run" and split == "test" and follows_the_paper(comparison):
        columns += [paper_column(method, comparison.games) for method in TABLE_1]
        caption += " Published numbers are from Table 1 of Xie et al. (2025), which has the same protocol and 3 seeds."

    rows = [list(row) for row in zip(*columns)]
    if len(comparison.games) == 1:  # one game needs no mean
        rows.pop()
    table = Table(f"{name}-{split}", caption + explain_missing(rows), rows)
    if is_ranked(comparison, split):
        for row in range(1, len(rows)):
            table.embolden_best((row, column) for column in measured)
    return table


def is_ranked(comparison: Comparison, split: str) -> bool:
    """A gap is not: a method that learns nothing has the smallest."""
    return split != GAP and not comparison.tasks_differ(split)


def summary_table(comparison: Comparison) -> Table | None:
    """Raw returns on one game, or normalised ones over several. None if those have no common scale."""
    rows = [["method", *SIDES.values()]]
    if len(comparison.games) == 1:
        caption = f"Final return on {comparison.games[0]}, mean ± sd over seeds"
        for series in comparison.series:
            sides = [comparison.select(series.method, split, agent=series.agent) for split in SIDES]
            rows.append([series.label, *(cell(comparison, side, "final") for side in sides)])
    elif comparison.shared_games:
        games = count(len(comparison.shared_games), "game")
        caption = f"Mean normalised final return over {games}, with 95% intervals"
        for method, label in comparison.labels.items():
            rows.append([label, *(normalised_cell(comparison, method, split) for split in SIDES)])
    else:
        return None

    table = Table("summary", f"{caption}: {comparison.protocol}.{explain_missing(rows)}", rows)
    for column, split in enumerate(SIDES, 1):
        if is_ranked(comparison, split):
            table.embolden_best((row, column) for row in range(1, len(rows)))
    return table


def normalised_cell(comparison: Comparison, method: str, split: str) -> str:
    mean = intervals.estimate(intervals.mean_over_games, comparison.normalised(method, split))
    return mean.text(3, missing=why_missing(comparison.select(method, split)))


def long_table(comparison: Comparison) -> pd.DataFrame:
    """One row for each number: ours, and then the paper's if the runs have its protocol."""
    keys = ["split", "game", "method", "agent"]
    scores = comparison.scores.melt(keys, list(MEASURES), "measure", "score")
    table = scores.groupby(["measure", *keys])["score"].agg(mean="mean", sd="std", seeds="count").reset_index()
    table.insert(0, "source", "measured")
    table["steps"] = comparison.steps
    if not follows_the_paper(comparison):
        return table

    common = {"source": "published", "measure": "whole_run", "split": "test", "seeds": 3, "steps": HARD.steps}
    published = []
    for method, values in TABLE_1.items():
        published += [common | {"game": game, "method": method, "mean": value} for game, value in zip(GAMES, values)]
    return pd.concat([table, pd.DataFrame(published)]).astype({"agent": "Int64"})


def write_returns(comparison: Comparison, output: Output) -> Returns:
    """Writes returns.csv, .md and .tex."""
    summary = summary_table(comparison)
    final = [games_table(comparison, "final", split) for split in SIDES]
    whole_run = [games_table(comparison, "whole_run", split) for split in SPLITS]

    tables = [summary, *final] if summary else final
    tables = whole_run + tables if output.paper else tables + whole_run
    path = output.path("returns")
    write_documents(path, tables, comparison.warnings)
    write_csv(long_table(comparison), path.with_suffix(".csv"))
    return Returns(summary, final, whole_run)
