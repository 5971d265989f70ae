"""Play a condition in a new Agent's test envs, with the run's own collect_rollout and with what the run learned."""

import contextlib
import json
import random
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter

from benchmark.cli import UserError, require
from benchmark.evaluation.conditions import Condition
from benchmark.evaluation.saved import SavedRun, require_names
from gymnasium_games import normalisers, set_statistics

ROLLOUT_STEPS = 32  # more would play on for longer after the last episode, and fewer would bootstrap more often
NOT_TRAINING = {"run_dir": None, "resume": None, "init_from": None, "compile": False}


def shapes(value: Any) -> set[tuple[int, ...]]:
    """Of all the arrays and lists in an attribute, or in its snapshot."""
    if hasattr(value, "state_dict"):
        value = value.state_dict()
    if isinstance(value, torch.Tensor | np.ndarray):
        return {tuple(value.shape)}
    if isinstance(value, dict):
        return shapes(value["deque"][0] if "deque" in value else tuple(value.values()))
    if isinstance(value, list | deque):
        return {(len(value),)} | shapes(tuple(value))
    return set().union(*map(shapes, value)) if isinstance(value, tuple) else set()


def sizes(settings: dict[str, Any]) -> tuple[int, ...]:
    train, test = settings["num_envs"], settings["num_test_envs"]
    return train, train + test, test, settings["num_steps"]


class Learned:
    """The agent must have another number of envs than training had, since that is how per-env state shows."""

    def __init__(self, run: SavedRun, agent: Any, number: int, args: Any) -> None:
        self.trained_sizes = sizes(run.config["settings"])
        self.sizes = sizes(vars(args))
        self.pixels = sorted(agent.envs.games.spaces.pixels)
        self.restore = lambda live, saved: run.script.restore(live, deepcopy(saved), agent.device)
        self.attributes: list[tuple[Any, dict]] = []
        self.parts: list[tuple[Any, dict]] = []  # of objects that also hold per-env state, such as wrapped games

        saved = run.state["agents"][number - 1]
        for name in saved.keys() - {"envs", "optimizers"}:
            self.take(agent, name, saved[name])
        for name, value in saved["envs"].items():
            self.take(agent.envs, name, value)
        if type(getattr(agent.envs.games, "games", None)) is list:  # Gymnasium's
            for game in agent.envs.games.games:
                for wrapper in normalisers(game.env):  # which get what those of the first training env had learned
                    statistics = json.loads(saved["envs"]["games"][0].numpy().tobytes())[0].get("statistics")
                    require(statistics, "this run's format did not save what its normalising wrappers had learned")
                    set_statistics(game.env, statistics)
                    wrapper.update_running_mean = False
                    game.start(game.now)

    def is_per_env(self, live: Any, saved: Any) -> bool:
        """Whether the saved value is one of training's sizes, or has an axis of its envs that the new one lacks."""
        if type(live) is type(saved) is int:
            return (live, saved) in zip(self.sizes, self.trained_sizes)
        others = shapes(saved) - shapes(live)
        axes = [shape[:-3] if sorted(shape[-3:]) == self.pixels else shape for shape in others]  # 64 is also a width
        return any(count in shape for shape in axes for count in self.trained_sizes[:2])

    def take(self, owner: Any, name: str, saved: Any) -> None:
        live: Any = getattr(owner, name, None)
        if isinstance(live, torch.nn.Module):
            try:
                self.restore(live, saved)
            except RuntimeError as error:
                raise UserError(f"the run's {name} does not fit these envs: {error}") from error
            if list(live.buffers()):
                self.attributes.append((owner, {name: saved}))
        elif name != "games" and not self.is_per_env(live, saved):
            self.attributes.append((owner, {name: saved}))
        elif isinstance(saved, dict) and hasattr(live, "state_dict"):
            new = live.state_dict()
            self.parts.append((live, {key: x for key, x in saved.items() if not self.is_per_env(new.get(key), x)}))

    def before_rollout(self) -> None:
        for live, saved in self.parts:
            if saved:
                live.load_state_dict(live.state_dict() | self.restore(None, saved))
        self.after_step()

    def after_step(self) -> None:
        for owner, saved in self.attributes:
            self.restore(owner, saved)


@dataclass
class Step:
    """With a row for each test env. `actions` has the training envs' too, and `logits` only the rows played."""

    actions: torch.Tensor
    logits: torch.Tensor
    levels: np.ndarray
    view: Any  # what the caller took from the frames
    rewards: Any = None
    dones: Any = None


