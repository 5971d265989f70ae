"""Evaluate a run of a Procgen script: its return under each condition, and its policy's shifts on twins of its frames.

A twin is the same level with other looks. Under the same actions it stays in step with the original.
"""

import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from benchmark.analysis.intervals import Estimate, estimate
from benchmark.analysis.published import score_range
from benchmark.cli import require
from benchmark.evaluation.conditions import LOOKS, TWINS, Condition, choose, level_options
from benchmark.evaluation.player import Player, Step
from benchmark.evaluation.saved import SavedRun
from benchmark.folders.formats import Record

MOST_ENVS = 64
SAMPLE_ENVS = 16  # for each game
SAMPLE_STEPS = 128


def play_episodes(run: SavedRun, number: int, condition: Condition) -> pd.DataFrame:
    """Each env plays a fixed number of episodes, since taking the first to end would favour short ones."""
    episodes = run.request.episodes
    games = condition.games
    envs = min(episodes, 2 * math.isqrt(episodes), MOST_ENVS // len(games))  # with several each, they end together
    player = Player(run, number, condition, envs)
    left = np.repeat([len(share) for share in np.array_split(range(episodes), envs)], len(games))
    returns = np.zeros(player.count)
    lengths, levels = np.zeros((2, player.count), int)

    rows = []
    with tqdm(total=left.sum(), desc=f"agent {number}, {condition.name}", leave=False, disable=None) as bar:
        for step in player.steps():
            levels = np.where(lengths == 0, step.levels, levels)
            returns += step.rewards
            lengths += 1
            for env in np.flatnonzero(step.dones & (left > 0)):
                rows.append((number, games[env % len(games)], condition.name, levels[env], returns[env], lengths[env]))
                left[env] -= 1
                bar.update()
            returns[step.dones] = lengths[step.dones] = 0
            player.playing = left > 0
            if not left.any():
                break

    table = pd.DataFrame(rows, columns=["agent", "game", "condition", "level", "return", "length"])
    asked = condition.task.levels
    is_asked = table["level"].between(asked.start, asked.stop - 1).all()
    require(is_asked, f"the run's script gave its test envs other levels than {asked}, which evaluation asked for")
    return table if getattr(player.agent.envs.games, "has_levels", True) else table.assign(level=None)


def sample(run: SavedRun, number: int, condition: Condition, leader: Sequence[Step] = ()) -> list[Step]:
    """The first steps of some envs, with a checksum of each frame."""
    player = Player(run, number, condition, min(SAMPLE_ENVS, run.request.episodes))
    steps = player.steps(lambda frames: [zlib.crc32(frame.tobytes()) for frame in frames], leader)
    first = list(itertools.islice(steps, SAMPLE_STEPS))
    require(not any(step.logits.isnan().any() for step in first), "the run's network gives NaN, so it has no policy")
    return first


def look_alike(original: list[Step], twin: list[Step], envs: slice) -> bool:
    return all(first.view[envs] == second.view[envs] for first, second in zip(original, twin))


def log_policy(steps: list[Step], envs: slice) -> np.ndarray:
    logits = torch.stack([step.logits[envs] for step in steps])
    return logits.double().log_softmax(-1).clamp(min=-1e30).cpu().numpy()  # 0 * -inf is no number


def over_envs(values: np.ndarray) -> Record:
    """The mean of (steps, envs) values, with an interval over the envs."""
    return estimate([values.mean(0)])._asdict()


def entropy(steps: list[Step], envs: slice) -> Record:
    logprobs = log_policy(steps, envs)
    return over_envs(-(np.exp(logprobs) * logprobs).sum(-1))


def shift(original: list[Step], twin: list[Step], envs: slice) -> Record:
    first = log_policy(original, envs)
    second = log_policy(twin, envs)
    kl = over_envs((np.exp(first) * (first - second)).sum(-1))
    return {"kl": kl, "agreement": over_envs(first.argmax(-1) == second.argmax(-1)), "entropy": entropy(twin, envs)}


def summarise(table: pd.DataFrame, played: list[Condition], game: str) -> Record:
    """`played` begins with the training and test tasks. With --env-id, the training return is still its own game's."""
    tasks = {own.name: replace(own.task, env_id=game) if len(own.games) > 1 else own.task for own in played}
    values = {}
    normalised = {}
    for name, task in tasks.items():
        values[name] = table[(table["condition"] == name) & (table["game"] == task.env_id)]["return"].to_numpy()
        low, high = score_range(task)
        if not np.isnan(low):
            normalised[name] = estimate([(values[name] - low) / (high - low)])._asdict()
    returns = {name: estimate([own])._asdict() for name, own in values.items()}

    test = played[1].name
    gap = Estimate()
    if tasks["train"].scale == tasks[test].scale and table["level"].notna().all():
        gap = estimate([values["train"], values[test]], lambda x, y: x.mean(-1) - y.mean(-1))
    headline = {"train_return": returns["train"], "unseen_return": returns[test], "gap": gap._asdict()}
    return headline | {"returns": returns, "normalised_returns": normalised}


class Evaluation:
    def __init__(self, run: SavedRun) -> None:
        self.run = run
        self.train, own, self.test = choose(run)
        self.is_unseen = own.name == "unseen" and not run.request.names_levels
        self.played = [self.train, self.test]
        mode = self.test.task.distribution_mode
        looks = LOOKS | self.test.task.options
        self.twins = {kind: self.test.changed({key: not looks[key]}) for kind, key in TWINS.items() if mode}
        # A condition gets no number if its control, under the test condition's actions, shows the same frames.
        self.controls = {twin.name: twin for twin in self.twins.values()}
        if mode and run.request.robustness:
            other = self.test.changed({"distribution_mode": "easy" if mode == "hard" else "hard"})
            self.controls[other.name] = other
            self.played += self.controls.values()
        if mode and run.request.options and run.request.options.keys() <= LOOKS.keys() and not run.request.env_id:
            self.controls[self.test.name] = own

    def of_agent(self, number: int) -> tuple[list[Record], pd.DataFrame]:
        """An entry for each game, and the episodes."""
        original = sample(self.run, number, self.test)
        samples = {name: sample(self.run, number, control, original) for name, control in self.controls.items()}
        table = pd.concat([play_episodes(self.run, number, condition) for condition in self.played])
        games = self.test.games
        entries = []
        for place, game in enumerate(games):
            envs = slice(place, None, len(games))
            unchanged = [name for name, steps in samples.items() if look_alike(original, steps, envs)]
            table = table[(table["game"] != game) | ~table["condition"].isin(unchanged)]
            shifts = {}
            for kind, twin in self.twins.items():
                shifts[kind] = None if twin.name in unchanged else shift(original, samples[twin.name], envs)
            entry = {"agent": number, "game": game, "unchanged": unchanged} | summarise(table, self.played, game)
            entries.append(entry | {"entropy": entropy(original, envs), "policy_shift": shifts})
        return entries, table

    def results(self) -> tuple[Record, pd.DataFrame]:
        entries, tables = zip(*map(self.of_agent, range(1, len(self.run.state["agents"]) + 1)))
        record: Record = {
            "joint": len(self.train.games) > 1,
            "unseen": self.is_unseen,
            "unseen_env_id": self.test.task.env_id,
            "train_levels": level_options(self.train.task),
            "unseen_levels": level_options(self.test.task),
            "train_task": asdict(self.train.task),
            "test_task": asdict(self.test.task),
            "test_condition": self.test.name,
            "conditions": {condition.name: asdict(condition.task) for condition in self.played},
            "agents": sum(entries, []),
        }
        return record, pd.concat(tables)
