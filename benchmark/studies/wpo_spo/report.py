"""A figure and a table for each WPO/SPO study, and one page that shows them all."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmark.analysis.curves import bin_returns, fill_gaps, final_return, read_metrics, whole_run_mean
from benchmark.analysis.markup import markdown_table
from benchmark.analysis.plotting import COLORS, plot_band, save_figure
from benchmark.studies.wpo_spo.plan import TASKS, Variant

BINS = 20
TITLES = {
    "returns": "Returns with default hyperparameters",
    "tables": "Tables, each method at its best δ",
    "networks": "Networks, each method at its best δ",
    "hopper": "Hopper",
    "baselines": "Beside Stable-Baselines3 (slide 28)",
    "grid": "The grid world (slides 17 and 18)",
    "beta": "The four settings of β (slide 27)",
    "lambda": "Sinkhorn's λ (slide 27)",
    "nchain": "NChain by number of advantage samples (slide 29)",
}
METHOD_COLORS = dict(zip(("WPO", "SPO", "KL", "PPO", "TRPO", "A2C"), (*COLORS[:5], COLORS[6])))
INTRODUCTION = """# WPO and SPO studies

Returns are those of training episodes. The final return covers the episodes that end in the last tenth of a run. The
whole-run mean weighs each twentieth of a run equally. ± is a standard error over seeds; a curve is the mean over seeds,
in a band of one standard deviation. CPU seconds are a run's process time without start-up, as a median over seeds.
A δ in a table had the best whole-run mean on other seeds. "Moved" is the mean `common_distance` of an update in the
first tenth of a run, since a policy that has converged stands still.
"""


def read_seeds(variant: Variant, out: Path) -> tuple[list[pd.DataFrame], list[str]]:
    """The finished runs, and a note on each of the others, which are left out rather than averaged in."""
    tables, notes = [], []
    for seed in variant.seed_range:
        path, name = variant.run_dir(out, seed) / "metrics.csv", f"{variant.panel}, {variant.label}, seed {seed}"
        try:
            table = read_metrics(path)
        except ValueError as error:
            notes.append(f"{name}: {error if path.exists() else 'not started'}")
            continue
        steps = [0, *table["global_step"]]
        if steps[-1] >= variant.last_step:
            tables.append(table)
        else:
            notes.append(f"{name}: at step {steps[-1]:,.0f} of {variant.steps:,}")
    return tables, notes


def edges(variant: Variant) -> np.ndarray:
    return np.linspace(0, variant.steps, BINS + 1)


def summarise(variant: Variant, tables: list[pd.DataFrame]) -> dict[str, object]:
    finals = pd.Series([final_return(table, variant.steps) for table in tables], dtype=float)
    whole_run = pd.Series([whole_run_mean(bin_returns(table, edges(variant))) for table in tables], dtype=float)
    early = variant.tuning_steps or variant.steps
    earlier = pd.Series([final_return(table, early) for table in tables], dtype=float)
    seconds = pd.Series([table.iloc[-1].get("cpu_seconds") for table in tables], dtype=float)
    starts = [table.head(math.ceil(len(table) / 10)) for table in tables if "common_distance" in table]
    moved = pd.Series([start["common_distance"].mean() for start in starts], dtype=float)
    return {
        "task": variant.panel,
        "method": variant.label,
        "steps": variant.steps,
        "seeds": len(tables),
        "final_median": finals.median(skipna=False),
        "final_min": finals.min(skipna=False),
        "final_max": finals.max(skipna=False),
        "final_mean": finals.mean(skipna=False),
        "final_se": finals.sem(skipna=False),
        "whole_run_mean": whole_run.mean(skipna=False),
        "whole_run_se": whole_run.sem(skipna=False),
        "cpu_seconds": seconds.median(),
        "delta": variant.chosen_delta,
        "moved": moved.mean(),
        "median_at_our_length": earlier.median(skipna=False) if early < variant.steps else math.nan,
    }


def choose_delta(variant: Variant, out: Path) -> Variant:
    """At the δ whose trials have the best whole-run mean, the smallest of any that tie. Unchanged until they finish."""
    read = [(trial, *read_seeds(trial, out)) for trial in variant.trials()]
    if not read or any(notes for _, _, notes in read):
        return variant
    scores = pd.DataFrame([summarise(trial, tables) for trial, tables, _ in read])
    return variant.with_delta(float(scores["delta"][scores["whole_run_mean"].fillna(-math.inf).idxmax()]))


def number(value: float) -> str:
    return "n/a" if math.isnan(value) else f"{value:.{0 if abs(value) >= 100 else 1}f}"


def with_error(mean: float, error: float) -> str:
    return number(mean) if math.isnan(error) else f"{number(mean)} ± {number(error)}"


def markdown(summary: pd.DataFrame, with_targets: bool) -> str:
    rows = []
    for row in summary.to_dict("records"):
        spread = f" ({number(row['final_min'])} to {number(row['final_max'])})" if row["seeds"] > 1 else ""
        cells = {
            "Task": row["task"],
            "Method": row["method"],
            "Steps": f"{row['steps']:,}",
            "Seeds": str(row["seeds"]),
            "Final: median (range)": number(row["final_median"]) + spread,
        }
        if with_targets:
            target = TASKS[row["task"]][1]
            cells["Target"] = f"{target}, {'met' if row['final_median'] >= target else 'not met'}"
        else:
            cells["Final: mean"] = with_error(row["final_mean"], row["final_se"])
        cells["Whole-run mean"] = with_error(row["whole_run_mean"], row["whole_run_se"])
        for title, column in (("δ", "delta"), ("Moved", "moved"), ("At our length: median", "median_at_our_length")):
            if column in summary and summary[column].notna().any():
                text = number if column == "median_at_our_length" else "{:.2g}".format
                cells[title] = "n/a" if pd.isna(row[column]) else text(row[column])
        rows.append(cells | {"CPU seconds": number(row["cpu_seconds"])})
    return markdown_table([list(rows[0]), *(list(row.values()) for row in rows)]) + "\n"


def draw(title: str, runs: dict[Variant, list[pd.DataFrame]]) -> Figure:
    panels, labels = list(dict.fromkeys(v.panel for v in runs)), list(dict.fromkeys(v.label for v in runs))
    columns, rows = min(len(panels), 3), math.ceil(len(panels) / 3)
    figure = Figure(figsize=(max(4 * columns, 7), 3 * rows + 0.8), layout="constrained")
    one_task = len({variant.env_id for variant in runs}) == 1
    axes: dict[str, Axes] = {}
    lines = {}
    for index, panel in enumerate(panels, 1):
        shared = axes.get(panels[0]) if one_task else None
        axes[panel] = figure.add_subplot(rows, columns, index, sharey=shared, title=panel)
        axes[panel].set(xlabel="steps", ylabel="return")
    spare = [color for color in COLORS if color not in map(METHOD_COLORS.get, labels)]
    for variant, tables in runs.items():
        if tables:
            curves = [fill_gaps(bin_returns(table, edges(variant))) for table in tables]
            method = variant.label.removesuffix(", on-policy")
            color = METHOD_COLORS.get(method) or spare[labels.index(variant.label) % len(spare)]
            style = ":" if method != variant.label else "--" if method == "SPO" else "-"  # WPO often lies under SPO
            lines[variant.label] = plot_band(
                axes[variant.panel], edges(variant)[1:], curves, variant.label, color, ls=style
            )
    if lines:
        figure.legend(list(lines.values()), list(lines), loc="outside lower center", ncols=min(len(lines), 6))
    figure.suptitle(title)
    return figure


def write_report(studies: dict[str, list[Variant]], out: Path) -> Path:
    page = [INTRODUCTION]
    for study, variants in studies.items():
        if trials := [trial for variant in variants for trial in variant.trials()]:
            scores = pd.DataFrame([summarise(trial, read_seeds(trial, out)[0]) for trial in trials])
            scores.to_csv(out / f"{study}_tuning.csv", index=False, float_format="%.6g")
        chosen = [choose_delta(variant, out) for variant in variants]
        read = {v: ([], [f"{v.panel}, {v.label}: no δ yet"]) if v.tuning_seeds else read_seeds(v, out) for v in chosen}
        runs = {variant: tables for variant, (tables, _) in read.items()}
        summary = pd.DataFrame([summarise(variant, tables) for variant, tables in runs.items()])
        summary.to_csv(out / f"{study}.csv", index=False, float_format="%.6g")
        save_figure(draw(TITLES[study], runs), out / study)
        with_targets = study in ("returns", "hopper") and all(v.steps == TASKS[v.env_id][0] for v in variants)
        page += [f"## {TITLES[study]}\n", f"![{TITLES[study]}]({study}.png)\n", markdown(summary, with_targets)]
        if notes := [note for _, notes in read.values() for note in notes]:
            print(f"warning: the {study} study leaves out {len(notes)} unfinished run(s), listed in the report")
            page.append("Left out:\n\n" + "".join(f"- `{note}`\n" for note in notes))
    (out / "report.md").write_text("\n".join(page), encoding="utf-8")
    return out / "report.md"
