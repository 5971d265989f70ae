"""Score runs on equal terms, into the one table behind all that a report shows."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from benchmark.analysis import selection
from benchmark.analysis.curves import bin_means, bin_returns, fill_gaps, final_return, whole_run_mean
from benchmark.analysis.markup import count, listed, mark_maths
from benchmark.analysis.plotting import assign_colours
from benchmark.analysis.published import HARD, score_range
from benchmark.analysis.runs import SPLITS, Run
from benchmark.analysis.selection import PAPER_NAMES, Expected, find_methods, group, method_order
from benchmark.common.cli import UserError, require

MOST_BINS = 100
WPO_SPO_BINS = 20
MEAN = 0  # the `agent` of a row that averages a run's agents
VERBS = {"train": "trained", "test": "tested"}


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


def measure(log: pd.DataFrame, split: str, edges: np.ndarray, agents: int) -> np.ndarray:
    """The final return, the same at this agent's share of the steps, and then the curve."""
    if split not in SPLITS:
        return np.array([np.nan, np.nan, *bin_means(log, edges, split)])
    finals = [final_return(log, steps, split) for steps in (edges[-1], edges[-1] / agents)]
    return np.concatenate([finals, bin_returns(log, edges, split)])


def score(run: Run, splits: Collection[str], edges: np.ndarray) -> Iterator[dict[str, Any]]:
    measured = {}
    for split in {*SPLITS, *splits} - {"gap"}:
        measured[split] = np.array([measure(log, split, edges, len(run.agents)) for log in run.agents.values()])
    measured["gap"] = measured["train"] - measured["test"]
    for split in splits:
        yield from rows_of(run, split, measured[split], withheld(run, split, edges[-1]))


def rows_of(run: Run, split: str, measured: np.ndarray, reason: str | None) -> Iterator[dict[str, Any]]:
    """A row for each agent, and one for their mean. A normalised score is (score - zero) / span."""
    if reason:
        measured = np.full_like(measured, np.nan)
    numbers = {}
    for agent, (final, equal_steps, *curve) in zip(run.agents, measured):
        numbers[agent] = np.array([final, equal_steps, whole_run_mean(np.array(curve)), *fill_gaps(np.array(curve))])
    numbers[MEAN] = np.mean(list(numbers.values()), axis=0)

    low, high = score_range(run.tasks["test" if split == "test" else "train"])
    row = {"source": "measured", "method": run.method, "game": run.game, "seed": run.seed, "split": split}
    row |= {"run": run.name, "reason": reason or "no episodes", "zero": 0 if split == "gap" else low}
    for agent, values in numbers.items():
        measures = dict(zip(("final", "equal_steps", "whole_run"), values))
        yield row | measures | {"span": high - low, "agent": agent, "curve": values[3:]}


