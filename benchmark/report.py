"""Write report.md, with its figures and tables, for any folder of runs, finished or not."""

import re
import sys
import tempfile
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd
import tyro
from matplotlib.mathtext import MathTextParser

from benchmark.analysis import figures, tables
from benchmark.analysis.beside_published import add_table_1, with_games, with_published
from benchmark.analysis.comparison import Comparison, Options, compare
from benchmark.analysis.intervals import METRICS
from benchmark.analysis.markup import count, escaped, listed, mark_maths, markdown
from benchmark.analysis.output import Output, Table, replace_report
from benchmark.analysis.plotting import printed
from benchmark.analysis.published import Protocol
from benchmark.analysis.robustness import read_evaluations, write_robustness
from benchmark.analysis.runs import SPLITS, find_runs
from benchmark.analysis.score_files import read_scores
from benchmark.analysis.selection import Expected
from benchmark.common.cli import Folder, UserError, parse, plain_errors, require

FINAL = "A run's final return is the mean over the episodes that ended in the last tenth of its steps."
WHOLE_RUN = "A run is cut into equal bins of steps, at most 100, and the bins' mean returns are averaged."
EQUAL_STEPS = "Two agents play twice the env steps of one. So here each of two agents is scored at half of its steps."
PUBLISHED = "Published runs come from other code. They may have been scored after training, and not in its last tenth."
NORMALISED = (
    "A normalised return is 0 for a trivial policy and 1 at about the best possible score, by the ranges of Cobbe et "
    "al. (2020). The mean and the median are over games. IQM is the mean of the middle half of all runs, and the "
    "optimality gap is how far a run falls short of 1 on average. P is the chance that a run beats one of the baseline "
    "on a random game. Brackets are 95% stratified bootstrap intervals. They need two seeds, and with three they are "
    "still too narrow. The agents of a run are averaged into one score."
)


@dataclass
class Args(Options):
    runs: tyro.conf.Positional[Path] = Path("runs")
    """a folder that holds run folders, at any depth"""
    out: Folder | None = None
    """where to write the report (default: the folder of runs)"""
    published: tuple[Path, ...] = ()
    """CSV files of other papers' final test returns, to show beside the runs"""
    published_protocol: tuple[Literal["easy", "hard"], int, int] = ("easy", 200, 25_000_000)
    """how those were trained: the mode, the number of levels and the steps"""
    titles: bool = True
    """--no-titles leaves them off the figures, for a paper that has captions"""


def write_returns(comparison: Comparison, output: Output) -> list[list[str]]:
    """The sections on final and whole-run returns, with the leading one first."""
    final = [tables.games_table(comparison, "final", split) for split in comparison.splits]
    if comparison.shared_games or len(comparison.games) == 1:
        final.insert(0, tables.summary_table(comparison))
    whole_run = [tables.games_table(comparison, "whole_run", split) for split in comparison.splits if split in SPLITS]
    output.csv("returns", add_table_1(comparison, whole_run[0], tables.returns_by_agent(comparison)))
    output.tables("returns", whole_run + final if output.paper else final + whole_run)

    shown = final[:1] if len(comparison.games) == 1 else final  # the summary of one game has all of its numbers
    sections = [["## Final returns", FINAL, *map(Table.markdown, shown)]]
    heading = "## Table 1: whole-run returns" if output.paper else "## Whole-run returns"
    sections.insert(0 if output.paper else 1, [heading, WHOLE_RUN, *map(Table.markdown, whole_run)])
    return sections


def write_curves(comparison: Comparison, output: Output) -> Iterator[str]:
    for split in comparison.scores.query("split != 'gap'")["split"].unique():
        name = tables.SIDES.get(split, split)
        figure = figures.games_figure(comparison, split, name)
        stem = re.sub(r"\W", "_", split)
        yield output.figure(f"{stem}_curves", figure, f"Mean ± sd over seeds: {name}", comparison.protocol)
    if comparison.shared_games:
        title = f"Normalised return over {count(len(comparison.shared_games), 'game')}, mean ± sd"
        yield output.figure("normalised_curves", figures.normalised_figure(comparison), title, comparison.protocol)


def write_aggregates(comparison: Comparison, output: Output) -> list[str]:
    estimates = pd.concat([tables.aggregates(comparison, split) for split in SPLITS])
    output.csv("aggregates", tables.csv_rows(comparison, estimates))
    written = output.tables("aggregates", tables.split_tables(comparison, estimates))
    return [games_line(comparison), *written, *draw_aggregates(comparison, estimates, output)]


