"""evaluate.py for a run of wpo_spo.py: its return with sampled and with greedy actions, and a GIF of each."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import wpo_spo
from benchmark.analysis import intervals
from benchmark.evaluation.files import write_evaluation

SETTINGS = ("env_id", "max_episode_steps", "gamma")


def play_episode(policy: Callable[[Any], Any], env: gym.Env, seed: int) -> tuple[list[float], list[Any]]:
    """The rewards and the actions. The seed picks the episode and any sampled actions."""
    wpo_spo.seed_everything(seed)
    observation, rewards, actions, ended = env.reset(seed=seed)[0], list[float](), list[Any](), False
    while not ended:
        actions.append(policy(observation))
        observation, reward, terminated, truncated, _ = env.step(actions[-1])
        rewards.append(float(reward))
        ended = terminated or truncated
    return rewards, actions


def evaluate_policy(run_dir: Path, state: dict, policy: Callable, episodes: int, seed: int, step: int | None) -> None:
    args = wpo_spo.Args(**{name: state["config"]["settings"][name] for name in SETTINGS})
    seeds = [wpo_spo.derive_seed(seed, number) for number in range(episodes)]
    result = {"env_id": args.env_id, "global_step": state["global_step"], "episodes": episodes, "seed": seed}
    print(f"{args.env_id} after {state['global_step']:,} steps: {episodes} episodes, with 95% intervals", flush=True)
    measures: dict[str, Callable[[list[float]], float]] = {
        "return": sum,
        "discounted_return": lambda rewards: np.dot(rewards, args.gamma ** np.arange(len(rewards))),
        "length": len,
    }
    films = {}
    for name in ("sampled", "greedy"):
        with wpo_spo.make_env(args) as env:
            played = [play_episode(partial(policy, greedy=name == "greedy"), env, own) for own in seeds]
        for measure, function in measures.items():
            estimate = intervals.mean(np.array([function(rewards) for rewards, _ in played], float))
            print(f"  {name + '_' + measure:36}{estimate.text(3)}", flush=True)
            result[f"{name}_{measure}"] = estimate._asdict()
        films[name] = played[0][1]
    gifs = {}
    try:
        wpo_spo.require("rgb_array" in env.metadata.get("render_modes", ()), "it has no render mode rgb_array")
        with wpo_spo.make_camera(args) as camera:
            gifs = {name: wpo_spo.film_episode(camera, seeds[0], actions) for name, actions in films.items()}
    except Exception as error:  # as from MuJoCo without a display. The figures are worth keeping
        print(f"No GIF: {error}")
    write_evaluation(run_dir, "evaluation" + f"-step{step}" * (step is not None), result, gifs)