@contextlib.contextmanager
def watched(owner: Any, name: str) -> Iterator[list[tuple[tuple, Any]]]:
    """The arguments and the result of each call of a method, which runs as ever."""
    method = getattr(owner, name)
    calls = []

    def record(*arguments: Any, **keywords: Any) -> Any:
        calls.append((arguments, method(*arguments, **keywords)))
        return calls[-1][1]

    setattr(owner, name, record)
    yield calls
    delattr(owner, name)


class Player:
    """Test env i plays game i mod G. Training envs, which a method such as PLR steers, are few and are ignored."""

    def __init__(self, run: SavedRun, number: int, condition: Condition, envs_per_game: int) -> None:
        self.script = run.script
        require_names(self.script, "script", "Args", "prepare", "Agent", "collect_rollout", "policy_step", "restore")
        given = TypeAdapter(self.script.Args).validate_python(run.state["config"]["settings"] | NOT_TRAINING)
        task = {"env_id": condition.task.env_id, "test_env_options": condition.options}
        args, device = self.script.prepare(replace(given, cuda=run.request.cuda, **task))
        args.seed += run.request.seed

        games = len(condition.games)
        self.count = envs_per_game * games
        self.first = games if games + self.count != args.num_envs + args.num_test_envs else 2 * games  # see Learned
        self.args = replace(args, num_envs=self.first, num_test_envs=self.count, num_steps=ROLLOUT_STEPS)
        self.agent = self.script.Agent(self.args, number, device)
        require_names(self.agent, "Agent", "network", "device", "envs.games.observe", "envs.count_episodes")
        run.check_env()
        vars(self.args).update(self.script.restore(None, run.state["annealed"], device))
        self.learned = Learned(run, self.agent, number, self.args)

        self.playing = np.ones(self.count, bool)  # the caller clears the envs whose episodes it no longer needs
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(run.request.seed)

    def steps(self, view: Callable = lambda frames: None, leader: Sequence[Step] = ()) -> Iterator[Step]:
        """Without end. With a `leader`, the envs take its actions and not their own."""
        while True:
            yield from self.rollout(view, leader)
            leader = leader[ROLLOUT_STEPS:]

    def rollout(self, view: Callable, leader: Sequence[Step]) -> list[Step]:
        steps: list[Step] = []
        tests = slice(self.first, None)
        rows = self.rows_to_play()

        def step(network: Any, frames: torch.Tensor, noise: torch.Tensor, *more: Any) -> Any:
            if rows is None or more:  # `more` is a memory, whose layout only the script knows
                actions, *others = self.script.policy_step(network, frames, noise, *more)
            else:
                outputs = self.script.policy_step(network, frames[rows], noise[rows])
                actions, *others = [x.new_zeros(len(frames), *x.shape[1:]).index_copy(0, rows, x) for x in outputs]
            if len(steps) < len(leader):
                actions = leader[len(steps)].actions
            logits = passes[-1][1][0].flatten(0, -2)[-self.count :] if passes else torch.empty(0, 1)
            seen = observations[-1][1]
            steps.append(Step(actions.clone(), logits, seen.levels[tests].copy(), view(seen.frames[tests])))
            self.learned.after_step()
            return actions, *others

        self.learned.before_rollout()
        with (
            watched(self.agent.network, "forward") as passes,
            watched(self.agent.envs.games, "observe") as observations,
            watched(self.agent.envs, "count_episodes") as counts,
        ):
            self.script.collect_rollout(self.agent, step, self.args)
        require(counts, "evaluation needs collect_rollout to call agent.envs.count_episodes(rewards, dones)")

        rewards, dones, *_ = counts[-1][0]
        for played, reward, done in zip(steps, rewards, dones):
            played.rewards = reward[tests]
            played.dones = done[tests]
        return steps[: len(rewards)]  # one more only gave the value to bootstrap from, and begins the next rollout

    def rows_to_play(self) -> torch.Tensor | None:
        """The envs that still need the network. None is all, as for a network that itself remembers each env."""
        held = shapes(tuple(vars(module) | {"_modules": None} for module in self.agent.network.modules()))
        if self.playing.all() or any(self.first + self.count in shape for shape in held):
            return None
        return torch.tensor(self.first + np.flatnonzero(self.playing), device=self.agent.device)
