"""Table 1: whole-run and final returns on test and train levels, with the paper's numbers beside runs like its own."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from benchmark.analysis.comparison import MEASURES, SPLITS, Comparison
from benchmark.analysis.markup import best, latex_table, markdown, markdown_table, spreadsheet, write_documents
from benchmark.analysis.published import GAMES, TABLE_1

TITLES = {"whole_run": "Mean return over the whole run", "final": "Final return (the last tenth of the steps)"}
PUBLISHED = "Published numbers are the paper's Table 1: 50M steps on 500 hard levels, three seeds."


def long_table(comparison: Comparison) -> pd.DataFrame:
    """One row per number, ours and then, for runs of its protocol, the paper's."""
    keys = ["split", "game", "method", "agent"]
    scores = comparison.scores.melt(keys, list(MEASURES), "measure", "score")
    ours = scores.groupby(["measure", *keys])["score"].agg(mean="mean", sd="std", seeds="count").reset_index()
    published = [
        {"measure": "whole_run", "split": "test", "game": game, "method": method, "mean": value, "seeds": 3}
        for method, values in TABLE_1.items()
        for game, value in zip(GAMES, values)
    ]
    parts = [
        ours.assign(steps=comparison.steps, source="measured"),
        pd.DataFrame(published).assign(steps=50_000_000, source="published"),
    ]
    return pd.concat(parts[: 1 + comparison.follows("paper")]).astype({"agent": "Int64"})[
        ["source", *ours.columns, "steps"]
    ]


def cell(scores: pd.Series, seeds: int) -> str:
    """Mean ± standard deviation, with the number of seeds where some are missing."""
    if not (count := scores.count()):
        return "–"
    spread = f" ± {scores.std():.2f}" if count > 1 else ""
    return f"{scores.mean():.2f}{spread}" + (f" (n={count})" if count < seeds else "")


def mean_cell(values: list[float], digits: int) -> list[str]:
    """The mean over games, unless one lacks a number. One game needs no mean."""
    return [] if len(values) < 2 else ["–" if np.isnan(values).any() else f"{np.mean(values):.{digits}f}"]


def published_columns(games: list[str]) -> list[list[str]]:
    columns = []
    for method, numbers in TABLE_1.items():
        values = [dict(zip(GAMES, numbers)).get(game, np.nan) for game in games]
        cells = ["–" if np.isnan(value) else f"{value:.3f}" for value in values]
        columns.append([f"published: {method}", *cells, *mean_cell(values, 3)])
    return columns


def game_column(games: list[str]) -> list[str]:
    return ["game", *games, *["mean"] * (len(games) > 1)]


def blocks(comparison: Comparison) -> list[tuple[str, list[tuple[str, ...]]]]:
    """(caption, rows) for each measure and split."""
    games, seeds, result = comparison.games, comparison.scores["seed"].nunique(), []
    in_paper = comparison.follows("paper") and bool(set(games) & set(GAMES))
    for measure, split in itertools.product(MEASURES, SPLITS):
        columns = [game_column(games)]
        for label, (method, agent) in comparison.series().items():
            rows = comparison.select(method=method, agent=agent, split=split)
            by_game = [rows.loc[rows["game"] == game, measure] for game in games]
            columns.append([label, *(cell(s, seeds) for s in by_game), *mean_cell([s.mean() for s in by_game], 2)])
        caption = f"{TITLES[measure]} on {split} levels: {comparison.protocol()}; mean ± sd over seeds."
        if (measure, split) == ("whole_run", "test") and in_paper:
            columns, caption = columns + published_columns(games), f"{caption} {PUBLISHED}"
        result.append((caption, list(zip(*columns))))
    return result


def write_tables(comparison: Comparison, out: Path) -> str:
    """Writes table1.csv, .md and .tex. Returns the Markdown tables."""
    table, parts = long_table(comparison), blocks(comparison)
    table[["game", "method"]] = table[["game", "method"]].map(spreadsheet)
    table.to_csv(out / "table1.csv", index=False, float_format="%.4f")

    text = "\n\n".join(f"{markdown(caption)}\n\n{markdown_table(rows)}" for caption, rows in parts)
    tables, ours = [], range(1, len(comparison.series()) + 1)
    for (measure, split), (caption, rows) in zip(itertools.product(MEASURES, SPLITS), parts):
        bold = [place for i in range(1, len(rows)) for place in best({(i, j): rows[i][j] for j in ours})]
        label = f"{measure.replace('_', '-')}-{split}"
        tables.append(latex_table(f"{caption} The best measured mean is in bold.", rows, label, bold))
    write_documents(out / "table1", text, tables, comparison.warnings)
    return text
