"""Train one Stable-Baselines3 baseline, and log its episodes in wpo_spo.py's columns. It keeps no checkpoint."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import torch
import tyro
from sb3_contrib import TRPO
from stable_baselines3 import A2C, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import wpo_spo

ALGORITHMS: dict[str, Any] = {"ppo": PPO, "trpo": TRPO, "a2c": A2C}
SDE = dict(use_sde=True, sde_sample_freq=4)
# The values in hyperparams/{ppo,trpo,a2c}.yml of DLR-RM/rl-baselines3-zoo, less those equal to the library's defaults.
# A schedule is a function of the share of training that remains. "table" is our own, for a linear layer on one-hots.
SETTINGS: dict[tuple[str, str], dict[str, Any]] = {
    ("ppo", "CartPole-v1"): dict(n_envs=8, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
                                 learning_rate=lambda left: 1e-3 * left, clip_range=lambda left: 0.2 * left),
    ("ppo", "Acrobot-v1"): dict(normalize=True, n_envs=16, n_steps=256, gae_lambda=0.94, n_epochs=4),
    ("ppo", "Pendulum-v1"): dict(n_envs=4, n_steps=1024, gamma=0.9, learning_rate=1e-3, **SDE),
    ("ppo", "table"): dict(n_envs=16, n_steps=32, batch_size=512, n_epochs=4),
    ("trpo", "CartPole-v1"): dict(n_envs=2, n_steps=512, batch_size=512, cg_damping=1e-3, gae_lambda=0.98,
                                  n_critic_updates=20),
    ("trpo", "Acrobot-v1"): dict(normalize=True, n_envs=2, n_steps=1024),
    ("trpo", "Pendulum-v1"): dict(n_envs=2, n_steps=1024, gamma=0.9, n_critic_updates=15, **SDE),
    ("trpo", "table"): dict(n_envs=16, n_steps=128, batch_size=512, learning_rate=0.03, n_critic_updates=4),
    ("a2c", "CartPole-v1"): dict(n_envs=8),
    ("a2c", "Acrobot-v1"): dict(normalize=True, n_envs=16),
    ("a2c", "Pendulum-v1"): dict(normalize=True, n_envs=8, n_steps=8, gae_lambda=0.9, vf_coef=0.4, gamma=0.9,
                                 learning_rate=lambda left: 7e-4 * left, use_sde=True,
                                 policy_kwargs=dict(log_std_init=-2, ortho_init=False)),
    ("a2c", "table"): dict(n_envs=16, n_steps=8),
}  # fmt: skip


@dataclass
class Args:
    run_dir: Path
    algo: Literal["ppo", "trpo", "a2c"]
    env_id: str
    total_timesteps: int
    seed: int
    table: bool = False  # learn a table, as wpo_spo.py does on discrete observations
    delta: float | None = None  # the step size: TRPO's bound on the KL, or ten times the learning rate of PPO and A2C


def hyperparameters(args: Args) -> dict[str, Any]:
    options = dict(SETTINGS[args.algo, "table" if args.table else args.env_id])
    if args.table:
        options |= dict(normalize=True, gae_lambda=0.5, policy_kwargs=dict(net_arch=[]))
    if args.delta is None:
        return options
    if args.algo == "trpo":
        return options | {"target_kl": args.delta}
    rate = args.delta / 10
    return options | {"learning_rate": (lambda left: rate * left) if callable(options.get("learning_rate")) else rate}


def train(args: Args) -> None:
    torch.set_num_threads(1)
    options = hyperparameters(args)
    seed = wpo_spo.derive_seed(args.seed)
    envs: VecEnv = make_vec_env(lambda: wpo_spo.make_env(args.env_id, {}), options.pop("n_envs"), seed)
    if options.pop("normalize", False):
        envs = VecNormalize(envs, norm_obs=not args.table, gamma=options.get("gamma", 0.99))
    model = ALGORITHMS[args.algo]("MlpPolicy", envs, seed=seed, device="cpu", **options)
    if args.table:  # a bias that all states share would rule out Taxi's pickup everywhere, for its fine in most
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
