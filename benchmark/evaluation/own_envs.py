"""Make the envs of a run on pixels with the code of an edited script, of any format."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmark.evaluation.envs import require_no_normaliser, restore_normalisers, saved_tasks
from benchmark.evaluation.old_scripts import OldGames, old_games
from benchmark.folders.scripts import own_args, written_format
from ppo_procgen import (
    LEVEL_OPTIONS,
    PROCGEN_OPTIONS,
    Group,
    Observation,
    Options,
    Task,
    follows_its_seed,
    is_gymnasium,
    require,
    with_options,
)

PROBE_SIZES = {"train": 2, "test": 3}  # differ, so that a Procgen instance's size tells which side it is for


class Share:
    """Games that show the last `count` envs of others. The envs before those take action 0."""

    def __init__(self, games: Any, count: int) -> None:
        self.games = games
        self.first = len(games.observe().dones) - count

    def observe(self) -> Observation:
        seen = self.games.observe()
        own = slice(self.first, None)
        return Observation(seen.frames[own], seen.rewards[own], seen.dones[own], seen.levels[own])

    def act(self, actions: np.ndarray) -> None:
        self.games.act(np.pad(actions, (self.first, 0)))

    def state_dict(self) -> list[torch.Tensor]:
        return self.games.state_dict()[self.first :]

    def close(self) -> None:
        self.games.close()


def as_keywords(task: Task) -> Options:
    """All that with_options can set."""
    keywords = {"start_level": task.start_level, "num_levels": task.num_levels} | task.options
    if is_gymnasium(task.env_id):
        return keywords
    return PROCGEN_OPTIONS | keywords | {"distribution_mode": task.distribution_mode}


def task_of_procgen(env_name: str, keywords: Options) -> Task:
    known = {*PROCGEN_OPTIONS, *LEVEL_OPTIONS, "distribution_mode"}
    options = {name: value for name, value in keywords.items() if name in known}
    if not options.get("num_levels"):  # Procgen then ignores the start
        options.pop("start_level", None)
    return with_options(Task(env_name, "hard"), options)


@contextlib.contextmanager
def watching_procgen(script: Any, forced: Options) -> Iterator[dict[int, Task]]:
    """Every Procgen instance that the script makes gets these keywords. Gives the tasks made, by number of envs."""
    made = {}
    original = script.ProcgenGym3Env

    def make(num: int, env_name: str, **keywords: Any) -> Any:
        made[num] = task_of_procgen(env_name, keywords | forced)
        return original(num, env_name, **(keywords | forced))

    with mock.patch.object(script, "ProcgenGym3Env", make):
        yield made


class OwnEnvs:
    """An EnvMaker that builds the script's own Agent, and takes its envs."""

    def __init__(self, script: Any, state: dict[str, Any], number: int) -> None:
        self.script = script
        self.state = state
        self.number = number
        self.is_old = written_format(state["config"]) < 4
        self.args = own_args(script, state)

        args = self.args_with(num_envs=PROBE_SIZES["train"], num_test_envs=PROBE_SIZES["test"])
        with watching_procgen(script, {}) as made:
            agent = script.Agent(args, number, torch.device("cpu"))
        self.tasks = saved_tasks(state["config"])
        with contextlib.closing(self.games_of(agent)) as games:
            self.require_saved_tasks(games)
            require_plain_rollout(script, agent, args)

        self.takes_options = all(size in made for size in PROBE_SIZES.values())
        if self.takes_options:  # which tells what an old script played, or one that edits Procgen's keywords
            self.tasks = {side: made[size] for side, size in PROBE_SIZES.items()}

    def args_with(self, **changes: Any) -> Any:
        args = copy.copy(self.args)
        vars(args).update(changes)
        return args

    def games_of(self, agent: Any) -> Any:
        if not self.is_old:
            restore_normalisers(agent.envs.games, self.state, self.number)
            return agent.envs.games
        games = old_games(agent.envs)
        require_no_normaliser(getattr(games, "envs", []))
        return OldGames(games)

    def require_saved_tasks(self, games: Any) -> None:
        stored = self.state["config"].get("tasks", {})
        for group in getattr(games, "groups", []):
            task = self.script.as_json(group.task)
            problem = f"the run's {group.name} task was {stored.get(group.name)}, but its script now makes {task}"
            require(stored.get(group.name, task) == task, problem)

    def make(self, group: Group) -> Any:
        own = as_keywords(self.tasks[group.name])
        changes = {name: value for name, value in as_keywords(group.task).items() if own.get(name) != value}
        other_env = group.task.env_id != self.tasks[group.name].env_id

        args = self.args_with(seed=group.seed, num_envs=1, num_test_envs=group.num_envs)
        if group.name == "train":
            args = self.args_with(seed=group.seed, num_envs=group.num_envs, num_test_envs=0)
        if other_env:
            args.env_id = group.task.env_id
        if is_gymnasium(group.task.env_id) and (changes or other_env):
            self.set_gymnasium_flags(args, group, changes)

        with watching_procgen(self.script, changes) as made:
            agent = self.script.Agent(args, self.number, torch.device("cpu"))
        games = self.games_of(agent)
        if changes or other_env:
            self.require_task(games, made, group)
        return Share(games, group.num_envs)

    def set_gymnasium_flags(self, args: Any, group: Group, changes: Options) -> None:
        if not self.is_old and group.name == "test":
            args.test_env_options = args.test_env_options | changes
            return

        others = ", ".join(name for name in changes if name not in LEVEL_OPTIONS)
        require(not others, f"the run's own script is too old to set {others}")
        args.start_level = group.task.start_level  # an old script's test envs have no flags, so training envs serve
        args.num_levels = group.task.num_levels
        args.num_envs = group.num_envs
        args.num_test_envs = 0

    def require_task(self, games: Any, made: dict[int, Task], group: Group) -> None:
        """A script may name its env or set an option in its code, whatever its flags say."""
        if is_gymnasium(group.task.env_id):
            played = [own.task for own in getattr(games, "groups", [group]) if own.name == group.name]
        else:
            played = [made[group.num_envs]] if group.num_envs in made else []
        wanted = (group.task.env_id, as_keywords(group.task))
        obeyed = played and all((task.env_id, as_keywords(task)) == wanted for task in played)
        require(obeyed, f"the code of the run's script does not let its envs play {group.task}")

    def has_levels(self, side: str, task: Task) -> bool:
        if not is_gymnasium(task.env_id):
            return True
        with contextlib.closing(self.make(Group(side, task, 1, 0))) as share:
            if self.is_old:
                return all(map(follows_its_seed, getattr(share.games.games, "envs", [])))
            return getattr(share.games, "has_levels", True)


