"""Evaluate a run of wpo_spo.py: its return with sampled and with greedy actions, and a GIF of each."""

import math
import os
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from benchmark.analysis import intervals
from benchmark.evaluation.files import show, stored, write_evaluation
from benchmark.evaluation.request import Request
from benchmark.evaluation.saved import SavedRun
from ppo_procgen import Options, require
from wpo_spo import derive_seed, film_episode, own_generators, seed_everything


@dataclass
class Episode:
    seed: int
    actions: list[Any]
    rewards: list[float]


def play_episode(policy: Any, env: gym.Env, name: str, seed: int, greedy: bool) -> Episode:
    """The seed picks the episode and any sampled actions."""
    seed_everything(seed)
    with own_generators(seed):
        observation, _ = env.reset(seed=seed)

    episode = Episode(seed, [], [])
    while True:
        action = policy(observation, greedy=greedy)
        observation, reward, terminated, truncated, _ = env.step(action)
        require(math.isfinite(reward), f"{name} gave a reward of {reward}")
        episode.actions.append(action)
        episode.rewards.append(float(reward))
        if terminated or truncated:
            return episode


def summarise(episodes: list[Episode], gamma: float) -> dict[str, intervals.Estimate]:
    rewards = [np.array(episode.rewards) for episode in episodes]
    measures = {
        "return": [own.sum() for own in rewards],
        "discounted_return": [own @ gamma ** np.arange(len(own)) for own in rewards],
        "length": [len(own) for own in rewards],
    }
    return {name: intervals.mean(np.array(values, float)) for name, values in measures.items()}


def make_gifs(policy: Any, options: Options, episodes: dict[str, Episode]) -> dict[str, bytes]:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame prints an error where there is no display
    try:
        with policy.make_env(**options) as env:
            require("rgb_array" in env.metadata.get("render_modes", ()), "the env has no render mode rgb_array")
        with policy.make_env(**options, render_mode="rgb_array") as camera:
            return {f"{name}.gif": film_episode(camera, own.seed, own.actions) for name, own in episodes.items()}
    except Exception as error:  # as from MuJoCo without a display. The figures are worth keeping
        print(f"No GIF: {error}")
        return {}


def evaluate_policy(run: SavedRun, request: Request) -> None:
    """On the training env, and on the test env too if that differs."""
    plain = request.env_id is None and not request.levels()
    require(plain, "--env-id, --start-level and --num-levels are for the Procgen scripts, not for WPO and SPO")
    require(not request.video, "--video is for the Procgen scripts. A run of wpo_spo.py always gets GIFs.")

    [policy] = run.policies
    settings = run.state["config"]["settings"]
    env_id = settings["env_id"]
    step = run.state["global_step"]
    result = {"env_id": env_id, "global_step": step, "episodes": request.episodes, "seed": request.seed}

    sides: dict[str, Options] = {"train": {}}
    test_options = settings.get("test_env_options", {}) | request.test_env_options
    if test_options:
        policy.make_env(**test_options).close()  # so that a bad option is refused now
        sides["test"] = test_options
        result["test_env_options"] = test_options

    print(f"{env_id} after {step:,} steps: {request.episodes} episodes, with 95% intervals", flush=True)
    seeds = [derive_seed(request.seed, number) for number in range(request.episodes)]
    gifs: dict[str, bytes] = {}
    for side, options in sides.items():
        filmed = {}
        for kind in ("sampled", "greedy"):
            with own_generators(request.seed), policy.make_env(**options) as env:
                name = f"the {side} env {env_id}"
                episodes = [play_episode(policy, env, name, seed, greedy=kind == "greedy") for seed in seeds]

            label = f"test_{kind}" if side == "test" else kind
            estimates = summarise(episodes, settings["gamma"])
            measures = {f"{label}_{measure}": stored(estimate) for measure, estimate in estimates.items()}
            show(measures)
            result |= measures
            filmed[label] = episodes[0]
        gifs |= make_gifs(policy, options, filmed)
    write_evaluation(run.folder, request.file_stem(), result, gifs)
