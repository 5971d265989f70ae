"""Train one Stable-Baselines3 baseline, and log its episodes in the columns that wpo_spo.py uses.

    python -m benchmark.studies.wpo_spo.sb3 --algo ppo --env-id CartPole-v1 --run-dir runs/sb3

These runs keep no checkpoint: a finished one is skipped, and an unfinished one starts again.
"""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd
import stable_baselines3
import torch
import tyro
from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import wpo_spo

ALGORITHMS: dict[str, Any] = {"ppo": stable_baselines3.PPO, "trpo": TRPO, "a2c": stable_baselines3.A2C}


def to_zero(start: float) -> Callable[[float], float]:
    """A linear schedule. Stable-Baselines3 calls it with the share of training that remains."""
    return lambda remaining: start * remaining


# The values in hyperparams/{ppo,trpo,a2c}.yml of DLR-RM/rl-baselines3-zoo, less those equal to the library's defaults.
PUBLISHED: dict[tuple[str, str], dict[str, Any]] = {
    ("ppo", "CartPole-v1"): dict(
        n_envs=8, n_steps=32, batch_size=256, gae_lambda=0.8, gamma=0.98, n_epochs=20,
        learning_rate=to_zero(1e-3), clip_range=to_zero(0.2),
    ),
    ("ppo", "Acrobot-v1"): dict(normalize=True, n_envs=16, n_steps=256, gae_lambda=0.94, n_epochs=4),
    ("ppo", "Pendulum-v1"): dict(
        n_envs=4, n_steps=1024, gamma=0.9, learning_rate=1e-3, use_sde=True, sde_sample_freq=4,
    ),
    ("trpo", "CartPole-v1"): dict(
        n_envs=2, n_steps=512, batch_size=512, cg_damping=1e-3, gae_lambda=0.98, n_critic_updates=20,
    ),
    ("trpo", "Acrobot-v1"): dict(normalize=True, n_envs=2, n_steps=1024),
    ("trpo", "Pendulum-v1"): dict(
        n_envs=2, n_steps=1024, gamma=0.9, n_critic_updates=15, use_sde=True, sde_sample_freq=4,
    ),
    ("a2c", "CartPole-v1"): dict(n_envs=8),
    ("a2c", "Acrobot-v1"): dict(normalize=True, n_envs=16),
    ("a2c", "Pendulum-v1"): dict(
        normalize=True, n_envs=8, n_steps=8, gae_lambda=0.9, vf_coef=0.4, gamma=0.9, learning_rate=to_zero(7e-4),
        use_sde=True, policy_kwargs=dict(log_std_init=-2, ortho_init=False),
    ),
}  # fmt: skip
# Where nothing is published: the library's defaults on 8 envs, with PPO's and TRPO's 2048 steps shared between them.
UNTUNED: dict[str, dict[str, Any]] = {
    "ppo": dict(n_envs=8, n_steps=256),
    "trpo": dict(n_envs=8, n_steps=256),
    "a2c": dict(n_envs=8),
}
# A linear layer on one-hot states is a table, which wpo_spo.py learns too. Rewards are scaled.
TABLES: dict[str, dict[str, Any]] = {
    "ppo": dict(n_envs=16, n_steps=32, batch_size=512, n_epochs=4),
    "trpo": dict(n_envs=16, n_steps=128, batch_size=512, learning_rate=0.03, n_critic_updates=4),
    "a2c": dict(n_envs=16, n_steps=8),
}


@dataclass
class Args:
    run_dir: str
    """where metrics.csv and config.json go"""
    algo: Literal["ppo", "trpo", "a2c"] = "ppo"
    """the baseline"""
    env_id: str = "CartPole-v1"
    """a Gymnasium env"""
    total_timesteps: int = 50_000
    """training steps"""
    seed: int = 1
    """seeds the networks, the actions and the envs"""
    table: bool = False
    """learn a table in place of a network; for discrete observations"""
    delta: float | None = None
    """the step size: TRPO's bound on the KL, or ten times the learning rate of PPO and A2C (default: the settings')"""


def hyperparameters(args: Args) -> dict[str, Any]:
    options = dict(PUBLISHED.get((args.algo, args.env_id), UNTUNED[args.algo]))
    if args.table:
        options = dict(TABLES[args.algo], normalize=True, gae_lambda=0.5, policy_kwargs=dict(net_arch=[]))
    if args.delta is None:
        return options

    if args.algo == "trpo":
        options["target_kl"] = args.delta
    elif callable(options.get("learning_rate")):
        options["learning_rate"] = to_zero(args.delta / 10)
    else:
        options["learning_rate"] = args.delta / 10
    return options


def parse_args(argv: list[str] | None = None) -> Args:
    return tyro.cli(Args, args=argv, description=__doc__)


def make_model(args: Args) -> Any:
    options = hyperparameters(args)
    make_env = partial(wpo_spo.make_env, args.env_id, {})  # the same time limits as our runs
    envs: VecEnv = make_vec_env(make_env, options.pop("n_envs"), seed=wpo_spo.derive_seed(args.seed))
    if options.pop("normalize", False):
        envs = VecNormalize(envs, norm_obs=not args.table, gamma=options.get("gamma", 0.99))
    model = ALGORITHMS[args.algo]("MlpPolicy", envs, seed=wpo_spo.derive_seed(args.seed), device="cpu", **options)
    if args.table:  # a bias that all states share would rule out Taxi's pickup everywhere, for its fine in most
        model.policy.action_net.bias = None
        model.policy.value_net.bias = None
    return model


def learn(model: Any, args: Args) -> pd.DataFrame:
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
    return pd.DataFrame(rows, columns=["global_step", "train_return", "train_episodes", "cpu_seconds"])


def train(args: Args) -> None:
    folder = Path(args.run_dir)
    if (folder / "config.json").exists():
        saved = json.loads((folder / "config.json").read_bytes())["settings"]
        wpo_spo.require(Args(args.run_dir, **saved) == args, f"--run-dir {folder} holds a run with other settings")
        return

    torch.set_num_threads(1)
    table = learn(make_model(args), args)

    settings = {name: value for name, value in asdict(args).items() if name != "run_dir"}
    config = {"settings": settings, "versions": {"stable_baselines3": stable_baselines3.__version__}}
    folder.mkdir(parents=True, exist_ok=True)
    wpo_spo.write_atomically(folder / "metrics.csv", table.to_csv(index=False).encode())
    wpo_spo.write_atomically(folder / "config.json", json.dumps(config, indent=2).encode() + b"\n")


if __name__ == "__main__":
    try:
        train(parse_args())
    except wpo_spo.RunError as error:
        raise SystemExit(f"error: {error}") from None
