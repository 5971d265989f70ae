"""Train one Stable-Baselines3 baseline, and log its episodes in wpo_spo.py's columns. It keeps no checkpoint."""

import operator
import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import tyro
import yaml
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import wpo_spo

ALGORITHMS: dict[str, Any] = {"ppo": PPO, "trpo": TRPO, "a2c": A2C}


def train(run_dir: Path, algo: str, env_id: str, total_timesteps: int, seed: int, delta: float | None = None) -> Any:
    """`delta` is the step size: TRPO's bound on the KL, or ten times the learning rate of PPO and A2C."""
    torch.set_num_threads(1)
    options = yaml.safe_load(Path(__file__).with_name("sb3.yaml").read_bytes())[algo][env_id]
    if delta is not None:
        options |= {"target_kl": delta} if algo == "trpo" else {"learning_rate": delta / 10}
    for name in options.pop("annealed", []):  # a schedule is a function of the share of training that remains
        options[name] = partial(operator.mul, options[name])
    is_table = options.pop("table", False)
    seed = wpo_spo.derive_seed(seed)
    envs = make_vec_env(lambda: wpo_spo.make_env(env_id, {}), options.pop("n_envs"), seed)
    if options.pop("normalize", False):
        envs = VecNormalize(envs, norm_obs=not is_table, gamma=options.get("gamma", 0.99))
    model = ALGORITHMS[algo]("MlpPolicy", envs, seed=seed, device="cpu", **options)
    if is_table:  # a bias that all states share would rule out Taxi's pickup everywhere, for its fine in most
        model.policy.action_net.bias = model.policy.value_net.bias = None
    rows = []
    start = time.process_time()

    def record(rollout: dict[str, Any], _: dict[str, Any]) -> bool:
        """Keep a row for each finished episode and for the last step. Training stops there, even in mid-rollout."""
        returns = [info["episode"]["r"] for info in rollout["infos"] if "episode" in info]
        goes_on = model.num_timesteps < total_timesteps
        if returns or not goes_on:
            mean = sum(returns) / len(returns) if returns else None
            rows.append((model.num_timesteps, mean, len(returns), round(time.process_time() - start, 2)))
        return goes_on

    model.learn(total_timesteps, callback=record)
    log = pd.DataFrame(rows, columns=["global_step", "train_return", "train_episodes", "cpu_seconds"])
    run_dir.mkdir(parents=True, exist_ok=True)
    log.to_csv(run_dir / "metrics.csv", index=False)
    return model


if __name__ == "__main__":
    tyro.cli(train, description=__doc__)
