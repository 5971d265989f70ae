"""Score runs on equal terms: the table of scores and the table of curves behind all that a report shows."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from benchmark.analysis import selection
from benchmark.analysis.curves import bin_means, bin_returns, fill_gaps, final_return, whole_run_mean
from benchmark.analysis.markup import count, listed, mark_maths
from benchmark.analysis.plotting import assign_colours
from benchmark.analysis.published import HARD, RANGES, score_range
from benchmark.analysis.runs import SPLITS, Run
from benchmark.analysis.selection import PAPER_NAMES, Expected, find_methods, group, method_order, tasks_differ
from benchmark.common.cli import require

MOST_BINS = 100
WPO_SPO_BINS = 20
MEAN = 0  # the `agent` of a row that averages a run's agents
MEASURES = ["final", "whole_run", "equal_steps"]
VERBS = {"train": "trained", "test": "tested"}
REASONS = {  # what a table says in place of a number, and what that means
    "no runs": "the method has no run on a game",
    "no episodes": "no episode ended in the steps that are scored",
    "diverged": "every run on a game stopped at a number that was not finite",
    "not comparable": "PLR's train return is over the levels that it chose, so neither that nor its gap is shown",
    "two scales": "the training and test tasks have different ranges of return, so there is no gap",
    "seen levels": "the test levels include training levels, so there is no gap",
    "other task": "the method did not play the baseline's task, so the two are not compared",
    "not published": "the source lacks a game for that method",
    "only means": "this needs each run's score, and the source has one number for a game",
    "not measured": "on some game there is no such evaluation, or no range by which to normalise it",
    "no effect": "the option changes no frame of that game",
}


@dataclass(kw_only=True)
class Options:
    steps: int | None = None
    """score the first STEPS steps, and leave out shorter runs (default: the length that the runs share)"""
    baseline: str | None = None
    """the method that the others are compared with (default: the runs of our unedited PPO)"""
    methods: tuple[str, ...] = ()
    """show only these methods, in this order"""
    games: tuple[str, ...] = ()
    """show only these games"""
    rename: dict[str, str] = field(default_factory=dict)
    """pairs of a method and the name to show, which may hold $maths$, such as: ppo PPO dualadv 'PPO + Adv.'"""
    agents: Literal["mean", "each"] | None = None
    """average a run's agents, or show each (default: mean, and each with --paper)"""
    curves: tuple[str, ...] = ()
    """more columns of metrics.csv to draw, such as: kl_own entropy"""
    paper: bool = False
    """use the dual-agent paper's layout: its names, its whole-run mean first, its Figures 1, 5 and 6 and Table 1"""


@dataclass(eq=False)
class Comparison:
    runs: list[Run]
    scores: pd.DataFrame
    """a row for each method, game, seed, agent and split. The gap and each column of --curves count as splits"""
    curves: pd.DataFrame
    """the same rows, with a column for each bin of steps"""
    edges: dict[str, np.ndarray]
    """of those bins, by game. Only wpo_spo.py's games have different ones"""
    labels: dict[str, str]
    """the methods in their order, each with the name to print"""
    colours: dict[str, str]
    games: list[str]
    shared_games: list[str]
    """those that every method has and that can be normalised. Aggregates use only these"""
    unranked: set[str]
    """the splits on which no method is called the best"""
    protocol: str
    """for captions: the length, the tasks that all methods share, and the seeds"""
    warnings: list[str]
    each_agent: bool = False
    baseline: str | None = None
    note: str = ""
    """for captions and legends: how a method departs from the paper beside which it is shown"""

    @property
    def caption(self) -> str:
        return f"{self.protocol}. {self.note}".strip()

    @property
    def steps(self) -> int:
        return round(self.edges[self.games[0]][-1])

    @cached_property
    def shown(self) -> pd.DataFrame:
        """The scores by game, with the label of the column or the curve to which each belongs."""
        rows = self.scores[(self.scores["agent"] == MEAN) != self.each_agent]
        labels = rows["method"].map(self.labels)
        has_several = rows.groupby("method")["agent"].transform("max") > 1
        return rows.assign(label=labels.mask(has_several, labels + " (Agent " + rows["agent"].astype(str) + ")"))

    @cached_property
    def by_method(self) -> dict[Any, pd.DataFrame]:
        return dict(list(self.scores[self.scores["agent"] == MEAN].groupby(["method", "split"])))

    def warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def of(self, method: str, split: str) -> pd.DataFrame:
        """A row for each run. Its agents are not independent, so they are averaged."""
        return self.by_method.get((method, split), self.scores[:0])

    def normalised(self, method: str, split: str, measure: str = "final") -> list[np.ndarray]:
        """For each shared game, one number for each run."""
        rows = self.of(method, split)
        values = ((rows[measure] - rows["zero"]) / rows["span"]).to_numpy()
        games = rows["game"].to_numpy()
        return [values[(games == game) & ~np.isnan(values)] for game in self.shared_games]


