"""Normalised final scores over all games (Agarwal et al., 2021): a table, its intervals, profiles and any grid."""

import itertools
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmark.analysis.comparison import SPLITS, Comparison, method_order
from benchmark.analysis.figures import LETTER_WIDTH, add_legend, add_title, style
from benchmark.analysis.intervals import Estimate, aggregates, performance_profile
from benchmark.analysis.markup import best, latex_table, markdown, markdown_table, spreadsheet, write_documents
from benchmark.analysis.plotting import save_figure
from benchmark.analysis.published import EASY_SCORES, RANGES

METRICS = ("mean", "median", "IQM", "optimality gap")
Estimates = dict[tuple[str, str], dict[str, Estimate]]  # by method and split, then by metric


def published(comparison: Comparison, split: str) -> dict[str, dict[str, float]]:
    same = split == "test" and comparison.follows("easy") and set(comparison.shared_games) == set(RANGES)
    return EASY_SCORES if same else {}


def write_csv(comparison: Comparison, estimates: Estimates, path: Path) -> None:
    rows: list[tuple] = [
        ("measured", spreadsheet(method), split, metric, *estimate)
        for (method, split), by_metric in estimates.items()
        for metric, estimate in by_metric.items()
    ]
    for method, values in published(comparison, "test").items():
        rows += [("published", method, "test", metric, value, None, None) for metric, value in values.items()]
    table = pd.DataFrame(rows, columns=["source", "method", "split", "metric", "value", "low", "high"])
    table.to_csv(path, index=False, float_format="%.4f")


def make_tables(comparison: Comparison, estimates: Estimates, split: str) -> tuple[str, str]:
    """In Markdown and in LaTeX."""
    rows = [["method", *METRICS]]
    rows += [[method, *(estimates[method, split][m].text(3) for m in METRICS)] for method in comparison.methods]
    columns = [{(i, j): rows[i][j] for i in range(1, len(rows))} for j in range(1, len(METRICS) + 1)]
    bold = [place for metric, cells in zip(METRICS, columns) for place in best(cells, metric == "optimality gap")]
    caption = f"Normalised final return on {split} levels over {len(comparison.shared_games)} game(s): "
    caption += f"{comparison.protocol()}. Brackets are 95% stratified bootstrap intervals."
    if others := published(comparison, split):
        rows += [
            [f"published: {name}", *(Estimate(own.get(m)).text(3) for m in METRICS)] for name, own in others.items()
        ]
        caption += " Published scores are from the runs released by Agarwal et al. (2021), ten a game."
    latex = latex_table(f"{caption} The best measured value is in bold.", rows, f"normalised-{split}", bold)
    return f"{markdown(caption)}\n\n{markdown_table(rows)}", latex


def intervals_figure(comparison: Comparison, estimates: Estimates) -> Figure:
    width = 10 + LETTER_WIDTH * max(map(len, comparison.methods))  # inches, with room for the names
    figure = Figure(figsize=(width, 1.8 + 0.6 * len(comparison.methods)), layout="constrained")
    for split, axes in zip(SPLITS, figure.subplots(2, len(METRICS), sharey=True)):
        for metric, ax in zip(METRICS, axes):
            for row, method in enumerate(comparison.methods):
                value, low, high = estimates[method, split][metric].array()
                color = style(comparison, method, 1)["color"]
                ax.plot([low, high], [row, row], color=color, linewidth=10, alpha=0.6, solid_capstyle="butt")
                ax.plot(value, row, "k|", markersize=10)
            ax.set(xlabel=f"{metric}, {split} levels", ylim=(len(comparison.methods) - 0.5, -0.5))
            ax.set_yticks(range(len(comparison.methods)), comparison.methods)
            ax.locator_params(axis="x", nbins=4)
    return figure


