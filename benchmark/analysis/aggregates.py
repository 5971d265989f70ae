"""Normalised scores over all games (Agarwal et al., 2021): tables, figures, and the odds against a baseline."""

from pathlib import Path

import pandas as pd

from benchmark.analysis import intervals
from benchmark.analysis.comparison import MEASURES, Comparison, explain_missing, why_missing
from benchmark.analysis.curves import SPLITS
from benchmark.analysis.documents import Table, write_documents
from benchmark.analysis.grid import find_grids, grid_figure
from benchmark.analysis.markup import count, listed, markdown, write_csv
from benchmark.analysis.output import Output, line_style
from benchmark.analysis.score_figures import THRESHOLDS, Entry, intervals_figure, profiles_figure

INTRODUCTION = (
    "A normalised return is 0 for a trivial policy and 1 at about the best possible score, by the ranges of Cobbe et "
    "al. (2020). The mean and the median are over games. IQM is the mean of the middle half of all runs, and the "
    "optimality gap is how far a run falls short of 1 on average. Brackets are 95% stratified bootstrap intervals. "
    "They need two seeds, and with three they are still too narrow. The agents of a run are averaged into one score."
)
OTHER_TASK = "other task"


def measured_entry(comparison: Comparison, method: str, split: str, games: list[str]) -> Entry:
    scores = comparison.by_run(method, split, "normalised_final", games)
    return Entry(
        label=comparison.labels[method],
        scores=scores,
        estimates=intervals.aggregates(scores),
        style=line_style(comparison, method, points=THRESHOLDS),
        missing=why_missing(comparison.select(method, split)),
    )


def metrics_table(label: str, caption: str, entries: list[Entry], ranked: bool) -> Table:
    """A row for each method, and a column for each metric."""
    rows = [["method", *intervals.METRICS]]
    for entry in entries:
        rows.append([entry.label, *(estimate.text(3, entry.missing) for estimate in entry.estimates.values())])

    table = Table(label, caption + explain_missing(rows), rows)
    measured = [row for row, entry in enumerate(entries, 1) if not entry.is_published]
    if ranked:
        for column, metric in enumerate(intervals.METRICS, 1):
            table.embolden_best(((row, column) for row in measured), lowest=metric == "optimality gap")
    return table


def improvement_cell(comparison: Comparison, method: str, baseline: str, split: str, measure: str) -> str:
    if method == baseline:
        return "baseline"
    ours = {run.game: run.tasks[split] for run in comparison.runs_of(method)}
    theirs = {run.game: run.tasks[split] for run in comparison.runs_of(baseline)}
    if any(ours[game] != theirs[game] for game in comparison.shared_games):
        return OTHER_TASK

    scores = {name: comparison.normalised(name, split, measure) for name in (method, baseline)}
    for name, games in scores.items():
        if not all(map(len, games)):
            return why_missing(comparison.select(name, split))
    return intervals.probability_of_improvement(scores[method], scores[baseline]).text()


def improvement_table(comparison: Comparison, measure: str) -> Table:
    """IQM, and the probability of improvement over the baseline if there is one."""
    baseline = comparison.baseline
    rows = [["method", *(f"IQM, {split}" for split in SPLITS)]]
    if baseline:
        rows[0] += [f"P(better than {baseline}), {split}" for split in SPLITS]

    for method, label in comparison.labels.items():
        row = [label]
        for split in SPLITS:
            iqm = intervals.estimate(intervals.interquartile_mean, comparison.normalised(method, split, measure))
            row.append(iqm.text(3, why_missing(comparison.select(method, split))))
        if baseline:
            row += [improvement_cell(comparison, method, baseline, split, measure) for split in SPLITS]
        rows.append(row)

    name = measure.replace("_", "-")
    caption = f"Normalised {name} return: {comparison.protocol}."
    if baseline:
        caption += " P is the chance that a run beats one of the baseline's on a random game."
    if any(OTHER_TASK in row for row in rows):
        caption += " Other task: the method did not play the baseline's task, so the two are not compared."
    return Table(f"improvement-{name}", caption + explain_missing(rows), rows)


def write_estimates(comparison: Comparison, by_split: dict[str, list[Entry]], path: Path) -> None:
    rows = []
    for split, entries in by_split.items():
        for method, entry in zip(comparison.methods, entries):
            rows += [("measured", method, split, metric, *estimate) for metric, estimate in entry.estimates.items()]
    write_csv(pd.DataFrame(rows, columns=["source", "method", "split", "metric", "value", "low", "high"]), path)


def write_aggregates(comparison: Comparison, output: Output) -> list[str]:
    """Writes aggregates.csv, .md and .tex, and the figures. Returns their section of report.md."""
    games = comparison.shared_games
    if not games:
        return []
    over = f"over {count(len(games), 'game')}"

    by_split = {}
    tables = []
    for split in SPLITS:
        by_split[split] = [measured_entry(comparison, method, split, games) for method in comparison.methods]
        caption = f"Normalised final {split} return {over}, with 95% intervals: {comparison.protocol}."
        tables.append(
            metrics_table(f"normalised-{split}", caption, by_split[split], not comparison.tasks_differ(split))
        )
    tables += [improvement_table(comparison, measure) for measure in MEASURES]
    write_documents(output.path("aggregates"), tables, comparison.warnings)
    write_estimates(comparison, by_split, output.path("aggregates.csv"))

    parts = ["## Normalised scores", INTRODUCTION, markdown(f"The games are: {listed(games)}.")]
    if comparison.baseline is None:
        parts.append("No method is the unedited PPO, so there is no baseline. Name one with `--baseline`.")
    parts += [table.markdown() for table in tables]

    title = f"Normalised final return {over}, with 95% intervals"
    parts.append(output.save(intervals_figure(by_split), "intervals", title, comparison))
    title = f"Performance profiles {over}, with 95% bands"
    parts.append(output.save(profiles_figure(by_split), "profiles", title, comparison))
    if find_grids(comparison):
        title = f"Normalised final return {over} at each value of a flag, with 95% intervals"
        parts.append(output.save(grid_figure(comparison, by_split), "grid", title, comparison))
    return parts
