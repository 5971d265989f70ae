"""Measure the runs of the maze presets, and write their page."""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

from benchmark.analysis.curves import read_metrics
from benchmark.analysis.markup import markdown, spreadsheet
from benchmark.analysis.plotting import save_figure
from benchmark.analysis.runs import Run
from benchmark.checks.verdicts import Folders, begun_run
from benchmark.evaluation.saved import load_policies
from benchmark.folders.formats import read_state
from benchmark.studies.maze import measures, pictures, tables
from benchmark.sweeps.presets import HARMLESS_MAZE, MAZE
from ppo_procgen import RunError, require

LONG_METHOD = "dualadv-long"


def networks_of(run: Run) -> list[Any]:
    """The sweep has trained them, with scripts that its user named."""
    return [policy.network for policy in load_policies(run.path, trust=True)]


def finished_run(folder: Path, env_id: str) -> Run:
    require(env_id in tables.SUFFIXES, "it is not one of the mazes. report.py takes any env")
    run = begun_run(folder)
    if run is None:
        raise RunError("it has not started")
    require(run.steps >= run.planned_steps, f"it has {run.planned_steps - run.steps:,} steps to go")
    return run


def measure_run(run: Run) -> dict[str, float]:
    """The mean over the run's agents, which are not independent."""
    networks = networks_of(run)
    policies = map(measures.as_policy, networks)
    by_agent = [measures.measure(policy, run.tasks["train"], run.tasks["test"]) for policy in policies]
    means = pd.DataFrame(by_agent).mean().to_dict()
    if len(networks) == 2:
        means |= measures.swaps(networks, run.tasks["test"])

    cpu_seconds = round(read_state(run.path)["cpu_seconds"])
    return {"steps": run.steps, "collapsed": int(bool(run.collapse)), "cpu_seconds": cpu_seconds, **means}


def measure_all(folders: Folders) -> tuple[pd.DataFrame, list[str]]:
    """A row for each finished run, and a warning about each of the others."""
    rows = []
    warnings = []
    for (method, env_id, seed), folder in folders.items():
        try:
            run = finished_run(folder, env_id)
            label = method + tables.SUFFIXES[env_id]
            case = {"label": label, "run": run, "method": method, "env_id": env_id, "seed": seed}
            rows.append(case | measure_run(run))
        except (RunError, ValueError) as error:
            warnings.append(f"warning: {method} on {env_id}, seed {seed}, is left out: {error}")
    return pd.DataFrame(rows), warnings


def log_of(run: Run) -> pd.DataFrame:
    return read_metrics(run.path / "metrics.csv")


def returns_section(runs: pd.DataFrame, out: Path) -> list[str]:
    section = ["## Returns", tables.returns_table(runs)]
    shown = runs[(runs["env_id"] != HARMLESS_MAZE) & (runs["method"] != LONG_METHOD)]
    if len(shown):
        logs = {str(label): list(map(log_of, own)) for label, own in shown.groupby("label")["run"]}
        save_figure(pictures.returns_figure(shown, logs), out / "returns")
        section.append("![Returns](returns.png)")

    filmed = shown[shown["env_id"] == MAZE].drop_duplicates("label").head(2)
    if len(filmed):
        policies = {row.label: measures.as_policy(networks_of(row.run)[0]) for row in filmed.itertuples()}
        (out / "agents.gif").write_bytes(pictures.side_by_side(policies, filmed["run"].iloc[0].tasks["test"]))
        section.append("![The first two methods on unseen levels](agents.gif)")
    return section


def shifts_section(runs: pd.DataFrame, out: Path) -> list[str]:
    section = []
    if "swap_kl" in runs:
        section += ["## How far each encoder moves the opponent's policy", tables.swaps_table(runs)]
    section += ["## Shifts: KL, in nats", tables.shifts_table(runs, "kl")]
    section += ["## Shifts: mass moved", tables.shifts_table(runs, "mass")]
    if (runs["env_id"] == HARMLESS_MAZE).any():
        save_figure(pictures.shifts_figure(runs), out / "shifts")
        section.append("![Shifts under both rewards](shifts.png)")
    return section


def stability_section(runs: list[Run], out: Path) -> list[str]:
    if not runs:
        return []
    logs = {run.seed: log_of(run) for run in runs}
    own = runs[0].config["settings"]
    steps_per_update = own["num_envs"] * own["num_steps"] / (own["num_minibatches"] * own["update_epochs"])
    save_figure(pictures.stability_figure(logs, steps_per_update), out / "stability")
    table = tables.stability_table(logs, steps_per_update)
    return [f"## Stability of {LONG_METHOD}", "![Curves of the long runs](stability.png)", table]


def write_report(folders: Folders, out: Path) -> bool:
    runs, warnings = measure_all(folders)
    for warning in warnings:
        print(warning, file=sys.stderr)
    require(len(runs), f"{out} holds no finished maze run")

    stored = runs.drop(columns=["label", "run"])
    stored["method"] = stored["method"].map(spreadsheet)
    stored.to_csv(out / "maze.csv", index=False, float_format="%.4f")

    introduction = f"{measures.EPISODES:,} episodes a network, with 95% t intervals over seeds. A maze is not Procgen."
    page = ["# The maze", introduction, *map(markdown, warnings)]
    page += returns_section(runs, out)
    page += shifts_section(runs, out)
    page += stability_section(list(runs.loc[runs["method"] == LONG_METHOD, "run"]), out)
    (out / "report.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    print(tables.returns_table(runs))
    print(f"Report: {out / 'report.md'}")
    return True
