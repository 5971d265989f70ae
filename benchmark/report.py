"""Write report.md, with its figures and tables, for any folder of runs, finished or not."""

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

from benchmark.analysis import figures, robustness, tables
from benchmark.analysis.beside_published import with_games, with_published, with_table_1
from benchmark.analysis.comparison import Comparison, Options, compare
from benchmark.analysis.intervals import METRICS
from benchmark.analysis.markup import count, escaped, listed, mark_maths, markdown
from benchmark.analysis.output import TEXTS, Output, replace_report
from benchmark.analysis.plotting import printed
from benchmark.analysis.published import Protocol
from benchmark.analysis.runs import SPLITS, find_runs
from benchmark.analysis.score_files import read_scores
from benchmark.analysis.selection import Expected
from benchmark.cli import UserError, parse, plain_errors, require

EQUAL_STEPS = " Two agents play twice the env steps of one. So here each of two agents is scored at half of its steps."


@dataclass
class Args(Options):
    runs: tyro.conf.Positional[Path] = Path("runs")
    """a folder that holds run folders, at any depth"""
    out: Path | None = None
    """where to write the report (default: the folder of runs)"""
    published: tuple[Path, ...] = ()
    """CSV files of other papers' final test returns, to show beside the runs"""
    published_protocol: tuple[Literal["easy", "hard"], int, int] = ("easy", 200, 25_000_000)
    """how those were trained: the mode, the number of levels and the steps"""
    titles: bool = True
    """--no-titles leaves them off the figures, for a paper that has captions"""


def write_returns(output: Output) -> dict[str, list[str]]:
    comparison = output.comparison
    final = [tables.games_table(comparison, "final", split) for split in comparison.splits]
    if comparison.shared_games or len(comparison.games) == 1:
        final.insert(0, tables.summary_table(comparison))
    whole_run = [tables.games_table(comparison, "whole_run", split) for split in comparison.splits if split in SPLITS]
    whole_run[0], rows = with_table_1(comparison, whole_run[0], tables.returns_by_agent(comparison))
    output.csv("returns", rows)
    output.tables("returns", whole_run + final if output.paper else final + whole_run)
    shown = final[:1] if len(comparison.games) == 1 else final  # the summary of one game has all of its numbers
    section = "table1" if output.paper else "whole_run"
    return {"final": list(map(output.markdown, shown)), section: list(map(output.markdown, whole_run))}


def write_curves(output: Output) -> Iterator[str]:
    comparison = output.comparison
    for split in comparison.scores.query("split != 'gap'")["split"].unique():
        name = tables.SIDES.get(split, split)
        figure = figures.games_figure(comparison, split, name)
        yield output.figure(f"{split}_curves", figure, f"Mean ± sd over seeds: {name}")
    if comparison.shared_games:
        title = f"Normalised return over {count(len(comparison.shared_games), 'game')}, mean ± sd"
        yield output.figure("normalised_curves", figures.normalised_figure(comparison), title)


def write_aggregates(output: Output) -> Iterator[str]:
    comparison = output.comparison
    estimates = pd.DataFrame(row for split in SPLITS for row in tables.aggregates(comparison, split))
    output.csv("aggregates", tables.csv_rows(comparison, estimates))
    yield f"The games are: {listed(comparison.shared_games)}."
    yield from output.tables("aggregates", tables.split_tables(comparison, estimates))
    yield from draw_aggregates(output, estimates)


def write_beside_published(output: Output) -> Iterator[str]:
    field = output.comparison
    estimates = pd.DataFrame(tables.aggregates(field, "test"))
    output.csv("beside_published", with_games(field, tables.csv_rows(field, estimates)))
    by_game = tables.games_table(field, "final", "test")
    yield from output.tables("beside_published", [*tables.split_tables(field, estimates), by_game])
    yield from draw_aggregates(output, estimates, "beside_published_")


