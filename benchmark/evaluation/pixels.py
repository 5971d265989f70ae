"""Evaluate a run of a Procgen script: its return under each condition, and its policy's shifts."""

from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from benchmark.analysis import intervals
from benchmark.analysis.published import score_range
from benchmark.evaluation.conditions import LOOKS, Record, choose, level_options
from benchmark.evaluation.files import stored
from benchmark.evaluation.measures import Sample, play_episodes
from benchmark.evaluation.saved import SavedRun


class Evaluation:
    def __init__(self, run: SavedRun) -> None:
        self.run = run
        self.train, own, self.test = choose(run.config, run.request)
        self.is_unseen = own.name == "unseen" and not run.request.names_levels
        self.played = [self.train, self.test]
        # A condition gets no number if its control, under the test condition's actions, shows the same frames.
        self.controls = {twin.name: twin for twin in self.test.twins().values()}
        mode = self.test.task.distribution_mode
        if mode and run.request.robustness:
            other = self.test.changed({"distribution_mode": "easy" if mode == "hard" else "hard"})
            self.controls[other.name] = other
            self.played += self.controls.values()
        if mode and run.request.options and run.request.options.keys() <= LOOKS.keys() and not run.request.env_id:
            self.controls[self.test.name] = own

    def results(self) -> tuple[Record, pd.DataFrame]:
        entries = []
        tables = []
        for number in range(1, len(self.run.state["agents"]) + 1):
            original = Sample(self.run, number, self.test)
            samples = {name: Sample(self.run, number, control, original) for name, control in self.controls.items()}
            table = pd.concat([play_episodes(self.run, number, condition) for condition in self.played])
            for game in self.test.games:
                unchanged = [name for name, sample in samples.items() if sample.looks_like(original, game)]
                table = table[(table["game"] != game) | ~table["condition"].isin(unchanged)]
                entry = {"agent": number, "game": game, "unchanged": unchanged} | self.returns(table, game)
                twins = {kind: samples[twin.name] for kind, twin in self.test.twins().items()}
                entry["entropy"] = stored(intervals.mean(original.entropy(game)))
                entry["policy_shift"] = {kind: shift(original, twin, game) for kind, twin in twins.items()}
                entries.append(entry)
            tables.append(table)

        record = {
            "joint": len(self.train.games) > 1,
            "unseen": self.is_unseen,
            "unseen_env_id": self.test.task.env_id,
            "train_levels": level_options(self.train.task),
            "unseen_levels": level_options(self.test.task),
            "train_task": asdict(self.train.task),
            "test_task": asdict(self.test.task),
            "test_condition": self.test.name,
            "conditions": {condition.name: asdict(condition.task) for condition in self.played},
            "agents": entries,
        }
        return record, pd.concat(tables)

    def returns(self, table: pd.DataFrame, game: str) -> Record:
        """With --env-id, the training return of a run on one game is still that game's."""
        values = {}
        tasks = {}
        normalised = {}
        for condition in self.played:
            name = condition.name
            tasks[name] = replace(condition.task, env_id=game) if len(condition.games) > 1 else condition.task
            values[name] = table[(table["condition"] == name) & (table["game"] == tasks[name].env_id)]["return"].values
            low, high = score_range(tasks[name])
            if not np.isnan(low):
                normalised[name] = stored(intervals.mean((values[name] - low) / (high - low)))
        returns = {name: stored(intervals.mean(own)) for name, own in values.items()}

        gap = intervals.Estimate(None)
        if tasks["train"].scale == tasks[self.test.name].scale and table["level"].notna().all():
            gap = intervals.difference(values["train"], values[self.test.name])
        headline = {"train_return": returns["train"], "unseen_return": returns[self.test.name], "gap": stored(gap)}
        return headline | {"returns": returns, "normalised_returns": normalised}


def shift(original: Sample, twin: Sample, game: str) -> Record | None:
    if twin.looks_like(original, game):
        return None
    measures = {"kl": original.kl(twin, game), "agreement": original.agreement(twin, game)}
    measures["entropy"] = twin.entropy(game)
    return {name: stored(intervals.mean(values)) for name, values in measures.items()}
