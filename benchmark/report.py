"""Write report.md, with its figures and tables, for any folder of runs, finished or not."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import tyro

from benchmark.analysis import beside_published
from benchmark.analysis.beside_published import Source
from benchmark.analysis.comparison import Selection, compare
from benchmark.analysis.equal_terms import Case
from benchmark.analysis.markup import count
from benchmark.analysis.output import Output
from benchmark.analysis.page import write_report
from benchmark.analysis.runs import Run, find_runs
from benchmark.analysis.score_files import read_scores
from benchmark.analysis.tasks import Protocol
from benchmark.analysis.wpo_spo import find_results, write_wpo_spo_report
from benchmark.common.flags import Folder, parse

CSV_FILES = ("returns", "aggregates", "wpo_spo", beside_published.NAME, f"{beside_published.NAME}_2")


@dataclass
class Args:
    runs: tyro.conf.Positional[Path] = Path("runs")
    """a folder that holds run folders, at any depth"""
    out: Folder | None = None
    """where to write the report (default: the folder of runs)"""
    steps: int | None = None
    """score the first STEPS steps, and leave out shorter runs (default: the length that the runs share)"""
    baseline: str | None = None
    """the method that the others are compared with (default: the runs of our unedited PPO)"""
    methods: tuple[str, ...] = ()
    """show only these methods, in this order"""
    games: tuple[str, ...] = ()
    """show only these games"""
    rename: dict[str, str] = field(default_factory=dict)
    """pairs of a method and the name to show, such as: ppo PPO dualadv 'PPO + Adv.'"""
    published: tuple[Path, ...] = ()
    """CSV files of other papers' final test returns, to show beside the runs"""
    published_protocol: tuple[Literal["easy", "hard"], int, int] = ("easy", 200, 25_000_000)
    """how those were trained: the mode, the number of levels and the steps"""
    paper: bool = False
    """lead with the whole-run mean, and name the files for the paper's Figures 1, 5 and 6 and Table 1"""
    titles: bool = True
    """--no-titles leaves them off the figures, for a paper that has captions"""


def warn(warnings: Iterable[str]) -> None:
    for warning in dict.fromkeys(warnings):
        print(f"warning: {warning}", file=sys.stderr)


def read_sources(args: Args, output: Output) -> list[Source]:
    """The files of --published."""
    written = {output.path(name).with_suffix(".csv").resolve() for name in CSV_FILES}
    sources = []
    for path in dict.fromkeys(args.published):
        if path.expanduser().resolve() in written:
            raise ValueError(f"the report would write over --published {path}. Rename it, or choose another --out.")
        sources.append(Source(path.name, Protocol(*args.published_protocol), read_scores(path)))
    return sources


def report_on_pixels(
    runs: list[Run], selection: Selection, expected: Iterable[Case], sources: list[Source], output: Output, errors: list
) -> Path:
    comparison = compare(runs, selection, expected)
    comparison.warnings += beside_published.find_unused(comparison, sources)
    warn(comparison.warnings)
    comparison.warnings += [f"A run is left out: {error}" for error in errors]
    return write_report(comparison, sources, output)


def report_on_wpo_spo(runs: list[Run], selection: Selection, page: Path, titles: bool) -> Path:
    warnings: list[str] = []
    results = find_results(runs, selection, warnings)
    warn(warnings)
    return write_wpo_spo_report(results, warnings, page, titles)


def write_reports(args: Args, output: Output, expected: Iterable[Case]) -> list[str]:
    """Returns what is wrong with the runs that could not be read. Raises ValueError for a bad option."""
    if args.steps is not None and args.steps < 1:
        raise ValueError(f"--steps must be 1 or more, not {args.steps}")
    sources = read_sources(args, output)
    runs, errors = find_runs(args.runs.expanduser())
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    if not runs:
        raise ValueError(f"{args.runs} holds no readable run (a folder with config.json and metrics.csv)")

    selection = Selection(args.steps, args.methods, args.games, args.rename, args.baseline)
    on_pixels = [run for run in runs if run.on_pixels]
    others = [run for run in runs if not run.on_pixels]
    if on_pixels:
        print(f"Report: {report_on_pixels(on_pixels, selection, expected, sources, output, errors)}")
    if on_pixels and others:  # the options were for the runs on pixels
        print(f"Report: {report_on_wpo_spo(others, Selection(), output.folder / 'wpo_spo.md', args.titles)}")
    elif others:
        print(f"Report: {report_on_wpo_spo(others, selection, output.folder / 'report.md', args.titles)}")
    return errors


def main(args: Args, expected: Iterable[Case] = ()) -> None:
    """`expected` holds the runs that should exist, so that even a method with no run at all is flagged."""
    output = Output((args.out or args.runs).expanduser(), args.titles, args.paper)
    try:
        errors = write_reports(args, output, expected)
    except ValueError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: cannot write the report to --out {output.folder}: {error}")
    if errors:
        sys.exit(f"error: the report leaves out {count(len(errors), 'unreadable run')}, named above")


if __name__ == "__main__":
    main(parse(Args, __doc__))
