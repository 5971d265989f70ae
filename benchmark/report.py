"""Write report.md, with its figures and tables, for any folder of runs, finished or not."""

import re
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd
import tyro
from matplotlib.mathtext import MathTextParser

from benchmark.analysis import figures, tables
from benchmark.analysis.beside_published import add_table_1, with_published, write_beside_published
from benchmark.analysis.comparison import MEAN, Comparison, Options, compare
from benchmark.analysis.intervals import METRICS
from benchmark.analysis.markup import count, listed, mark_maths, markdown
from benchmark.analysis.output import Output, Table, replace_report
from benchmark.analysis.plotting import printed
from benchmark.analysis.published import DATA, EASY, RLIABLE, Protocol
from benchmark.analysis.robustness import read_evaluations, write_robustness
from benchmark.analysis.runs import SPLITS, find_runs
from benchmark.analysis.score_files import read_scores
from benchmark.analysis.selection import Expected
from benchmark.common.cli import Folder, UserError, parse, plain_errors, require

FINAL = "A run's final return is the mean over the episodes that ended in the last tenth of its steps."
WHOLE_RUN = "A run is cut into equal bins of steps, at most 100, and the bins' mean returns are averaged."
EQUAL_STEPS = "Two agents play twice the env steps of one. So here each of two agents is scored at half of its steps."
NORMALISED = (
    "A normalised return is 0 for a trivial policy and 1 at about the best possible score, by the ranges of Cobbe et "
    "al. (2020). The mean and the median are over games. IQM is the mean of the middle half of all runs, and the "
    "optimality gap is how far a run falls short of 1 on average. Brackets are 95% stratified bootstrap intervals. "
    "They need two seeds, and with three they are still too narrow. The agents of a run are averaged into one score."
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
    final = [tables.games_table(comparison, "final", split) for split in tables.SIDES]
    if comparison.shared_games or len(comparison.games) == 1:
        final.insert(0, tables.summary_table(comparison))
    whole_run = [tables.games_table(comparison, "whole_run", split) for split in SPLITS]
    output.csv("returns", add_table_1(comparison, whole_run[0], tables.returns_by_agent(comparison)))
    output.tables("returns", whole_run + final if output.paper else final + whole_run)

    shown = final[:1] if len(comparison.games) == 1 else final  # the summary of one game has all of its numbers
    sections = [["## Final returns", FINAL, *map(Table.markdown, shown)]]
    heading = "## Table 1: whole-run returns" if output.paper else "## Whole-run returns"
    sections.insert(0 if output.paper else 1, [heading, WHOLE_RUN, *map(Table.markdown, whole_run)])
    return sections


def write_curves(comparison: Comparison, stems: dict[str, str], columns: tuple[str, ...], output: Output) -> list[str]:
    """`stems` has the file name for each split."""
    parts = ["## Learning curves"]
    for split in [*stems, *columns]:
        name = tables.SIDES.get(split, split)
        stem = stems.get(split, re.sub(r"\W", "_", split) + "_curves")
        figure = figures.games_figure(comparison, split, name)
        parts.append(output.figure(stem, figure, f"Mean ± sd over seeds: {name}", comparison.protocol))
    if comparison.shared_games:
        title = f"Normalised return over {count(len(comparison.shared_games), 'game')}, mean ± sd"
        parts.append(
            output.figure("normalised_curves", figures.normalised_figure(comparison), title, comparison.protocol)
        )
    return parts


def write_aggregates(comparison: Comparison, output: Output) -> list[str]:
    estimates = tables.aggregates(comparison, list(SPLITS), list(METRICS))
    output.csv("aggregates", estimates.drop(columns="text"))
    written = []
    for split, own in estimates.groupby("split"):
        what = f"Normalised final {split} return"
        written.append(tables.estimates_table(comparison, f"normalised-{split}", what, own, "{metric}"))
    written += [tables.improvement_table(comparison, measure) for measure in ("final", "whole_run")]

    parts = ["## Normalised scores", NORMALISED, f"The games are: {listed(comparison.shared_games)}."]
    if comparison.baseline is None:
        parts.append("No method is the unedited PPO, so there is no baseline. Name one with `--baseline`.")
    parts += output.tables("aggregates", written)
    drawn = {
        "intervals": (figures.intervals_figure(comparison, estimates, "{metric}, {split}"), "Normalised final return"),
        "profiles": (figures.profiles_figure(comparison, list(SPLITS)), "Performance profiles"),
        "grid": (figures.grid_figure(comparison, estimates), "Normalised final return at each value of a flag"),
    }
    for name, (figure, what) in drawn.items():
        if figure:
            title = f"{what}, over {count(len(comparison.shared_games), 'game')}, with 95% intervals"
            parts.append(output.figure(name, figure, title, comparison.protocol))
    return parts


def find_published(comparison: Comparison, args: Args, files: dict[str, pd.DataFrame]) -> Comparison | None:
    """The runs beside the files of --published, or beside rliable's, or beside both if they have one protocol."""
    protocol = Protocol(*args.published_protocol)
    for name, scores in files.items():
        if not with_published(comparison, protocol, {name: scores}):
            reason = f"no method has runs of their protocol on their games. That is {protocol}"
            comparison.warn(f"The scores in {name} are left out: {reason} (see --published-protocol).")
    rliable = {RLIABLE: read_scores(DATA / "rliable_easy200_test.csv")}
    if protocol == EASY:
        return with_published(comparison, EASY, rliable | files)
    return with_published(comparison, protocol, files) or with_published(comparison, EASY, rliable)


def write_on_pixels(comparison: Comparison, args: Args, files: dict[str, pd.DataFrame], output: Output) -> list[str]:
    field = find_published(comparison, args, files)
    evaluations = read_evaluations(comparison)
    leading, other = write_returns(comparison, output)
    parts = leading + write_curves(comparison, {"test": "test_curves", "train": "train_curves"}, args.curves, output)
    if len(evaluations):
        parts += write_robustness(comparison, evaluations, output)
    if field:
        parts += write_beside_published(field, output)
    if comparison.shared_games:
        parts += write_aggregates(comparison, output)
    parts += other
    if len({len(run.agents) for run in comparison.runs if run.steps}) > 1:
        equal = [tables.games_table(replace(comparison, each_agent=False), "equal_steps", split) for split in SPLITS]
        for table in equal:
            table.caption += f" {EQUAL_STEPS}"
        parts += ["## At equal env steps", *output.tables("equal_steps", equal)]
    return parts


def write_on_wpo_spo(comparison: Comparison, columns: tuple[str, ...], output: Output) -> list[str]:
    """Its runs have only train returns, and each env has a length of its own."""
    rows = comparison.scores.query(f"agent == {MEAN} and split == 'train'").rename(columns={"game": "task"})
    runs = rows.assign(diverged=rows["reason"] == "diverged").groupby(["task", "method"], sort=False)
    table = runs["final"].agg(seeds="count", final_median="median", final_min="min", final_max="max")
    table = table.join(runs["final"].agg(final_mean="mean", final_se="sem"))
    table = table.join(runs["whole_run"].agg(whole_run_mean="mean", whole_run_se="sem"))
    table.insert(0, "steps", [round(comparison.edges[task][-1]) for task, _ in table.index])
    output.csv("wpo_spo", table.assign(diverged=runs["diverged"].sum()).reset_index(), "%.6g")

    by_env = [tables.games_table(comparison, measure, "train") for measure in ("final", "whole_run")]
    for own in by_env:  # a mean over envs would mix their scales
        own.cells = own.cells.drop(index="mean", errors="ignore")
    parts = ["## Returns", FINAL, *output.tables("wpo_spo_returns", by_env)]
    return parts + write_curves(comparison, {"train": "wpo_spo"}, columns, output)


def write_page(name: str, comparison: Comparison, parts: list[str], output: Output) -> None:
    for warning in comparison.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    size = f"{count(len({run.name for run in comparison.runs}), 'run')} on {count(len(comparison.games), 'game')}"
    warnings = "\n".join(f"- Warning: {markdown(warning)}" for warning in comparison.warnings)
    opening = [
        "# Procgen report" if comparison.runs[0].on_pixels else "# WPO and SPO runs",
        markdown(f"{size}: {comparison.protocol}. Steps are counted for each agent."),
        warnings or "No run is missing, and all have the same length and task.",
    ]
    output.write(name, [*opening, *parts, "## Settings", tables.settings_table(comparison).markdown()])


def check(args: Args) -> None:
    require(args.steps is None or args.steps >= 1, f"--steps must be 1 or more, not {args.steps}")
    for name in args.rename.values():
        try:
            MathTextParser("path").parse(printed(mark_maths(name)).replace("\n", " "))
        except ValueError as error:
            raise UserError(f"--rename {name!r} has maths that Matplotlib cannot draw: {error}") from None


def main(args: Args, expected: Expected | None = None) -> None:
    """`expected` holds a sweep's runs: a missing one is named, and none is scored past the steps that it asked for."""
    check(args)
    args = replace(args, curves=tuple(column.lower() for column in args.curves))
    files = {path.name: read_scores(path) for path in args.published}
    runs, errors = find_runs(args.runs.expanduser(), args.curves)
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    require(runs, f"{args.runs} holds no readable run (a folder with config.json and metrics.csv)")
    for column in args.curves:
        is_logged = any(column in log for run in runs for log in run.agents.values())
        require(is_logged, f"--curves {column!r} is not a column of any run's metrics.csv")

    folder = (args.out or args.runs).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    on_pixels = [run for run in runs if run.on_pixels]
    others = [run for run in runs if not run.on_pixels]
    with tempfile.TemporaryDirectory() as draft:
        comparison = compare(on_pixels or others, args, expected or {})
        comparison.warnings += [f"A run is left out: {error}" for error in errors]
        output = Output(Path(draft), args.titles, args.paper, comparison.warnings)
        if on_pixels:
            write_page("report.md", comparison, write_on_pixels(comparison, args, files, output), output)
        if on_pixels and others:  # the options were for the runs on pixels
            comparison = compare(others, Options(), {})
            output = replace(output, warnings=comparison.warnings)
            write_page("wpo_spo.md", comparison, write_on_wpo_spo(comparison, (), output), output)
        elif others:
            write_page("report.md", comparison, write_on_wpo_spo(comparison, args.curves, output), output)
        replace_report(Path(draft), folder, args.published)
    print(f"Report: {folder / 'report.md'}")
    require(not errors, f"the report leaves out {count(len(errors), 'unreadable run')}, named above")


if __name__ == "__main__":
    with plain_errors():
        main(parse(Args, __doc__))
