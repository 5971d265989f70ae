"""Our final test returns beside published ones, for the methods that were run under exactly their protocol."""

import math
import textwrap
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmark.analysis import intervals
from benchmark.analysis.aggregates import measured_entry, metrics_table
from benchmark.analysis.colours import assign_colours
from benchmark.analysis.comparison import Comparison, explain_missing, why_missing
from benchmark.analysis.documents import Table, write_documents
from benchmark.analysis.intervals import Estimate
from benchmark.analysis.markup import count, listed, markdown, write_csv
from benchmark.analysis.output import Output
from benchmark.analysis.plotting import label_width
from benchmark.analysis.published import DATA, EASY, RANGES
from benchmark.analysis.score_figures import (
    Entry,
    draw_interval,
    intervals_figure,
    label_rows,
    profiles_figure,
    row_height,
)
from benchmark.analysis.score_files import Scores, read_scores
from benchmark.analysis.tables import NOT_PUBLISHED, mean_and_deviation
from benchmark.analysis.tasks import Protocol

NAME = "beside_published"
RLIABLE_ORDER = ("PPO", "MixReg", "UCB-DrAC", "PLR", "PPG", "IDAAC")
ONLY_MEANS = "only means"
PANELS_PER_ROW = 3
TITLE_LETTERS = 36  # in a line above a panel
CAVEAT = (
    "Ours is the mean over the test episodes that ended in the last tenth of training, with a run's agents averaged. "
    "The published runs come from other code, and may have been scored after training, which favours a method that "
    "was still improving."
)

Chances = dict[tuple[str, str], Estimate]  # by our label and the published one


@dataclass
class Source:
    """A file of published final test returns."""

    credit: str
    protocol: Protocol
    scores: Scores


@dataclass
class Field:
    """The methods that share one protocol, and the games on which all of ours have runs."""

    protocol: Protocol
    methods: list[str]
    games: list[str]
    published: Scores
    """by label"""
    credit: str


@cache
def rliable() -> Source:
    credit = "the runs that Agarwal et al. (2021) released with rliable (ten for each method and game)"
    scores = read_scores(DATA / "rliable_easy200_test.csv")
    return Source(credit, EASY, {method: scores[method] for method in RLIABLE_ORDER})


def find_field(comparison: Comparison, sources: list[Source], protocol: Protocol) -> Field | None:
    """None unless one of our methods has this protocol, on a game that is published."""
    methods = []
    games = set(RANGES)
    for method in comparison.methods:
        runs = [run for run in comparison.runs_of(method) if run.game in RANGES]
        if runs and comparison.follows(protocol, runs):
            methods.append(method)
            games &= {run.game for run in runs}

    published: Scores = {}
    credits = []
    for source in sources:
        for method, by_game in source.scores.items():
            if source.protocol == protocol and not games.isdisjoint(by_game):
                label = f"published: {method}"
                if label in published:
                    label += f" ({source.credit})"
                published[label] = by_game
                credits.append(source.credit)
    if not methods or not published:
        return None
    return Field(protocol, methods, sorted(games), published, ", and from ".join(dict.fromkeys(credits)))


def find_fields(comparison: Comparison, sources: list[Source]) -> list[Field]:
    protocols = dict.fromkeys(source.protocol for source in sources)
    fields = [find_field(comparison, sources, protocol) for protocol in protocols]
    return [field for field in fields if field]


def find_unused(comparison: Comparison, sources: list[Source]) -> list[str]:
    """A warning for each file that the report cannot show."""
    warnings = []
    for source in sources:
        if not find_fields(comparison, [source]):
            warnings.append(
                f"The scores in {source.credit} are left out: no method has runs of their protocol on their games. "
                f"That is {source.protocol} (see --published-protocol)."
            )
    return warnings


def published_entry(field: Field, label: str, colour: str) -> Entry:
    """One number for a game is a mean over runs that we do not have, so it gives only the mean and the median."""
    by_game = field.published[label]
    estimates = dict.fromkeys(intervals.METRICS, Estimate(None))
    style = {"color": colour, "linestyle": "--", "linewidth": 1.1}
    if not set(field.games) <= set(by_game):
        return Entry(label, [], estimates, style, NOT_PUBLISHED, is_published=True)

    scores = []
    for game in field.games:
        low, high = RANGES[game][field.protocol.mode]
        scores.append((by_game[game] - low) / (high - low))

    known = intervals.aggregates(scores)
    if min(map(len, scores)) == 1:
        known = {metric: known[metric] for metric in ("mean", "median")}
    return Entry(label, scores, estimates | known, style, ONLY_MEANS, is_published=True)


def published_entries(comparison: Comparison, field: Field) -> list[Entry]:
    """A published method has the colour of our method of that name."""
    names = [label.removeprefix("published: ") for label in field.published]
    colours = assign_colours(names, avoid=comparison.colours.values())
    return [published_entry(field, label, colours[name]) for label, name in zip(field.published, names)]


def measured_returns(comparison: Comparison, field: Field) -> Scores:
    returns = {}
    for method in field.methods:
        by_game = comparison.by_run(method, "test", "final", field.games)
        returns[method] = dict(zip(field.games, by_game))
    return returns


def games_table(comparison: Comparison, field: Field, label: str, caption: str) -> Table:
    ours = measured_returns(comparison, field)
    rows = [["game", *ours, *field.published]]
    for game in field.games:
        row = [game]
        for method, by_game in ours.items():
            missing = why_missing(comparison.select(method, "test", game=game))
            row.append(mean_and_deviation(by_game[game]) if len(by_game[game]) else missing)
        for by_game in field.published.values():
            row.append(mean_and_deviation(by_game[game]) if game in by_game else NOT_PUBLISHED)
        rows.append(row)
    return Table(label, caption + explain_missing(rows), rows)


