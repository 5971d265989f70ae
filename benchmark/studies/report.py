"""A figure and a table for each study, and one page that shows them all."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmark.analysis.curves import bin_returns, fill_gaps
from benchmark.analysis.markup import markdown_table
from benchmark.analysis.plotting import COLORS, add_legend, draw_band, panels, save_figure
from benchmark.studies import geometry
from benchmark.studies.variants import BINS, Variant

INTRODUCTION = """# WPO and SPO studies

A final return is the mean over the training episodes that ended in a run's last tenth, and the whole-run mean weighs
each twentieth equally. The tables summarise those over seeds, with standard errors (se). `moved` is the mean
`common_distance` in a run's first tenth. A `delta` had the best whole-run mean on other seeds. A curve is the mean over
seeds, in a band of one standard deviation. Only finished runs count."""


def draw(variants: list[Variant], out: Path) -> Figure:
    titles = list(dict.fromkeys(variant.panel for variant in variants))
    methods = list(dict.fromkeys(variant.label.removesuffix(", on-policy") for variant in variants))
    figure = panels(titles, most=3)
    figure.supylabel("return", fontsize=10)
    keys = {}
    for variant in variants:
        edges = np.linspace(0, variant.steps, BINS + 1)
        curves = [fill_gaps(bin_returns(log, edges)) for log in variant.finished_logs(out)]
        method = variant.label.removesuffix(", on-policy")
        line = "--" if method == "SPO" else "-"  # WPO's curve often lies under SPO's
        style = {"color": COLORS[methods.index(method)], "linestyle": line if method == variant.label else ":"}
        if curves:
            ax = figure.axes[titles.index(variant.panel)]
            keys[variant.label] = draw_band(ax, edges[1:], [np.array(curves)], **style)
    return add_legend(figure, keys)


def write_scores(variants: list[Variant], out: Path, name: str) -> str:
    """Writes them as CSV, and returns them as a Markdown table."""
    scores = pd.DataFrame([variant.score(out) for variant in variants])
    scores.to_csv(out / f"{name}.csv", index=False, float_format="%.6g")
    scores["seeds"] = [f"{done} of {variant.seeds}" for done, variant in zip(scores["seeds"], variants)]
    cells = scores.dropna(axis=1, how="all").map(lambda x: f"{x:.4g}" if isinstance(x, float) else str(x), "ignore")
    return markdown_table([list(cells.columns.str.replace("_", " ")), *cells.fillna("").to_numpy().tolist()])


def write_report(studies: dict[str, list[Variant]], out: Path) -> None:
    page = [INTRODUCTION]
    for study, variants in studies.items():
        trials = [trial for variant in variants for trial in variant.trials()]
        if trials:
            write_scores(trials, out, f"{study}_tuning")
        chosen = [variant.at_best_delta(out) for variant in variants]
        save_figure(draw(chosen, out), out / study)
        page += [f"## {study}", f"![Training returns]({study}.png)", write_scores(chosen, out, study)]
        if study == "grid":
            save_figure(geometry.draw(), out / "geometry")
            page.append("![Where one update moves probability, with the grid world's costs](geometry.png)")
    (out / "report.md").write_text("\n\n".join(page) + "\n", encoding="utf-8")
    print(f"Report: {out / 'report.md'}")
