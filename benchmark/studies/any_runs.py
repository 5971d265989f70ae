"""report.py for any folder of wpo_spo.py's runs: curves and a table, with a panel for each env."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from benchmark.analysis.comparison import (
    drop_repeats,
    equalise_lengths,
    fill_missing_settings,
    find_method,
    group,
    method_order,
    separate_settings,
)
from benchmark.analysis.curves import last_step, read_metrics
from benchmark.analysis.markup import markdown, spreadsheet
from benchmark.analysis.plotting import save_figure
from benchmark.analysis.runs import INCIDENTAL, Run, walk
from benchmark.studies import report
from benchmark.studies.plan import Variant


def read_run(path: Path, name: str) -> Run | None:
    """None for a run of another script. Its method is its --exp-name, or else its --algo."""
    try:
        config = json.loads((path / "config.json").read_text(encoding="utf-8-sig"))
        if config.get("algorithm") != "wpo_spo":
            return None
        given = config["settings"]
        settings = {"algorithm": "wpo_spo"} | {k: v for k, v in given.items() if k not in INCIDENTAL | {"num_threads"}}
        settings["init_from"] = "another run" if given.get("init_from") else None
        method = given["algo"].upper() if given["exp_name"] == "wpo_spo" else given["exp_name"]
        planned = last_step(given["total_timesteps"], given["num_envs"] * given["num_steps"])
        identity = str(method), str(given["env_id"]), int(given["seed"]), str(config["device"])
    except (OSError, ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError) as error:
        raise ValueError(f"{path / 'config.json'} is not a run's settings ({type(error).__name__}: {error})") from error
    log = read_metrics(path / "metrics.csv")
    return Run(path, name, *identity, settings, planned, {1: log} if len(log) else {}, config.get("defaults", {}))


def read_runs(folder: Path) -> tuple[list[Run], list[str]]:
    """The readable runs at any depth, and what is wrong with the others."""
    runs, errors = [], []
    for path in (path for path, files in walk(folder) if {"config.json", "metrics.csv"} <= set(files)):
        try:
            runs.append(read_run(path, path.name if path == folder else str(path.relative_to(folder))))
        except ValueError as error:
            errors.append(str(error))
    return [run for run in runs if run], errors


def write_folder_report(
    runs: list[Run], page: Path, steps: int | None, chosen: Iterable[str], rename: dict[str, str], titles: bool
) -> Path:
    """Defaults and lengths depend on the env, so runs are compared within one. Raises ValueError for a bad option."""
    warnings: list[str] = []
    for alike in group(runs, lambda run: run.game).values():
        fill_missing_settings(alike)
        separate_settings(alike, warnings)
    known = sorted({run.method for run in runs}, key=method_order)
    order = [find_method(name, known, "--methods") for name in chosen] or known
    new = {find_method(old, known, "--rename"): name for old, name in rename.items()}
    if len({new.get(method, method) for method in order}) < len(set(order)):
        raise ValueError("--rename gives two methods one name")
    curves = {}
    for env_id, alike in group((run for run in runs if run.method in order), lambda run: run.game).items():
        alike, length = equalise_lengths(drop_repeats(alike, warnings), steps, warnings)
        for method, own in sorted(group(alike, lambda run: run.method).items(), key=lambda pair: order.index(pair[0])):
            variant = Variant(env_id, new.get(method, method), env_id, method, length, len(own), ())
            curves[variant] = [log[log["global_step"] <= length] for run in own for log in run.agents.values()]
    summary = pd.DataFrame([report.summarise(variant, logs) for variant, logs in curves.items()]).drop(columns="delta")
    save_figure(report.draw("Training returns, mean ± sd over seeds" * titles, curves), page.with_name("wpo_spo"))
    stored = summary.assign(**{name: summary[name].map(spreadsheet) for name in ("task", "method")})
    stored.to_csv(page.with_name("wpo_spo.csv"), index=False, float_format="%.6g")
    notes = [f"- Warning: {markdown(warning)}\n" for warning in dict.fromkeys(warnings)]
    print("".join(f"warning: {warning}\n" for warning in dict.fromkeys(warnings)), end="", file=sys.stderr)
    introduction = report.INTRODUCTION.replace("studies", "runs", 1)
    parts = [introduction, "".join(notes), "![Returns](wpo_spo.png)\n", report.markdown(summary, with_targets=False)]
    page.write_text("\n".join(parts), encoding="utf-8")
    return page