def write_beside_published(field: Comparison, output: Output) -> list[str]:
    estimates = tables.aggregates(field, "test")
    output.csv("beside_published", with_games(field, tables.csv_rows(field, estimates)))
    by_game = tables.games_table(field, "final", "test")
    written = output.tables("beside_published", [*tables.split_tables(field, estimates), by_game])
    drawn = draw_aggregates(field, estimates, replace(output, prefix="beside_published_"))
    return [games_line(field), *written, *drawn]


def games_line(comparison: Comparison) -> str:
    return f"The games are: {listed(comparison.shared_games)}."


def draw_aggregates(comparison: Comparison, estimates: pd.DataFrame, output: Output) -> Iterator[str]:
    scores = estimates[estimates["metric"].isin(list(METRICS))]
    figure = figures.intervals_figure(comparison, scores.assign(metric=scores["metric"] + ", " + scores["split"]))
    games = f"over {count(len(comparison.shared_games), 'game')}, with 95% intervals"
    yield output.figure("intervals", figure, f"Normalised final return {games}", comparison.protocol)
    figure = figures.profiles_figure(comparison, list(estimates["split"].unique()))
    yield output.figure("profiles", figure, f"Performance profiles {games}", comparison.protocol)


def write_sections(comparison: Comparison, field: Comparison | None, output: Output) -> list[str]:
    """`field` is the same runs beside published ones."""
    evaluations = read_evaluations(comparison)
    size = f"{count(len({run.name for run in comparison.runs}), 'run')} on {listed(comparison.games)}"
    parts = [markdown(f"{size}: {comparison.protocol}. Steps are counted for each agent.")]
    leading, other = write_returns(comparison, output)
    parts += [*leading, "## Learning curves", *write_curves(comparison, output)]
    if len(evaluations):
        parts += write_robustness(comparison, evaluations, output)
    if field:
        parts += ["## Beside published results", PUBLISHED, *write_beside_published(field, output)]
    if comparison.shared_games:
        parts += ["## Normalised scores", NORMALISED, *write_aggregates(comparison, output)]
    parts += other

    if len({len(run.agents) for run in comparison.runs if run.steps}) > 1:
        by_run = copy(comparison)
        by_run.each_agent = False
        by_run.note += f" {EQUAL_STEPS}"
        equal = [tables.games_table(by_run, "equal_steps", split, label=split) for split in SPLITS]
        parts += ["## At equal env steps", *output.tables("equal_steps", equal)]
    return [*parts, "## Settings", tables.settings_table(comparison).markdown()]


def main(args: Args, expected: Expected | None = None) -> None:
    """`expected` holds a sweep's runs: a missing one is named, and none is scored past the steps that it asked for."""
    for name in args.rename.values():
        try:
            MathTextParser("path").parse(printed(mark_maths(name)).replace("\n", " "))
        except ValueError as error:
            raise UserError(f"--rename {name!r} has maths that Matplotlib cannot draw: {error}") from None
    args.curves = tuple(column.lower() for column in args.curves)
    files = {path.name: read_scores(path) for path in args.published}
    runs, errors = find_runs(args.runs.expanduser(), args.curves)
    require(runs, "\n".join([f"{args.runs} holds no readable run, with config.json and metrics.csv", *errors]))
    for column in args.curves:
        is_logged = any(column in log for run in runs for log in run.agents.values())
        require(is_logged, f"--curves {column!r} is not a column of any run's metrics.csv")

    warnings = [f"A run is left out: {error}" for error in errors]
    comparisons = compare(runs, args, expected or {}, warnings)
    field = with_published(comparisons[0], Protocol(*args.published_protocol), files) if comparisons else None
    folder = (args.out or args.runs).expanduser()
    with tempfile.TemporaryDirectory() as draft:
        parts = []
        for comparison in comparisons:
            output = Output(Path(draft), args.titles, args.paper, warnings)
            if not comparison.on_pixels:
                parts.append(f"# {markdown(comparison.games[0])}")
                output.prefix = re.sub(r"[^\w-]", "_", comparison.games[0]) + "_"
            parts += write_sections(comparison, field if comparison.on_pixels else None, output)

        for warning in dict.fromkeys(warnings):
            print(f"warning: {escaped(warning, str)}", file=sys.stderr)
        bullets = "\n".join(f"- Warning: {markdown(warning)}" for warning in dict.fromkeys(warnings))
        output.write("report.md", ["# Report", bullets or "No run is missing or unequal.", *parts])
        replace_report(Path(draft), folder, args.published)
    print(f"Report: {folder / 'report.md'}")
    require(not errors, f"the report leaves out {count(len(errors), 'unreadable run')}, named above")


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