def withheld(run: Run, split: str, steps: float) -> str | None:
    """Why this score would mislead, if it would."""
    if run.steps < steps:
        return "diverged"
    if run.config["algorithm"] == "plr" and split in ("train", "gap"):
        return "not comparable"
    if split == "gap" and run.tasks["train"].scale != run.tasks["test"].scale:
        return "two scales"
    if split == "gap" and run.tests_on_training_levels:
        return "seen levels"
    return None


def measure(log: pd.DataFrame, split: str, edges: np.ndarray, equal_steps: float) -> np.ndarray:
    """The final return, the final return of a run that ended at `equal_steps`, and then the curve."""
    if split == "gap":
        return measure(log, "train", edges, equal_steps) - measure(log, "test", edges, equal_steps)
    if split not in SPLITS:
        return np.array([np.nan, np.nan, *bin_means(log, edges, split)])
    finals = [final_return(log, steps, split) for steps in (edges[-1], equal_steps)]
    return np.concatenate([finals, bin_returns(log, edges, split)])


def score(run: Run, split: str, edges: np.ndarray, budget: float) -> list[tuple[dict[str, Any], np.ndarray]]:
    """For each agent and for their mean: what the row is of, and its MEASURES followed by its curve."""
    reason = withheld(run, split, edges[-1])
    numbers = {}
    for agent, log in run.agents.items():
        final, equal_steps, *bins = measure(log[:0] if reason else log, split, edges, budget / len(run.agents))
        curve = np.array(bins)
        numbers[agent] = np.concatenate([[final, whole_run_mean(curve), equal_steps], fill_gaps(curve)])
    numbers[MEAN] = np.mean(list(numbers.values()), axis=0)

    low, high = score_range(run.tasks["test" if split == "test" else "train"])
    row = {"source": "measured", "method": run.method, "game": run.game, "seed": run.seed, "split": split}
    row |= {"run": run.name, "reason": reason or "no episodes", "zero": 0 if split == "gap" else low}
    return [(row | {"span": high - low, "agent": agent}, values) for agent, values in numbers.items()]


def steps_within(run: Run, steps: float) -> np.ndarray:
    logged = run.agents[max(run.agents)]["global_step"].to_numpy()
    return logged[logged <= steps]


