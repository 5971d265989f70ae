"""Measure the study's runs, and write its page.

The mark: geometry helps on a task if the joystick's whole-run return leads both controls', by intervals above 0.
"""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.analysis.curves import bin_returns, final_return, read_metrics, whole_run_mean
from benchmark.analysis.intervals import Estimate, student
from benchmark.analysis.markup import markdown_table
from benchmark.analysis.plotting import save_figure
from benchmark.studies.joystick import pictures
from benchmark.studies.joystick.design import SEARCH_SEED

CONTROLS = ("zero-one", "shuffled")


def measure(folder: Path) -> dict[str, float]:
    """Train returns over the whole run and in its last tenth, unseen ones there, and the mean size of an update."""
    log = read_metrics(folder / "metrics.csv")
    steps = int(log["global_step"].max())
    return {
        "steps": steps,
        "whole_run": whole_run_mean(bin_returns(log, np.linspace(0, steps, 21))),
        "final": final_return(log, steps),
        "unseen": final_return(log, steps, "test"),
        **log.filter(["target_distance", "realised_distance", "common_distance"]).mean().to_dict(),
    }


def values(runs: pd.DataFrame, method: str, column: str = "whole_run") -> np.ndarray:
    return runs.loc[runs["method"] == method, column].dropna().to_numpy()


def lead(runs: pd.DataFrame, other: str) -> Estimate:
    return student(values(runs, "joystick"), values(runs, other))


def verdict(runs: pd.DataFrame) -> str:
    leads = [lead(runs, control) for control in CONTROLS]
    if all((own.low or 0) > 0 for own in leads):
        return "helps"
    return "hurts" if all((own.high or 0) < 0 for own in leads) else "does not meet the mark"


def task_table(runs: pd.DataFrame) -> str:
    rows = [["method", "δ or clip", "seeds", "whole run", "the joystick's lead", "last tenth", "unseen, last tenth"]]
    for method, own in runs.groupby("method", sort=False):
        whole, *last = (student(values(runs, str(method), name)).text() for name in ("whole_run", "final", "unseen"))
        behind = "–" if method == "joystick" else lead(runs, str(method)).text()
        rows.append([str(method), f"{own['step_size'].iloc[0]:g}", str(len(own)), whole, behind, *last])
    return markdown_table(rows)


def write_report(trials: pd.DataFrame, out: Path) -> Path:
    """`trials` has a row for every run, the search's too."""
    trials.to_csv(out / "joystick.csv", index=False, float_format="%.4f")
    runs = trials[trials["seed"] != SEARCH_SEED]
    page = ["# The joystick study", "Mean returns, with 95% t intervals over seeds.", "![Returns](returns.png)"]
    for task, own in runs.groupby("task", sort=False):
        section = [f"## {task}, {own['steps'].min():,} steps: the geometry {verdict(own)}", task_table(own)]
        print(*section, sep="\n")
        page += section
    save_figure(pictures.returns_figure(runs), out / "returns")
    save_figure(pictures.stick_figure(), out / "stick")
    page += ["## One update", "![Where WPO and KL move probability on the stick](stick.png)"]
    (out / "report.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    return out / "report.md"
