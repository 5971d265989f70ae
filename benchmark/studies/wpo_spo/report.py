"""A figure and a table for each WPO/SPO study, and one page that shows them all."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmark.analysis import wpo_spo
from benchmark.analysis.curves import bin_returns, fill_gaps
from benchmark.analysis.markup import markdown, markdown_table
from benchmark.analysis.plotting import COLORS, add_legend, plot_band, save_figure
from benchmark.studies.wpo_spo import geometry
from benchmark.studies.wpo_spo.design import STEPS, TARGETS, Studies, Variant
from benchmark.studies.wpo_spo.scores import Seeds, choose_delta, read_seeds, score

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
METHOD_COLOURS = dict(zip(("WPO", "SPO", "KL", "PPO", "TRPO", "A2C"), (*COLORS[:5], COLORS[6])))
ON_POLICY = ", on-policy"
OPTIONAL_COLUMNS = {"delta": ("δ", ".2g"), "median_at_our_length": ("At our length: median", ".1f")}
ADDENDUM = (
    "A curve is the mean over seeds, in a band of one standard deviation. A δ in a table had the best whole-run mean "
    "on other seeds."
)


def table(scores: list[dict[str, Any]], with_targets: bool) -> str:
    rows = [wpo_spo.table_row(own) for own in scores]
    for column, (title, form) in OPTIONAL_COLUMNS.items():
        if any(pd.notna(own[column]) for own in scores):
            for row, own in zip(rows, scores):
                row[title] = "n/a" if pd.isna(own[column]) else format(own[column], form)

    if with_targets:
        for row, own in zip(rows, scores):
            target = TARGETS[own["task"]]
            row["Target"] = f"{target}, met" if own["final_median"] >= target else f"{target}, not met"
    return markdown_table([list(rows[0]), *(list(row.values()) for row in rows)])


def colour_of(label: str, labels: list[str]) -> str:
    method = label.removesuffix(ON_POLICY)
    if method in METHOD_COLOURS:
        return METHOD_COLOURS[method]
    taken = {METHOD_COLOURS.get(other) for other in labels}
    spare = [colour for colour in COLORS if colour not in taken]
    return spare[labels.index(label) % len(spare)]


def line_style(label: str) -> str:
    if label.endswith(ON_POLICY):
        return ":"
    return "--" if label == "SPO" else "-"  # WPO's curve often lies under SPO's


def make_panels(variants: list[Variant]) -> Figure:
    panels = list(dict.fromkeys(variant.panel for variant in variants))
    columns = min(len(panels), wpo_spo.PANELS_PER_ROW)
    rows = math.ceil(len(panels) / wpo_spo.PANELS_PER_ROW)
    figure = Figure(figsize=(max(4 * columns, 7), 3 * rows + 0.8), layout="constrained")
    for place, panel in enumerate(panels, 1):
        figure.add_subplot(rows, columns, place, title=panel, xlabel="steps", ylabel="return")

    if len({variant.env_id for variant in variants}) == 1:
        for ax in figure.axes[1:]:
            ax.sharey(figure.axes[0])
    return figure


def draw(title: str, results: list[Seeds]) -> Figure:
    figure = make_panels([seeds.variant for seeds in results])
    axes = {ax.get_title(): ax for ax in figure.axes}
    labels = list(dict.fromkeys(seeds.variant.label for seeds in results))
    keys = {}
    for seeds in results:
        if not seeds.logs:
            continue
        label = seeds.variant.label
        edges = np.linspace(0, seeds.variant.steps, wpo_spo.BINS + 1)
        curves = [fill_gaps(bin_returns(log, edges)) for log in seeds.logs]
        ax = axes[seeds.variant.panel]
        keys[label] = plot_band(ax, edges[1:], curves, label, colour_of(label, labels), linestyle=line_style(label))

    if keys:
        add_legend(figure, keys)
    figure.suptitle(title)
    return figure


def write_scores(results: list[Seeds], path: Path) -> list[dict[str, Any]]:
    scores = [score(seeds) for seeds in results]
    pd.DataFrame(scores).to_csv(path, index=False, float_format="%.6g")
    return scores


def write_study(study: str, variants: list[Variant], out: Path) -> list[str]:
    """Writes its figure and its CSV files, and returns its part of the page."""
    trials = [read_seeds(trial, out) for variant in variants for trial in variant.trials()]
    if trials:
        write_scores(trials, out / f"{study}_tuning.csv")
    results = [read_seeds(choose_delta(variant, out), out) for variant in variants]
    scores = write_scores(results, out / f"{study}.csv")
    save_figure(draw(TITLES[study], results), out / study)

    with_targets = study in ("returns", "hopper") and all(own.steps == STEPS[own.env_id] for own in variants)
    section = [f"## {TITLES[study]}", f"![{TITLES[study]}]({study}.png)", table(scores, with_targets)]
    notes = [note for seeds in results for note in seeds.notes]
    if notes:
        print(f"warning: the {study} study leaves out unfinished runs, which the report lists")
        section += ["Left out:", "\n".join(f"- {markdown(note)}" for note in notes)]
    return section


def write_report(studies: Studies, out: Path) -> bool:
    page = ["# WPO and SPO studies", f"{wpo_spo.INTRODUCTION} {ADDENDUM}"]
    for study, variants in studies.items():
        page += write_study(study, variants, out)
    if "grid" in studies:
        save_figure(geometry.draw(), out / "geometry")
        page += ["## One update with the grid world's costs", "![Where one update moves probability](geometry.png)"]

    (out / "report.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    print(f"Report: {out / 'report.md'}")
    return True
