"""Measure the study's runs, and write its page.

The geometry helps on a task if the joystick's whole-run return leads both controls', by intervals above 0.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.analysis.curves import bin_returns, final_return, read_metrics, whole_run_mean
from benchmark.analysis.intervals import Estimate, student
from benchmark.analysis.markup import markdown_table
from benchmark.analysis.plotting import save_figure
from benchmark.checks.verdicts import begun_run
from benchmark.studies.joystick import pictures
from benchmark.studies.joystick.design import SEARCH_SEED, Trial

CONTROLS = ("zero-one", "shuffled")
BINS = 20
DISTANCES = ["target_distance", "realised_distance", "common_distance"]


def measure(folder: Path) -> dict[str, float] | None:
    """Train returns over the whole run and in its last tenth, unseen ones there, and the mean size of an update.

    None for a run that is unfinished or damaged, which the sweep will resume or repair.
    """
    try:
        run = begun_run(folder)
    except ValueError:
        return None
    if run is None or run.steps < run.planned_steps:
        return None

    log = read_metrics(folder / "metrics.csv")
    return {
        "steps": run.steps,
        "whole_run": whole_run_mean(bin_returns(log, np.linspace(0, run.steps, BINS + 1))),
        "final": final_return(log, run.steps),
        "unseen": final_return(log, run.steps, "test"),
        **log.filter(DISTANCES).mean().to_dict(),
    }


def values(runs: pd.DataFrame, method: str, column: str = "whole_run") -> np.ndarray:
    return runs.loc[runs["method"] == method, column].dropna().to_numpy()


def lead(runs: pd.DataFrame, other: str) -> Estimate:
    return student(values(runs, "joystick"), values(runs, other))


def verdict(runs: pd.DataFrame) -> str:
    leads = [lead(runs, control) for control in CONTROLS]
    if all(own.low is not None and own.low > 0 for own in leads):
        return "helps"
    if all(own.high is not None and own.high < 0 for own in leads):
        return "hurts"
    return "makes no measurable difference"


def task_table(runs: pd.DataFrame) -> str:
    rows = [["method", "δ or clip", "seeds", "whole run", "the joystick's lead", "last tenth", "unseen, last tenth"]]
    for method in runs["method"].unique():
        own = runs[runs["method"] == method]
        row = [method, f"{own['step_size'].iloc[0]:g}", str(len(own)), student(values(runs, method)).text()]
        row.append("itself" if method == "joystick" else lead(runs, method).text())
        row += [student(values(runs, method, column)).text() for column in ("final", "unseen")]
        rows.append(row)
    return markdown_table(rows)


def write_report(trials: pd.DataFrame, missing: list[Trial], out: Path) -> None:
    """`trials` has a row for every finished run, the search's too."""
    trials.to_csv(out / "joystick.csv", index=False, float_format="%.4f")
    runs = trials[trials["seed"] != SEARCH_SEED]
    save_figure(pictures.returns_figure(runs), out / "returns")
    save_figure(pictures.stick_figure(), out / "stick")

    page = ["# The joystick study", "Mean returns, with 95% t intervals over seeds."]
    for trial in missing:
        warning = f"warning: {trial.method}-{trial.step_size} on {trial.task}, seed {trial.seed}, is unfinished"
        print(warning, file=sys.stderr)
        page.append(warning)

    page.append("![Returns](returns.png)")
    for task, own in runs.groupby("task", sort=False):
        section = [f"## {task}, {own['steps'].min():,} steps: the geometry {verdict(own)}", task_table(own)]
        print(*section, sep="\n")
        page += section
    page += ["## One update", "![Where WPO and KL move probability on the stick](stick.png)"]
    (out / "report.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    print(f"Report: {out / 'report.md'}")
