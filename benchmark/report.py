"""Write Figures 1, 5 and 6, Table 1, aggregate scores and report.md for any folder of runs, finished or not.

Runs of wpo_spo.py get curves and a table.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from benchmark.analysis.aggregates import write_aggregates
from benchmark.analysis.comparison import Case, Comparison, compare, find_method
from benchmark.analysis.figures import write_figures
from benchmark.analysis.page import make_page
from benchmark.analysis.runs import Run, find_runs
from benchmark.analysis.tables import write_tables
from benchmark.analysis.wpo_spo import write_folder_report
from benchmark.common.flags import Folder, parse


@dataclass
class Args:
    runs: tyro.conf.Positional[Path] = Path("runs")
    """a folder that holds run folders, at any depth"""
    out: Folder | None = None
    """where to write the report (default: the folder of runs)"""
    steps: int | None = None
    """score the first STEPS steps, and leave out shorter runs (default: the length that the runs share)"""
    baseline: str | None = None
    """the method that the others are compared with (default: PPO)"""
    methods: tuple[str, ...] = ()
    """show only these, in this order"""
    rename: dict[str, str] = field(default_factory=dict)
    """pairs of a method and the name to show, such as: ppo PPO dualadv 'PPO + Adv.'"""
    titles: bool = True
    """--no-titles leaves them off the figures, for a paper that has captions"""


def choose_baseline(comparison: Comparison, wanted: str | None) -> str | None:
    if wanted is None:
        ppo = {run.method for run in comparison.runs if run.settings["algorithm"] == "ppo"}
        return next((method for method in comparison.methods if method in ppo), None)
    now = {old: new for new, old in comparison.names.items() if new in comparison.methods}
    name = find_method(wanted, [*comparison.methods, *now], "--baseline")
    return name if name in comparison.methods else now[name]


def write_procgen_report(runs: list[Run], errors: list[str], out: Path, args: Args, expected: Iterable[Case]) -> Path:
    comparison = compare(runs, args.steps, expected, args.methods, args.rename)
    baseline = choose_baseline(comparison, args.baseline)
    for warning in comparison.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    comparison.warnings += [f"A run is left out: {error}" for error in errors]
    out.mkdir(parents=True, exist_ok=True)
    write_figures(comparison, out, args.titles)
    aggregates = write_aggregates(comparison, out, args.titles)
    page = make_page(comparison, write_tables(comparison, out), baseline, aggregates)
    (out / "report.md").write_text(page, encoding="utf-8")
    return out / "report.md"


def main(args: Args, expected: Iterable[Case] = ()) -> None:
    """`expected` holds the runs that should exist, so that even a method with no run at all is flagged."""
    folder, out = args.runs.expanduser(), (args.out or args.runs).expanduser()
    if args.steps is not None and args.steps < 1:
        sys.exit(f"error: --steps must be 1 or more, not {args.steps}")
    runs, errors = find_runs(folder)
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    if not runs:
        sys.exit(f"error: {folder} holds no readable run (a folder with config.json and metrics.csv)")
    pixels, others = ([run for run in runs if run.on_pixels == kind] for kind in (True, False))
    try:
        if pixels:
            print(f"Report: {write_procgen_report(pixels, errors, out, args, expected)}")
        if others:  # beside Procgen runs, the options are for those
            page, own = (out / "wpo_spo.md", Args()) if pixels else (out / "report.md", args)
            print(f"Report: {write_folder_report(others, page, own.steps, own.methods, own.rename, args.titles)}")
    except ValueError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: cannot write the report to --out {out}: {error}")
    if errors:
        sys.exit(f"error: the report leaves out {len(errors)} unreadable run(s), named above")


if __name__ == "__main__":
    main(parse(Args, __doc__))
