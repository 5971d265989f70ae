"""Write Figures 1, 5 and 6, Table 1, aggregate scores and report.md for any folder of runs, finished or not.

Runs of wpo_spo.py get curves and a table.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import tyro

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmark.analysis.aggregates import write_aggregates
from benchmark.analysis.comparison import Case, Comparison, compare, find_method
from benchmark.analysis.figures import write_figures
from benchmark.analysis.page import make_page
from benchmark.analysis.runs import Run, find_runs
from benchmark.analysis.tables import write_tables
from benchmark.flags import Folder
from benchmark.studies.any_runs import read_runs, write_folder_report


@dataclass
class Args:
    runs: tyro.conf.Positional[Path] = Path("runs")
    """a folder that holds run folders, at any depth"""
    out: Folder | None = None
    """where to write the report (default: the folder of runs)"""
    steps: float | None = None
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


def main(args: Args, expected: Iterable[Case] = (), warnings: Iterable[str] = ()) -> None:
    """`expected` holds the runs that should exist, so that even a method with no run at all is flagged."""
    folder, out = args.runs.expanduser(), (args.out or args.runs).expanduser()
    if args.steps is not None and not 1 <= args.steps < 2**63:
        sys.exit(f"error: --steps must be finite and 1 or more, not {args.steps}")
    runs, errors = find_runs(folder)
    others, more_errors = read_runs(folder)
    errors = list(dict.fromkeys(errors + more_errors))
    for error in errors:
        print(f"error: {error}", file=sys.stderr)
    if not (runs or others):
        sys.exit(f"error: {folder} holds no readable run (a folder with config.json and metrics.csv)")
    try:
        if others:
            name = "wpo_spo.md" if runs else "report.md"
            choices = (args.methods, args.rename) if not runs else ((), {})
            steps = args.steps and int(args.steps) or None
            print(f"Report: {write_folder_report(others, out / name, None if runs else steps, *choices, args.titles)}")
    except ValueError as error:
        if not runs:
            sys.exit(f"error: {error}")
        print(f"warning: the WPO/SPO runs are left out: {error}", file=sys.stderr)
    except OSError as error:
        sys.exit(f"error: cannot write the report to --out {out}: {error}")
    if runs:
        write_procgen_report(runs, errors, out, args, expected, warnings)
    if errors:
        sys.exit(f"error: the report leaves out {len(errors)} unreadable run(s), named above")


def write_procgen_report(
    runs: list[Run], errors: list[str], out: Path, args: Args, expected: Iterable[Case], warnings: Iterable[str]
) -> None:
    try:
        comparison = compare(runs, args.steps and int(args.steps) or None, expected, args.methods, args.rename)
        baseline = choose_baseline(comparison, args.baseline)
    except ValueError as error:
        sys.exit(f"error: {error}")
    comparison.warnings += warnings
    for warning in comparison.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    comparison.warnings += [f"A run is left out: {error}" for error in errors]
    try:
        out.mkdir(parents=True, exist_ok=True)
        write_figures(comparison, out, args.titles)
        aggregates = write_aggregates(comparison, out, args.titles)
        page = make_page(comparison, write_tables(comparison, out), baseline, aggregates)
        (out / "report.md").write_text(page, encoding="utf-8")
    except OSError as error:
        sys.exit(f"error: cannot write the report to --out {out}: {error}")
    print(f"Report: {out / 'report.md'}")


if __name__ == "__main__":
    main(tyro.cli(Args, description=__doc__))
