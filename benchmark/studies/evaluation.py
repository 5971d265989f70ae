"""evaluate.py for a run of wpo_spo.py: its return with sampled and with greedy actions, and a GIF of each."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

import wpo_spo
from benchmark.analysis import intervals
from benchmark.sweeps.scripts import load_script

FORMAT_VERSION = 1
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


def evaluate_policy(run_dir: Path, episodes: int, seed: int, step: int | None = None) -> None:
    state, copy = wpo_spo.read_run(run_dir, step), run_dir / "script.py"
    script = load_script(copy) if copy.exists() and b"def load_policy(" in copy.read_bytes() else wpo_spo
    policy = script.load_policy(run_dir, step)
    args = wpo_spo.Args(**{name: state["config"]["settings"][name] for name in SETTINGS})
    seeds = [wpo_spo.derive_seed(seed, number) for number in range(episodes)]
    stem = "evaluation" + f"-step{step}" * (step is not None)
    result = {"format_version": FORMAT_VERSION, "env_id": args.env_id, "global_step": state["global_step"]}
    result |= {"episodes": episodes, "seed": seed}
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
    wpo_spo.write_atomically(run_dir / f"{stem}.json", json.dumps(result, indent=2).encode() + b"\n")
    print(f"Wrote {run_dir / stem}.json", flush=True)
    try:
        for name, actions in films.items():
            wpo_spo.write_atomically(run_dir / f"{stem}-{name}.gif", wpo_spo.film_episode(args, seeds[0], actions))
        print(f"Wrote {run_dir / stem}-sampled.gif and {stem}-greedy.gif")
    except wpo_spo.RunError as error:
        print(f"No GIF: {error}")
