"""Run folders with made-up returns, for testing what reads them. They are never a result."""

import json

import numpy as np
import pandas as pd

from benchmark.folders.code import RELEASES

SIZE = 64 * 256  # steps in an iteration, by default
DEFAULTS = {"num_envs": 64, "num_steps": 256, "gamma": 0.999, "learning_rate": 5e-4, "anneal_lr": False}
DEFAULTS |= {"init_from": None, "distribution_mode": "hard", "num_levels": 500, "start_level": 0}
DUAL = {"alpha": 1.0, "attack_coef": 1.0, "attack_divergence": "js", "update_order": "simultaneous"}
SHIPPED = {name: version for version, name in RELEASES.items()}


def fake_config(method, agents, settings):
    algorithm = method if method in ("daac", "plr") else "ppo"
    defaults = DEFAULTS
    if agents > 1 or method == "dualadv":
        algorithm = "ppo_dualadv"
        defaults = DEFAULTS | DUAL
    settings = defaults | settings
    train = {name: settings[name] for name in ("env_id", "distribution_mode", "start_level", "num_levels")}
    train["options"] = settings.get("env_options", {})
    test = train | {"start_level": 0, "num_levels": 0} | settings.get("test_env_options", {})
    script = f"{algorithm}_procgen.py"
    config = {"format_version": 5, "algorithm": algorithm, "loss": algorithm.upper(), "started": 1, "device": "none"}
    config |= {"settings": settings, "defaults": defaults, "tasks": {"train": train, "test": test}, "parent": None}
    return config | {"script": script, "script_versions": [SHIPPED[script]], "env_versions": [{}]}


def write_fake_run(folder, method, game, seed, returns, **settings):
    """`returns` are (iterations, agents) train returns; test returns are half of them."""
    iterations, agents = returns.shape
    size = settings.get("num_envs", 64) * settings.get("num_steps", 256)
    identity = {"exp_name": method, "env_id": game, "seed": seed, "total_timesteps": iterations * size}
    table = pd.DataFrame({"global_step": size * np.arange(1, iterations + 1).repeat(agents)})
    table["agent"] = np.tile(np.arange(1, agents + 1), iterations)
    table = table.assign(train_return=returns.flatten(), train_episodes=8)
    table = table.assign(test_return=returns.flatten() / 2, test_episodes=2)

    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(fake_config(method, agents, identity | settings)))
    table.to_csv(folder / "metrics.csv", index=False)
    return folder


def add_run(folder, method="ppo", game="bigfish", seed=1, level=(4.0,), iterations=10, **settings):
    """With made-up returns: `level` for each agent on training levels, and half of it on test levels."""
    name = f"run{len(list(folder.iterdir()))}"
    return write_fake_run(folder / name, method, game, seed, np.tile(level, (iterations, 1)), **settings)


def edit_log(run, **columns):
    """Replace or add columns of a run's metrics.csv."""
    path = run / "metrics.csv"
    pd.read_csv(path).assign(**columns).to_csv(path, index=False)


def edit_config(run, **entries):
    path = run / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))
