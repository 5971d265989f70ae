"""Published scores as more rows of a Comparison, for the methods that were run under exactly their protocol."""

from copy import copy

import pandas as pd

from benchmark.analysis.comparison import MEAN, Comparison
from benchmark.analysis.intervals import METRICS
from benchmark.analysis.plotting import assign_colours
from benchmark.analysis.published import DATA, EASY, GAMES, HARD, RANGES, TABLE_1, Protocol
from benchmark.analysis.score_files import read_scores
from benchmark.analysis.selection import group
from benchmark.analysis.tables import Table

RLIABLE = "the runs that Agarwal et al. (2021) released with rliable (ten for each method and game)"
TABLE_1_CREDIT = "beside the published Table 1 of Xie et al. (2025; 3 seeds)"


def with_published(comparison: Comparison, protocol: Protocol, files: dict[str, pd.DataFrame]) -> Comparison | None:
    """Our methods that have this protocol, and the scores in `files` (by credit), on the games that ours share."""
    field = copy(comparison)
    by_method = group(run for run in comparison.runs if (run.game, protocol.mode) in RANGES)
    ours = {method: runs for method, runs in by_method.items() if protocol.is_followed(runs, comparison.steps)}
    played = [set(comparison.of(method, "test")["game"]) for method in ours]
    field.games = field.shared_games = sorted(set(GAMES).intersection(*played)) if ours else []
    for name, scores in list(files.items()):
        if not scores["game"].isin(field.games).any():
            reason = f"no method has runs on their games of their --published-protocol, {protocol}"
            comparison.warnings.append(f"The scores in {name} are left out: {reason}.")
            del files[name]
    if protocol == EASY and field.games:
        files = {RLIABLE: read_scores(DATA / "rliable_easy200_test.csv")} | files
    if not files:
        return None

    field.labels = {method: comparison.labels[method] for method in ours}
    parts = [comparison.scores.query("method in @field.labels and game in @field.games")]
    ranges = pd.DataFrame([(game, *RANGES[game, protocol.mode]) for game in field.games], None, ["game", "zero", "top"])
    for credit, scores in files.items():
        for name, own in scores[scores["game"].isin(field.games)].groupby("method", sort=False):
            method = f"published: {name} ({credit})" if f"published: {name}" in field.labels else f"published: {name}"
            field.labels[method] = method
            rows = ranges.eval("span = top - zero").merge(own, how="left").assign(method=method)
            parts.append(rows.assign(source="published", split="test", agent=MEAN, reason="not published"))

    field.scores = pd.concat(parts, ignore_index=True)
    field.baselines = [method for method in field.labels if method not in ours]
    field.colours = assign_colours({own: own.removeprefix("published: ") for own in field.baselines}) | field.colours
    field.protocol = f"{protocol}. Published scores are from {', and from '.join(files)}"
    field.each_agent = False
    return field


def with_games(field: Comparison, estimates: pd.DataFrame) -> pd.DataFrame:
    """The rows of beside_published.csv: the returns on each game, and then the estimates."""
    rows = field.shown("test").assign(metric="final test return")
    by_game = rows.groupby(["source", "method", "metric", "game"])["final"].agg(value="mean", sd="std", runs="count")
    estimates = estimates.drop(columns="split").replace({"metric": {name: f"normalised {name}" for name in METRICS}})
    return pd.concat([by_game.reset_index(), estimates]).astype({"runs": "Int64"})


def with_table_1(comparison: Comparison, table: Table, rows: pd.DataFrame) -> tuple[Table, pd.DataFrame]:
    """If the runs have the paper's protocol, add its Table 1 to our `table` and to the `rows` of returns.csv."""
    if not HARD.is_followed(comparison.runs, comparison.steps) or TABLE_1.index.intersection(comparison.games).empty:
        return table, rows
    shown = TABLE_1.reindex(comparison.games)
    shown.loc["mean"] = shown.mean(skipna=False)
    theirs = shown.map("{:.3f}".format).replace("nan", "not published").add_prefix("published: ")
    table = Table(table.label, f"{table.title}, {TABLE_1_CREDIT}", table.cells.join(theirs).rename_axis(columns="game"))
    published = TABLE_1.reset_index().melt("game", var_name="method", value_name="mean")
    published = published.assign(source="published", measure="whole_run", split="test", seeds=3, steps=HARD.steps)
    return table, pd.concat([rows, published]).astype({"agent": "Int64", "diverged": "Int64"})