def find_chances(ours: list[Entry], theirs: list[Entry]) -> Chances:
    chances = {}
    for first in ours:
        for second in theirs:
            chance = Estimate(None)
            if first.has_runs and second.has_runs:
                chance = intervals.probability_of_improvement(first.scores, second.scores)
            chances[first.label, second.label] = chance
    return chances


def chance_rows(ours: list[Entry], theirs: list[Entry], chances: Chances) -> list[list[str]]:
    rows = [["method", *(entry.label for entry in theirs)]]
    for first in ours:
        row = [first.label]
        for second in theirs:
            missing = second.missing if first.has_runs else first.missing
            row.append(chances[first.label, second.label].text(missing=missing))
        rows.append(row)
    return rows


def improvement_figure(ours: list[Entry], theirs: list[Entry], chances: Chances) -> Figure:
    """A panel for each published method, and in it a row for each of ours."""
    columns = min(PANELS_PER_ROW, len(theirs))
    lines = math.ceil(len(theirs) / columns)
    width = max(7.0, 3.2 * columns + label_width([entry.label for entry in ours]))
    height = 0.8 + lines * (0.9 + row_height(ours) * len(ours))
    figure = Figure(figsize=(width, height), layout="constrained")
    for place, second in enumerate(theirs):
        ax = figure.add_subplot(lines, columns, place + 1, xlim=(-0.02, 1.02))
        for row, first in enumerate(ours):
            draw_interval(ax, row, chances[first.label, second.label], first)
        ax.axvline(0.5, color="grey", linestyle=":")
        label_rows(ax, ours)
        ax.tick_params(labelleft=place % columns == 0)
        ax.set_title(textwrap.fill(f"P(better than {second.label})", TITLE_LETTERS), fontsize=10)
    return figure


def explain_published(table: Table) -> Table:
    cells = {cell for row in table.rows for cell in row}
    caption = table.caption
    if NOT_PUBLISHED in cells:
        caption += " Not published: the file lacks one of these games for that method."
    if ONLY_MEANS in cells:
        caption += " Only means: this needs each run's score, and the file has one number for a game."
    return replace(table, caption=caption)


def long_table(comparison: Comparison, field: Field, entries: list[Entry], chances: Chances) -> pd.DataFrame:
    """Every number of the tables, with a row for each."""
    rows = []
    for method, by_game in (measured_returns(comparison, field) | field.published).items():
        for game in field.games:
            runs = pd.Series(by_game.get(game, []), dtype=float)
            numbers = {"value": runs.mean(), "sd": runs.std(), "runs": len(runs)}
            rows.append({"method": method, "metric": "final test return", "game": game} | numbers)
    for entry in entries:
        for metric, estimate in entry.estimates.items():
            rows.append({"method": entry.label, "metric": f"normalised {metric}"} | estimate._asdict())
    for (method, other), chance in chances.items():
        rows.append({"method": method, "metric": f"P(better than {other})"} | chance._asdict())

    table = pd.DataFrame(rows).astype({"runs": "Int64"})
    table.insert(0, "source", np.where(table["method"].isin(list(field.published)), "published", "measured"))
    return table


def write_field(comparison: Comparison, field: Field, name: str, output: Output) -> list[str]:
    """Writes NAME.csv, .md and .tex, and three figures. Returns their section of report.md."""
    ours = [replace(measured_entry(comparison, method, "test", field.games), label=method) for method in field.methods]
    theirs = published_entries(comparison, field)
    chances = find_chances(ours, theirs)

    over = f"over {count(len(field.games), 'game')}"
    setting = f"{field.protocol}. Published scores are from {field.credit}."
    label = name.replace("_", "-")
    normalised = f"Normalised final test return {over}, with 95% intervals"
    chance = f"The probability that a run beats a published one on a random game, {over}, with 95% intervals"
    tables = [
        metrics_table(f"{label}-normalised", f"{normalised}: {setting}", ours + theirs, ranked=False),
        Table(f"{label}-improvement", f"{chance}: {setting}", chance_rows(ours, theirs, chances)),
        games_table(comparison, field, f"{label}-games", f"Final test return, mean ± sd over runs: {setting}"),
    ]
    tables = [explain_published(table) for table in tables]
    write_documents(output.path(name), tables, comparison.warnings)
    write_csv(long_table(comparison, field, ours + theirs, chances), output.path(f"{name}.csv"))

    figures = {
        "intervals": (normalised, intervals_figure({"test": ours + theirs})),
        "profiles": (f"Performance profiles {over}, with 95% bands", profiles_figure({"test": ours + theirs})),
    }
    with_runs = [entry for entry in theirs if entry.has_runs]
    if with_runs:
        figures["improvement"] = (chance, improvement_figure(ours, with_runs, chances))

    parts = ["## Beside published results", markdown(f"The games are: {listed(field.games)}. {CAVEAT}")]
    parts += [table.markdown() for table in tables]
    for kind, (title, figure) in figures.items():
        parts.append(output.save(figure, f"{name}_{kind}", title, comparison, str(field.protocol)))
    return parts


def write_beside_published(comparison: Comparison, sources: list[Source], output: Output) -> list[str]:
    """Sections of report.md. There is a second only if some runs have rliable's protocol, and others a file's."""
    parts = []
    for number, field in enumerate(find_fields(comparison, [rliable(), *sources]), 1):
        name = NAME if number == 1 else f"{NAME}_{number}"
        parts += write_field(comparison, field, name, output)
    return parts