class FirstStep(Exception):
    """Ends a rollout at its first action."""


def require_plain_rollout(script: Any, agent: Any, args: Any) -> None:
    """Evaluation passes frames and actions on as they are. So must the first step of the script's own rollout."""
    games = old_games(agent.envs)
    shown = games.observe()
    frames = np.array(shown[1]["rgb"] if isinstance(shown, tuple) else shown.frames)
    chosen = []

    def step(network: Any, given: torch.Tensor, *others: Any, **options: Any) -> Any:
        require(np.array_equal(given, frames), unplayable("frames"))
        with torch.random.fork_rng(devices=[]):  # so that a random network draws the same numbers twice
            logprobs = network(given)[0].log_softmax(-1)
        outputs = script.policy_step(network, given, *others, **options)
        require(samples_from(logprobs, outputs), unplayable("policy", "policy_step"))
        chosen.append(outputs[0].numpy().copy())
        return outputs

    def act(actions: np.ndarray) -> None:
        require(not chosen or np.array_equal(actions, chosen[0]), unplayable("actions"))
        raise FirstStep

    # A rollout with other parameters, or one that needs what train() sets up, cannot be tried.
    with mock.patch.object(games, "act", act), contextlib.suppress(FirstStep, TypeError, AttributeError):
        script.collect_rollout(agent, step, args)


def samples_from(logprobs: torch.Tensor, outputs: tuple) -> bool:
    """Whether policy_step's log-probabilities, of all actions or of the taken ones, are the network's."""
    actions, reported = outputs[:2]
    if reported.dim() == 1:
        logprobs = logprobs.gather(-1, actions[:, None]).squeeze(-1)
    return torch.allclose(reported, logprobs, rtol=0, atol=1e-5)


def unplayable(what: str, where: str = "collect_rollout") -> str:
    fix = "Play it with load_policy and your own loop, or make that change in Envs or in Network."
    return f"the run's script changes its {what} in {where}, which evaluation cannot repeat. {fix}"