def draw_aggregates(output: Output, estimates: pd.DataFrame, prefix: str = "") -> Iterator[str]:
    comparison = output.comparison
    scores = estimates[estimates["metric"].isin(list(METRICS))]
    figure = figures.intervals_figure(comparison, scores.assign(metric=scores["metric"] + ", " + scores["split"]))
    yield output.figure(f"{prefix}intervals", figure, f"Normalised final return {tables.over_games(comparison)}")
    figure = figures.profiles_figure(comparison, list(estimates["split"].unique()))
    yield output.figure(f"{prefix}profiles", figure, f"Performance profiles {tables.over_games(comparison)}")


def write_sections(output: Output, field: Comparison | None) -> Iterator[str]:
    """`field` is the same runs beside published ones."""
    comparison = output.comparison
    evaluations = robustness.read_evaluations(comparison)
    sections = write_returns(output) | {"curves": list(write_curves(output))}
    sections["settings"] = output.tables("settings", [tables.settings_table(comparison)])
    if len(evaluations):
        sections["robustness"] = robustness.write_robustness(output, evaluations)
    if field:
        sections["beside_published"] = list(write_beside_published(replace(output, comparison=field)))
    if comparison.shared_games:
        sections["aggregates"] = list(write_aggregates(output))
    if len({len(run.agents) for run in comparison.runs if run.steps}) > 1:
        by_run = copy(comparison)
        by_run.each_agent = False
        by_run.note += EQUAL_STEPS
        equal = [tables.games_table(by_run, "equal_steps", split)._replace(label=split) for split in SPLITS]
        sections["equal_steps"] = replace(output, comparison=by_run).tables("equal_steps", equal)

    if not comparison.on_pixels:
        yield f"# {markdown(comparison.games[0])}"
    size = f"{count(len({run.name for run in comparison.runs}), 'run')} on {listed(comparison.games)}"
    yield markdown(f"{size}: {comparison.protocol}. Steps are counted for each agent.")
    for name in filter(sections.get, TEXTS["sections"]):
        yield TEXTS["sections"][name]
        yield from sections[name]


def main(args: Args, expected: Expected | None = None) -> None:
    """`expected` holds a sweep's runs: a missing one is named, and none is scored past the steps that it asked for."""
    for name in args.rename.values():
        try:
            MathTextParser("path").parse(printed(mark_maths(name)).replace("\n", " "))
        except ValueError as error:
            raise UserError(f"--rename {name!r} has maths that Matplotlib cannot draw: {error}") from None
    args.curves = tuple(map(str.lower, args.curves))
    files = {path.name: read_scores(path) for path in args.published}
    runs, errors = find_runs(args.runs, args.curves)
    require(runs, "\n".join([f"{args.runs} holds no readable run, with config.json and metrics.csv", *errors]))
    unknown = set(args.curves).difference(*(run.agents[1] for run in runs))
    require(not unknown, f"--curves {listed(unknown)} is not a column of any run's metrics.csv")

    warnings = [f"A run is left out: {error}" for error in errors]
    comparisons = list(compare(runs, args, expected or {}, warnings))
    field = with_published(comparisons[0], Protocol(*args.published_protocol), files) if comparisons else None
    with tempfile.TemporaryDirectory() as draft:
        parts: list[str] = []
        for own in comparisons:
            parts += write_sections(Output(own, Path(draft), args.titles, args.paper), field if own.on_pixels else None)
        for warning in dict.fromkeys(warnings):
            print(f"warning: {escaped(warning, str)}", file=sys.stderr)
        bullets = "\n".join(f"- Warning: {markdown(warning)}" for warning in dict.fromkeys(warnings))
        page = ["# Report", bullets or "No run is missing or unequal.", *parts]
        Path(draft, "report.md").write_text("\n\n".join(page) + "\n", "utf-8")
        replace_report(Path(draft), args.out or args.runs, args.published)
    print(f"Report: {(args.out or args.runs) / 'report.md'}")
    require(not errors, f"the report leaves out {count(len(errors), 'unreadable run')}, named above")


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