class Comparison:
    """`scores` has a row for each run, agent and split. The gap and each column of --curves count as splits."""

    def __init__(self, runs: list[Run], options: Options, expected: Expected, warnings: list[str]) -> None:
        self.warnings = warnings
        self.each_agent = options.agents == "each" if options.agents else options.paper
        runs = selection.drop_repeats(runs, warnings)
        self.steps = selection.shared_length(runs, options.steps, expected)
        self.runs = selection.drop_short(runs, self.steps, warnings)
        warnings += selection.find_missing(self.runs, expected)
        warnings += selection.find_mismatches(self.runs)

        iterations = min(self.steps // run.batch_size for run in self.runs)
        require(iterations, f"--steps {self.steps:,} is less than one iteration")
        self.on_pixels = runs[0].on_pixels
        self.edges = np.linspace(0, self.steps, 1 + (min(MOST_BINS, iterations) if self.on_pixels else WPO_SPO_BINS))
        self.splits = [*SPLITS, "gap"] if self.on_pixels else ["train"]
        splits = dict.fromkeys([*self.splits, *options.curves])
        self.scores = pd.DataFrame([row for run in self.runs for row in score(run, splits, self.edges)])
        empty = self.scores.query("split in @SPLITS and reason == 'no episodes' and final.isna()")
        for split, rows in empty.groupby("split"):
            warnings.append(f"No {split} episode ended in the last tenth of: {listed(rows['run'])}.")

        methods = group(self.runs, lambda run: run.method)
        self.labels = {method: self.label(own, options.paper) for method, own in methods.items()}
        require(len(set(self.labels.values())) == len(methods), "two methods have one name. Use --rename or --methods.")
        self.colours = assign_colours({method: own[0].exp_name for method, own in methods.items()})
        self.baselines = list(filter(None, [selection.find_ppo(self.runs)]))
        if options.baseline:
            self.baselines = find_methods(options.baseline, self.runs, "--baseline")[:1]

        games = self.scores.groupby("game")
        self.games = list(games.groups)
        self.shared_games = [  # which are those of the aggregates
            game for game, own in games if own["span"].notna().all() and own["method"].nunique() == len(methods)
        ]
        if self.shared_games != self.games and self.scores["span"].notna().any():
            reason = "a method has no run there, or no range of returns is published for its task"
            warnings.append(f"Normalised scores leave out {listed({*self.games} - {*self.shared_games})}: {reason}.")

        seeds = self.scores.groupby(["method", "game"])["seed"].nunique()
        fewest = f"{seeds.min()} to " if seeds.min() < seeds.max() else ""
        tasks = [played(self.runs, split) for split in VERBS if self.on_pixels]
        self.protocol = ", ".join([f"{self.steps:,} steps", *tasks, fewest + count(seeds.max(), "seed")])
        self.note = self.note_on_losses() if options.paper or HARD.is_followed(self.runs, self.steps) else ""

    def label(self, own: list[Run], paper: bool) -> str:
        """A method's printed name, with its task where the methods' tasks differ, and with its diverged runs."""
        label = PAPER_NAMES.get(own[0].method, own[0].method) if paper else own[0].method
        unlike = [played(own, split) for split in VERBS if played(own, split) != played(self.runs, split)]
        if unlike and "_task=" not in label:
            label += f" ({', '.join(unlike)})"

        total = len({run.name for run in own})
        diverged = len({run.name for run in own if run.steps < self.steps})
        if diverged:
            noun = "seed" if total == len({run.seed for run in own}) else "run"
            label += f" ({total - diverged} of {count(total, noun)}; {diverged} diverged)"
        return label

    def note_on_losses(self) -> str:
        """For captions and legends. The paper's attack is a KL, which has no bound, and its agents take turns."""
        notes = {}
        for run in self.runs:
            is_bounded = run.settings.get("attack_divergence") == "js"
            departures = {"bounded": is_bounded, "simultaneous": run.settings.get("update_order") == "simultaneous"}
            words = ", ".join(word for word, departs in departures.items() if departs)
            if words and run.settings.get("alpha") and run.settings.get("attack_coef"):
                notes[run.method] = f"{self.labels[run.method]} has our {words} loss, and not the paper's Eq. 19."
        return " ".join(notes.values())

    @property
    def caption(self) -> str:
        return f"{self.protocol}. {self.note}".strip()

    def shown(self, split: str) -> pd.DataFrame:
        """The rows of a table or a figure, each with the label of its column or its curve."""
        rows = self.scores[(self.scores["split"] == split) & ((self.scores["agent"] == MEAN) != self.each_agent)]
        labels = rows["method"].map(self.labels)
        has_several = rows.groupby("method")["agent"].transform("max") > 1
        return rows.assign(label=labels.mask(has_several, labels + " (Agent " + rows["agent"].astype(str) + ")"))

    def of(self, method: str, split: str) -> pd.DataFrame:
        """A row for each run. Its agents are not independent, so they are averaged."""
        rows = self.scores[self.scores["method"] == method]
        return rows[(rows["split"] == split) & (rows["agent"] == MEAN)]

    def normalised(self, method: str, split: str) -> list[np.ndarray]:
        """For each shared game, one final return for each run."""
        rows = self.of(method, split).dropna(subset="final")
        values = ((rows["final"] - rows["zero"]) / rows["span"]).to_numpy()
        games = rows["game"].to_numpy()
        return [values[games == game] for game in self.shared_games]


def played(runs: list[Run], split: str) -> str:
    """Such as "trained on 200 easy levels"."""
    return f"{VERBS[split]} on {' or '.join(sorted({run.settings[f'{split}_task'] for run in runs}))}"


def choose(runs: list[Run], options: Options) -> list[Run]:
    """Those of --methods and --games, in the methods' order, and under the names of --rename."""
    order = [method for wanted in options.methods for method in find_methods(wanted, runs, "--methods")]
    order = order or sorted({run.method for run in runs}, key=method_order)
    names: dict[str, str] = {}
    for old, new in options.rename.items():  # a method keeps whatever sets it apart from others of its name
        names |= {method: mark_maths(new) + method[len(old) :] for method in find_methods(old, runs, "--rename")}
    shown = {names.get(method, method) for method in order}
    require(len(shown) == len(set(order)), "--rename gives two methods one name")

    runs = [run for run in runs if run.method in order]
    known = {run.game.lower() for run in runs}
    games = {game.lower() for game in options.games} or known
    require(games <= known, f"--games {listed(games - known)}: the runs' games are {listed(known)}")
    runs.sort(key=lambda run: (order.index(run.method), run.game, run.seed))
    for run in runs:
        run.method = names.get(run.method, run.method)
    return [run for run in runs if run.game.lower() in games]


def compare(runs: list[Run], options: Options, expected: Expected, warnings: list[str]) -> list[Comparison]:
    """First one for the runs on pixels, then one for each env of wpo_spo.py, which has its own defaults and length."""
    for scope in group(runs, lambda run: run.on_pixels or run.game).values():
        selection.separate_settings(scope, warnings)
    scopes = group(choose(runs, options), lambda run: "" if run.on_pixels else run.game)
    comparisons = [Comparison(scopes.pop(""), options, expected, warnings)] if "" in scopes else []
    for env in sorted(scopes):
        try:
            comparisons.append(Comparison(scopes[env], replace(options, baseline=None), {}, warnings))
        except UserError as error:  # such as a --steps that was meant for the other runs
            warnings.append(f"The runs on {env} are left out: {error}.")
    return comparisons
