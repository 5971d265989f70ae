"""evaluate.py for a run on pixels: returns on training and unseen levels, and the policy's shifts."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmark.analysis import intervals
from benchmark.evaluation.animation import make_gif
from benchmark.evaluation.episodes import TWINS, Episodes, Policy, play
from benchmark.evaluation.files import write_evaluation
from ppo_procgen import Args, as_pixels, is_gymnasium, make_games, require, validate

LEVELS = 2**31 - 1
TASK = ("env_id", "distribution_mode", "start_level", "num_levels", "max_episode_steps", "frame_max")


def task_of(state: dict[str, Any]) -> Args:
    """The settings that make a run's training envs."""
    return Args(**{name: value for name, value in state["config"]["settings"].items() if name in TASK})


def spaces_of(task: Args) -> tuple[tuple[int, ...], int]:
    validate(task)
    make_games(task, (1, 0, 0, 0)).close()
    return as_pixels(np.zeros(task.frame_shape, np.uint8), task).shape, task.num_actions


def as_policy(network: torch.nn.Module) -> Policy:
    return lambda frames: network(torch.from_numpy(frames))[0].numpy()


def unseen_levels(task: Args, start: int | None = None, count: int | None = None) -> dict[str, Any]:
    """Those asked for, or the larger range beside the training levels. A run on all levels has none, and gets all."""
    if start is not None or count is not None:
        return {"start_level": start or 0, "num_levels": count or (LEVELS - start if start else 0)}
    end = task.start_level + task.num_levels
    if task.num_levels in (0, LEVELS):
        return {"start_level": 0, "num_levels": 0}
    start, count = max((end, LEVELS - end), (0, task.start_level), key=lambda levels: levels[1])
    return {"start_level": start, "num_levels": count}


def overlap(*tasks: Args) -> bool:
    starts = [task.start_level if task.num_levels else 0 for task in tasks]
    return max(starts) < min(start + (task.num_levels or LEVELS) for start, task in zip(starts, tasks))


def summarise(train: Episodes, unseen: Episodes) -> dict[str, Any]:
    def stored(estimate: intervals.Estimate) -> dict[str, float | None]:
        return {name: None if value is None else round(value, 6) for name, value in estimate._asdict().items()}

    means = {name: stored(intervals.mean(values)) for name, values in unseen.means.items()}
    twins = [twin for twin in TWINS if f"{twin}_kl" in means]
    return {
        "train_return": stored(intervals.mean(train.returns)),
        "unseen_return": stored(intervals.mean(unseen.returns)),
        "gap": stored(intervals.difference(train.returns, unseen.returns)),
        "entropy": means["entropy"],
        "policy_shift": {twin: {k: means[f"{twin}_{k}"] for k in ("kl", "agreement", "entropy")} for twin in twins},
    }


def show(result: dict[str, Any], prefix: str = "") -> None:
    for name, value in result.items():
        if "value" in value:
            print(f"  {prefix + name:36}{intervals.Estimate(**value).text(3)}", flush=True)
        else:
            show(value, f"{prefix}{name}.")


def evaluate_agents(run_dir: Path, state: dict[str, Any], policies: list[Any], options: Any) -> None:
    """Another game, other levels or a step give the files a name of their own, which the report passes over."""
    task, episodes, seed = task_of(state), options.episodes, options.seed
    levels = unseen_levels(task, options.start_level, options.num_levels)
    target = replace(task, **levels)
    if options.env_id and options.env_id != task.env_id:
        target = replace(target, env_id=options.env_id, frame_max=None, max_episode_steps=None)
    ours, theirs = spaces_of(task), spaces_of(target)
    require(ours == theirs, f"the run's frames and actions are {ours}, and those of {target.env_id} are {theirs}")
    if (same := task.env_id == target.env_id) and overlap(task, target):
        print("warning: the unseen levels include some that this run trained on")
    game = options.env_id and re.sub(r"[^\w.-]", "_", target.env_id)
    given = {"": game, "from": options.start_level, "levels": options.num_levels, "step": options.step}
    agents, gifs = [], {}
    for number, policy in enumerate((as_policy(policy.network) for policy in policies), 1):
        caption = f"{target.env_id}, agent {number} after {state['global_step']:,} steps"
        print(f"{caption}: {episodes} episodes each on training and unseen levels, with 95% intervals", flush=True)
        train = play(policy, episodes, task, [], 2 * seed)
        unseen = play(policy, episodes, target, [] if is_gymnasium(target.env_id) else list(TWINS), 2 * seed + 1)
        no_gap = {} if same else {"gap": intervals.Estimate(None)._asdict()}  # two games have two scales
        show(result := summarise(train, unseen) | no_gap)
        agents.append({"agent": number, **result})
        gifs[f"agent{number}"] = make_gif(unseen.film, f"{caption}, unseen level")
    result = {"env_id": task.env_id, "global_step": state["global_step"], "episodes": episodes, "seed": seed}
    result |= {"unseen_env_id": target.env_id, "train_levels": {name: getattr(task, name) for name in levels}}
    stem = "evaluation" + "".join(f"-{name}{value}" for name, value in given.items() if value is not None)
    write_evaluation(run_dir, stem, result | {"unseen_levels": levels, "agents": agents}, gifs)
