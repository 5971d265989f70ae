"""Train one Stable-Baselines3 baseline, and log its episodes in wpo_spo.py's columns. It keeps no checkpoint."""

import operator
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import torch
import tyro
import yaml
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import wpo_spo

ALGORITHMS: dict[str, Any] = {"ppo": PPO, "trpo": TRPO, "a2c": A2C}


@dataclass
class Args:
    run_dir: Path
    algo: Literal["ppo", "trpo", "a2c"]
    env_id: str
    total_timesteps: int
    seed: int
    delta: float | None = None  # the step size: TRPO's bound on the KL, or ten times the learning rate of PPO and A2C


def hyperparameters(args: Args) -> dict[str, Any]:
    options = yaml.safe_load(Path(__file__).with_name("sb3.yaml").read_bytes())[args.algo][args.env_id]
    if args.delta is not None:
        options |= {"target_kl": args.delta} if args.algo == "trpo" else {"learning_rate": args.delta / 10}
    for name in options.pop("annealed", []):  # a schedule is a function of the share of training that remains
        options[name] = partial(operator.mul, options[name])
    return options


def train(args: Args) -> None:
    torch.set_num_threads(1)
    options = hyperparameters(args)
    is_table = options.pop("table", False)
    seed = wpo_spo.derive_seed(args.seed)
    envs: VecEnv = make_vec_env(lambda: wpo_spo.make_env(args.env_id, {}), options.pop("n_envs"), seed)
    if options.pop("normalize", False):
        envs = VecNormalize(envs, norm_obs=not is_table, gamma=options.get("gamma", 0.99))
    model = ALGORITHMS[args.algo]("MlpPolicy", envs, seed=seed, device="cpu", **options)
    if is_table:  # a bias that all states share would rule out Taxi's pickup everywhere, for its fine in most
        model.policy.action_net.bias = None
        model.policy.value_net.bias = None
    rows = []
    start = time.process_time()

    def record(rollout: dict[str, Any], _: dict[str, Any]) -> bool:
        """Keep a row for each finished episode and for the last step. Training stops there, even in mid-rollout."""
        returns = [info["episode"]["r"] for info in rollout["infos"] if "episode" in info]
        goes_on = model.num_timesteps < args.total_timesteps
        if returns or not goes_on:
            mean = sum(returns) / len(returns) if returns else None
            rows.append((model.num_timesteps, mean, len(returns), round(time.process_time() - start, 2)))
        return goes_on

    model.learn(args.total_timesteps, callback=record)
    log = pd.DataFrame(rows, columns=["global_step", "train_return", "train_episodes", "cpu_seconds"])
    args.run_dir.mkdir(parents=True, exist_ok=True)
    log.to_csv(args.run_dir / "metrics.csv", index=False)


if __name__ == "__main__":
    train(tyro.cli(Args, description=__doc__))