def score_runs(runs: list[Run], edges: dict[str, np.ndarray], splits: list[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores and the curves. A game's budget is the fewest env steps that any run's agents played together."""
    budgets = {}
    for game, own in group(runs, lambda run: run.game).items():
        steps = edges[game][-1]
        spent = [steps_within(run, steps)[-1] * len(run.agents) for run in own if run.steps >= steps]
        budgets[game] = min(spent, default=steps)

    scored = []
    for run in runs:
        for split in splits:
            scored += score(run, split, edges[run.game], budgets[run.game])
    rows, numbers = zip(*scored)
    table = np.array(numbers)
    scores = pd.DataFrame(rows)
    scores[MEASURES] = table[:, : len(MEASURES)]
    return scores, pd.DataFrame(table[:, len(MEASURES) :])


def bin_edges(runs: list[Run], steps: int) -> np.ndarray:
    """No bin of a run on pixels is shorter than an iteration."""
    iterations = min(len(steps_within(run, steps)) for run in runs if run.steps >= steps)
    require(iterations, f"{steps:,} steps are less than one iteration (see --steps)")
    bins = min(MOST_BINS, iterations) if runs[0].on_pixels else WPO_SPO_BINS
    return np.linspace(0, steps, bins + 1)


def played(runs: list[Run], split: str) -> str:
    """Such as "trained on 200 easy levels"."""
    return f"{VERBS[split]} on {' or '.join(sorted({str(run.tasks[split]) for run in runs}))}"


def describe_protocol(runs: list[Run], edges: dict[str, np.ndarray]) -> str:
    lengths = {game: f"{own[-1]:,.0f} steps" for game, own in sorted(edges.items())}
    parts = [f"{length} on {game}" for game, length in lengths.items()]
    if runs[0].on_pixels:
        parts = [lengths[runs[0].game], *(played(runs, split) for split in VERBS if not tasks_differ(runs, split))]
    seeds = [len(own) for own in group(runs, lambda run: (run.method, run.game)).values()]
    fewest = f"{min(seeds)} to " if min(seeds) < max(seeds) else ""
    return ", ".join([*parts, fewest + count(max(seeds), "seed")])


def label_methods(runs: list[Run], edges: dict[str, np.ndarray], renamed: set[str], paper: bool) -> dict[str, str]:
    """Each name, with the method's own task where the tasks differ, and with its number of diverged runs."""
    unlike = [split for split in VERBS if tasks_differ(runs, split)]
    labels: dict[str, str] = {}
    for method, own in group(runs, lambda run: run.method).items():
        label = method
        if method in renamed:
            label = mark_maths(method)
        elif paper and method in PAPER_NAMES and PAPER_NAMES[method] not in labels.values():
            label = PAPER_NAMES[method]
        if unlike:
            label += f" ({', '.join(played(own, split) for split in unlike)})"

        total = len({run.name for run in own})
        diverged = len({run.name for run in own if run.steps < edges[run.game][-1]})
        if diverged:
            noun = "seed" if total == len({run.seed for run in own}) else "run"
            label += f" ({total - diverged} of {count(total, noun)}; {diverged} diverged)"
        labels[method] = label
    return labels


def note_on_losses(runs: list[Run], labels: dict[str, str]) -> str:
    """The paper attacks with the KL divergence, which has no bound, and its agents take turns."""
    methods = defaultdict(set)
    for run in runs:
        is_bounded = run.settings.get("attack_divergence") == "js"
        departures = {"bounded": is_bounded, "simultaneous": run.settings.get("update_order") == "simultaneous"}
        words = ", ".join(word for word, departs in departures.items() if departs)
        if words and run.settings.get("alpha") and run.settings.get("attack_coef"):
            methods[words].add(labels[run.method])
    notes = [f"The loss of {listed(own)} is our {words} one" for words, own in methods.items()]
    return " ".join(f"{note}, and not the paper's Eq. 19 as printed." for note in notes)


def choose(runs: list[Run], options: Options) -> list[Run]:
    """Those of --methods and --games, in the methods' order."""
    order = [method for wanted in options.methods for method in find_methods(wanted, runs, "--methods")]
    order = order or sorted({run.method for run in runs}, key=method_order)
    runs = [run for run in runs if run.method in order]

    known = {run.game.lower() for run in runs}
    for game in options.games:
        require(game.lower() in known, f"--games {game!r} is not one of the runs' games: {listed(known)}")
    games = {game.lower() for game in options.games} or known
    runs = [run for run in runs if run.game.lower() in games]
    return sorted(runs, key=lambda run: (order.index(run.method), run.game, run.seed))


def new_names(runs: list[Run], rename: dict[str, str]) -> dict[str, str]:
    """A method keeps whatever sets it apart from others of its old name."""
    names: dict[str, str] = {}
    for old, new in rename.items():
        names |= {method: new + method[len(old) :] for method in find_methods(old, runs, "--rename")}
    return names


def scopes(runs: list[Run]) -> list[list[Run]]:
    """The runs that must agree. wpo_spo.py's defaults and lengths depend on the env, so there each stands alone."""
    return list(group(runs, lambda run: run.on_pixels or run.game).values())


def compare(found: list[Run], options: Options, expected: Expected) -> Comparison:
    warnings: list[str] = []
    runs = [part for run in found for part in run.by_game()]
    for scope in scopes(runs):
        selection.separate_settings(scope, warnings)
    oldest_first = sorted(runs, key=lambda run: (-run.age, method_order(run.method)))
    colours = assign_colours(run.method for run in oldest_first)  # before choosing, so that no choice changes one
    names = new_names(runs, options.rename)

    edges: dict[str, np.ndarray] = {}
    chosen = selection.drop_repeats(choose(runs, options), warnings)
    runs = []
    for scope in scopes(chosen):
        steps = selection.shared_length(scope, options.steps, expected)
        kept = selection.drop_short(scope, steps, warnings)
        edges |= dict.fromkeys((run.game for run in kept), bin_edges(kept, steps))
        runs += kept
    if runs[0].on_pixels:
        warnings += selection.find_missing(runs, expected)
    warnings += selection.find_mismatches(runs)

    baseline = selection.find_ppo(runs)
    if options.baseline:
        old_names = {new.lower(): old for old, new in names.items()}
        baseline = find_methods(old_names.get(options.baseline.lower(), options.baseline), runs, "--baseline")[0]
    shown = {run.method: names.get(run.method, run.method) for run in runs}
    require(len(set(shown.values())) == len(shown), "--rename gives two methods one name")
    for run in runs:
        run.method = shown[run.method]

    shared_games = []
    for game, own in sorted(group(runs, lambda run: run.game).items()):
        has_ranges = np.isfinite([score_range(run.tasks[split]) for run in own for split in SPLITS]).all()
        if has_ranges and len({run.method for run in own}) == len(shown):
            shared_games.append(game)
    left_out = set(edges) - set(shared_games)
    if left_out and RANGES.keys() & edges:
        reason = "a method has no run there, or no range of returns is published for its task"
        warnings.append(f"Normalised scores leave out {listed(left_out)}: {reason}.")

    splits = [*SPLITS, "gap"] if runs[0].on_pixels else ["train"]
    scores, curves = score_runs(runs, edges, list(dict.fromkeys([*splits, *options.curves])))
    empty = scores.query("split in @SPLITS and reason == 'no episodes' and final.isna()")
    for split, rows in empty.groupby("split"):
        warnings.append(
            f"No {split} episode ended in the last tenth, so that score is missing, in: {listed(rows['run'])}."
        )

    labels = label_methods(runs, edges, set(names.values()), options.paper)
    return Comparison(
        runs=runs,
        scores=scores,
        curves=curves,
        edges=edges,
        labels=labels,
        colours={new: colours[old] for old, new in shown.items()},
        games=sorted(edges),
        shared_games=shared_games,
        unranked={"gap", *(split for split in SPLITS if tasks_differ(runs, split))},
        protocol=describe_protocol(runs, edges),
        warnings=list(dict.fromkeys(warnings)),
        each_agent=options.agents == "each" if options.agents else options.paper,
        baseline=shown.get(baseline or ""),
        note=note_on_losses(runs, labels) if options.paper or HARD.is_followed(runs, steps) else "",
    )
