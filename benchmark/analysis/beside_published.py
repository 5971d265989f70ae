"""Published scores as more rows of a Comparison, for the methods that were run under exactly their protocol."""

from dataclasses import replace

import pandas as pd

from benchmark.analysis import figures, tables
from benchmark.analysis.comparison import MEAN, Comparison
from benchmark.analysis.intervals import METRICS
from benchmark.analysis.output import Output, Table
from benchmark.analysis.plotting import assign_colours
from benchmark.analysis.published import GAMES, HARD, RANGES, TABLE_1, Protocol
from benchmark.analysis.selection import group

NAME = "beside_published"


def with_published(comparison: Comparison, protocol: Protocol, files: dict[str, pd.DataFrame]) -> Comparison | None:
    """Our methods that have this protocol, and the scores in `files` (by credit), on the games that ours share."""
    by_method = group([run for run in comparison.runs if run.game in RANGES], lambda run: run.method)
    methods = [method for method, runs in by_method.items() if protocol.is_followed(runs, comparison.steps)]
    played = set(RANGES)
    for method in methods:
        played &= {run.game for run in by_method[method]}
    games = sorted(played)
    files = {credit: scores for credit, scores in files.items() if scores["game"].isin(games).any()}
    if not methods or not files:
        return None

    ours = comparison.scores
    parts = [ours[ours["method"].isin(methods) & ours["game"].isin(games) & (ours["split"] == "test")]]
    labels = {method: comparison.labels[method] for method in methods}
    for credit, scores in files.items():
        for name, own in scores[scores["game"].isin(games)].groupby("method", sort=False):
            method = f"published: {name}"
            if method in labels:
                method += f" ({credit})"
            labels[method] = method
            rows = pd.DataFrame(
                [(game, *RANGES[game][protocol.mode]) for game in games], columns=["game", "zero", "top"]
            )
            rows = rows.merge(own, how="left").eval("span = top - zero")
            parts.append(
                rows.assign(source="published", method=method, split="test", agent=MEAN, reason="not published")
            )

    colours = assign_colours(method.removeprefix("published: ") for method in labels if method not in methods)
    return replace(
        comparison,
        scores=pd.concat(parts, ignore_index=True),
        labels=labels,
        colours={f"published: {name}": colour for name, colour in colours.items()} | comparison.colours,
        games=games,
        shared_games=games,
        unranked={"test"},
        protocol=f"{protocol}. Published scores are from {', and from '.join(files)}",
        each_agent=False,
    )


def write_beside_published(field: Comparison, output: Output) -> list[str]:
    sources = field.shown.groupby("method", sort=False)["source"].first()
    ours = sources.index[sources == "measured"]
    theirs = sources.index[sources == "published"]
    estimates = tables.aggregates(field, ["test"], list(METRICS))
    chances = pd.DataFrame([tables.improvement(field, own, other, "test") for own in ours for other in theirs])

    normalised = "Normalised final test return"
    chance = "The chance that a run beats a published one on a random game"
    parts = output.tables(
        NAME,
        [
            tables.estimates_table(field, "beside-published-normalised", normalised, estimates, "{metric}"),
            tables.estimates_table(field, "beside-published-improvement", chance, chances, "{metric}"),
            replace(tables.games_table(field, "final", "test"), label="beside-published-games"),
        ],
    )
    by_game = field.shown.groupby(["source", "method", "game"], sort=False)["final"]
    returns = by_game.agg(value="mean", sd="std", runs="count").reset_index().assign(metric="final test return")
    table = pd.concat([returns, estimates.assign(metric="normalised " + estimates["metric"]), chances])
    table = table.astype({"runs": "Int64"})
    output.csv(NAME, table[["source", "method", "metric", "game", "value", "sd", "runs", "low", "high"]])

    drawn = {
        "intervals": (figures.intervals_figure(field, estimates, "{metric}"), f"{normalised}, with 95% intervals"),
        "profiles": (figures.profiles_figure(field, ["test"]), "Performance profiles, with 95% bands"),
        "improvement": (figures.improvement_figure(field, chances), f"{chance}, with 95% intervals"),
    }
    for kind, (figure, title) in drawn.items():
        if figure:
            parts.append(output.figure(f"{NAME}_{kind}", figure, title, field.protocol))
    caveat = "Published runs come from other code. They may have been scored after training, and not in its last tenth."
    return ["## Beside published results", caveat, *parts]


def add_table_1(comparison: Comparison, table: Table, rows: pd.DataFrame) -> pd.DataFrame:
    """If the runs have the paper's protocol, add its Table 1 to `table`. Returns the `rows` of returns.csv with it."""
    if not HARD.is_followed(comparison.runs, comparison.steps) or set(GAMES).isdisjoint(comparison.games):
        return rows
    paper = pd.DataFrame(TABLE_1, index=pd.Index(GAMES, name="game"))
    shown = paper.reindex(comparison.games)
    shown.loc["mean"] = shown.mean(skipna=False)
    cells = shown.map("{:.3f}".format).replace("nan", "not published").add_prefix("published: ")
    table.cells = table.cells.join(cells).rename_axis(columns="game")
    table.caption += " Published numbers are from Table 1 of Xie et al. (2025), which has this protocol and 3 seeds."

    published = paper.reset_index().melt("game", var_name="method", value_name="mean")
    published = published.assign(source="published", measure="whole_run", split="test", seeds=3, steps=HARD.steps)
    return pd.concat([rows, published]).astype({"agent": "Int64", "diverged": "Int64"})
