"""The report for runs of wpo_spo.py: curves and a table, with a panel for each env."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmark.analysis import equal_terms
from benchmark.analysis.colours import assign_colours
from benchmark.analysis.comparison import NO_EPISODES, Selection, choose_games
from benchmark.analysis.curves import bin_returns, fill_gaps, final_return, whole_run_mean
from benchmark.analysis.markup import image, markdown, markdown_table, write_csv
from benchmark.analysis.methods import choose_methods, fill_missing_settings, separate_settings
from benchmark.analysis.plotting import add_legend, add_title, plot_band, save_figure
from benchmark.analysis.runs import Run, group

BINS = 20
PANELS_PER_ROW = 3
LINES = ("-", "--", "-.", ":")  # WPO's curve often lies under SPO's
INTRODUCTION = (
    "Returns are those of training episodes. The final return is the mean over the episodes that ended in the last "
    "tenth of a run, and the whole-run mean weighs each twentieth of a run equally. ± is a standard error over seeds. "
    "Moved is the mean `common_distance` of an update in the first tenth of a run. CPU seconds are a run's process "
    "time without start-up, as a median over seeds."
)


@dataclass
class Result:
    """A method's seeds on one env."""

    env_id: str
    method: str
    colour: str
    steps: int
    logs: list[pd.DataFrame]


def summarise(logs: list[pd.DataFrame], steps: int) -> dict[str, Any]:
    """Over the logs of several seeds, each of `steps` steps."""
    edges = np.linspace(0, steps, BINS + 1)
    finals = pd.Series([final_return(log, steps) for log in logs], dtype=float)
    whole_run = pd.Series([whole_run_mean(bin_returns(log, edges)) for log in logs], dtype=float)
    seconds = pd.Series([log.iloc[-1].get("cpu_seconds") for log in logs], dtype=float)
    starts = [log.head(math.ceil(len(log) / 10)) for log in logs if "common_distance" in log]
    moved = pd.Series([start["common_distance"].mean() for start in starts], dtype=float)
    return {
        "steps": steps,
        "seeds": len(logs),
        "final_median": finals.median(skipna=False),
        "final_min": finals.min(skipna=False),
        "final_max": finals.max(skipna=False),
        "final_mean": finals.mean(skipna=False),
        "final_se": finals.sem(skipna=False),
        "whole_run_mean": whole_run.mean(skipna=False),
        "whole_run_se": whole_run.sem(skipna=False),
        "cpu_seconds": seconds.median(),
        "moved": moved.mean(),
    }


def find_results(found: list[Run], selection: Selection, warnings: list[str]) -> list[Result]:
    """Defaults and lengths depend on the env, so runs are compared only within one."""
    runs = [replace(run, settings=dict(run.settings)) for run in found]
    for same_env in group(runs, lambda run: run.game).values():
        fill_missing_settings(same_env)
        warnings += separate_settings(same_env)
    colours = assign_colours(run.method for run in sorted(runs, key=lambda run: run.started))
    shown = choose_methods(runs, selection.methods, selection.rename)
    runs = [run for run in runs if run.method in shown]

    results = []
    for env_id in choose_games(runs, selection.games):
        same_env = [run for run in runs if run.game == env_id]
        warnings += [warning for run in same_env for warning in run.warnings]
        same_env = equal_terms.drop_repeats(same_env, warnings)
        warnings += equal_terms.find_collapses(same_env)
        same_env, steps = equal_terms.equalise_lengths(same_env, selection.steps, warnings)
        warnings += equal_terms.find_other_code(same_env)

        for method, name in shown.items():
            logs = [run.agents[1] for run in same_env if run.method == method]
            logs = [log[log["global_step"] <= steps] for log in logs]
            if any(log.empty for log in logs):
                raise ValueError(f"--steps {steps:,} is less than one iteration")
            if logs:
                results.append(Result(env_id, name, colours[method], steps, logs))
    return results


def draw(results: list[Result]) -> Figure:
    envs = list(dict.fromkeys(result.env_id for result in results))
    methods = list(dict.fromkeys(result.method for result in results))
    columns = min(len(envs), PANELS_PER_ROW)
    rows = math.ceil(len(envs) / PANELS_PER_ROW)
    figure = Figure(figsize=(max(7, 4 * columns), 3 * rows + 0.8), layout="constrained")
    for place, env_id in enumerate(envs, 1):
        figure.add_subplot(rows, columns, place, title=env_id, xlabel="steps", ylabel="return")

    keys = {}
    for result in results:
        ax = figure.axes[envs.index(result.env_id)]
        ax.set_xlim(0, result.steps * 1.02)
        edges = np.linspace(0, result.steps, BINS + 1)
        curves = [fill_gaps(bin_returns(log, edges)) for log in result.logs]
        line = LINES[methods.index(result.method) % len(LINES)]
        keys[result.method] = plot_band(ax, edges[1:], curves, result.method, result.colour, linestyle=line)
    add_legend(figure, keys)
    return figure


def with_error(mean: float, error: float) -> str:
    if math.isnan(mean):
        return NO_EPISODES
    return f"{mean:.1f}" if math.isnan(error) else f"{mean:.1f} ± {error:.1f}"


def logged(value: float, form: str) -> str:
    return "not logged" if math.isnan(value) else format(value, form)


def table_row(row: dict[str, Any]) -> dict[str, str]:
    median = with_error(row["final_median"], math.nan)
    if row["seeds"] > 1 and median != NO_EPISODES:
        median += f" ({row['final_min']:.1f} to {row['final_max']:.1f})"
    return {
        "Task": row["task"],
        "Method": row["method"],
        "Steps": f"{row['steps']:,}",
        "Seeds": str(row["seeds"]),
        "Final: median (range)": median,
        "Final: mean": with_error(row["final_mean"], row["final_se"]),
        "Whole-run mean": with_error(row["whole_run_mean"], row["whole_run_se"]),
        "Moved": logged(row["moved"], ".2g"),
        "CPU seconds": logged(row["cpu_seconds"], ".1f"),
    }


def write_wpo_spo_report(results: list[Result], warnings: list[str], page: Path, titles: bool) -> Path:
    """Writes the page, and beside it wpo_spo.csv, .png and .pdf."""
    figure = draw(results)
    if titles:
        add_title(figure, "Training return, mean ± sd over seeds")
    save_figure(figure, page.with_name("wpo_spo"))

    summary = []
    for result in results:
        summary.append({"task": result.env_id, "method": result.method} | summarise(result.logs, result.steps))
    write_csv(pd.DataFrame(summary), page.with_name("wpo_spo.csv"), "%.6g")

    rows = [table_row(row) for row in summary]
    parts = ["# WPO and SPO runs", INTRODUCTION]
    if warnings:
        parts.append("\n".join(f"- Warning: {markdown(warning)}" for warning in dict.fromkeys(warnings)))
    parts.append(markdown_table([list(rows[0]), *(list(row.values()) for row in rows)]))
    parts.append(image("wpo_spo", "Training return on each env"))
    page.write_text("\n\n".join(parts) + "\n", encoding="utf-8")
    return page