def profiles_figure(comparison: Comparison) -> Figure:
    figure, keys = Figure(figsize=(9, 3.8), layout="constrained"), {}
    scores = {(m, split): comparison.normalised(m, split, "final") for m in comparison.methods for split in SPLITS}
    every = np.concatenate([[0, 1], *itertools.chain(*scores.values())])
    thresholds = np.linspace(every.min() - 0.01, every.max(), 200)
    for split, ax in zip(SPLITS, figure.subplots(1, 2, sharey=True)):
        for method in comparison.methods:
            if all(map(len, scores[method, split])):
                (value, low, high), look = (
                    performance_profile(scores[method, split], thresholds),
                    style(comparison, method, 1),
                )
                ax.fill_between(thresholds, low, high, color=look["color"], alpha=0.15, linewidth=0)
                [keys[method]] = ax.plot(thresholds, value, label=method, **look)
        ax.set_xlabel(f"normalised return τ on {split} levels")
    figure.axes[0].set_ylabel("share of runs above τ")
    if keys:
        add_legend(figure, keys)
    return figure


def find_grids(comparison: Comparison) -> dict[str, dict[str, dict[str, str]]]:
    """From names such as `dualadv alpha=3`: for each flag, for each line, the method at each value."""
    grids: dict[str, dict[str, dict[str, str]]] = defaultdict(lambda: defaultdict(dict))
    for method in comparison.methods:
        name = comparison.names.get(method, method)
        for match in re.finditer(r" ([\w-]+)=(\S+)", "" if " [" in name else name):
            grids[match[1]][name[: match.start()] + name[match.end() :]][match[2]] = method
    return {flag: lines for flag, lines in grids.items() if any(len(line) > 1 for line in lines.values())}


def draw_grid(ax: Axes, comparison: Comparison, lines: dict[str, dict[str, str]], scores: dict[str, Estimate]) -> None:
    values = sorted({value for line in lines.values() for value in line}, key=lambda value: method_order(f"={value}"))
    for label, line in lines.items():
        places = [place for place, value in enumerate(values) if value in line]
        middle, low, high = np.array([scores[line[values[place]]].array() for place in places]).T
        color = style(comparison, next(iter(line.values())), 1)["color"]
        ax.plot(places, middle, "o-", color=color, label=label)
        ax.vlines(places, low, high, color=color)
    for method in comparison.methods:
        if not any(method in line.values() for line in lines.values()) and (value := scores[method].value) is not None:
            ax.axhline(value, color=style(comparison, method, 1)["color"], linestyle=":", label=method)
    ax.set_xticks(range(len(values)), values)


def grid_figure(comparison: Comparison, estimates: Estimates) -> Figure | None:
    if not (grids := find_grids(comparison)):
        return None
    figure = Figure(figsize=(9, 3.4 * len(grids)), layout="constrained")
    for (flag, lines), axes in zip(grids.items(), figure.subplots(len(grids), 2, squeeze=False)):
        for split, ax in zip(SPLITS, axes):
            draw_grid(ax, comparison, lines, {method: estimates[method, split]["IQM"] for method in comparison.methods})
            ax.set(xlabel=flag, ylabel=f"IQM on {split} levels")
        axes[-1].legend(axes[-1].lines, [line.get_label() for line in axes[-1].lines])
    return figure


def write_aggregates(comparison: Comparison, out: Path, titles: bool = True) -> str:
    """Writes aggregates.csv, .md and .tex, and the figures. Returns their part of report.md."""
    if not comparison.shared_games:
        return ""
    pairs = itertools.product(comparison.methods, SPLITS)
    estimates = {(method, split): aggregates(comparison.normalised(method, split, "final")) for method, split in pairs}
    write_csv(comparison, estimates, out / "aggregates.csv")
    texts, tables = zip(*(make_tables(comparison, estimates, split) for split in SPLITS))
    write_documents(out / "aggregates", "\n\n".join(texts), list(tables), comparison.warnings)
    figures = {
        "intervals": ("Normalised final return, with 95% intervals", intervals_figure(comparison, estimates)),
        "profiles": ("Performance profiles, with 95% bands", profiles_figure(comparison)),
        "grid": ("Normalised final return over the grid", grid_figure(comparison, estimates)),
    }
    parts = list(texts)
    for name, (title, figure) in figures.items():
        if figure:
            if titles:
                add_title(figure, comparison, f"{title}: {comparison.protocol()}")
            save_figure(figure, out / name)
            parts.append(f"![{title}]({name}.png)")
    return "\n\n".join(parts)
