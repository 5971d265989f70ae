"""Run folders with made-up returns, for testing what reads them. They are never a result."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd

import daac_procgen
import ppo_dualadv_procgen
import ppo_procgen

RECIPES = ("drac", "ucb-drac", "mixreg", "plr", "ppg", "idaac", "dualadv-daac")


def script_of(method, agents):
    if agents > 1 or method == "dualadv":
        return ppo_dualadv_procgen
    if "daac" in method:
        return daac_procgen
    return ppo_procgen


def fake_config(script, method, settings):
    """`settings` may hold any flag, even one that the script lacks."""
    flags = {name: value for name, value in settings.items() if name in script.Args.__annotations__}
    args = replace(script.Args(), **flags)
    train, test = script.tasks_of(args)
    algorithm = method.replace("-", "_") if method in RECIPES else script.ALGORITHM
    config = {
        "format_version": script.FORMAT_VERSION,
        "algorithm": algorithm,
        "loss": script.describe_loss(args) if script is ppo_dualadv_procgen else algorithm.upper(),
        "started": 1,
        "settings": script.stored(args) | settings,
        "defaults": script.stored(script.Args()),
        "tasks": {"train": vars(train), "test": vars(test)},
        "script": f"{script.__name__}.py",
        "script_versions": [script.VERSION],
        "device": "made up",
    }
    if method in RECIPES:
        config |= {"script": f"{algorithm}_procgen.py", "script_versions": [algorithm]}
    return config


def write_fake_run(folder, method, game, seed, returns, **settings):
    """`returns` are (iterations, agents) train returns; test returns are half of them."""
    iterations, agents = returns.shape
    script = script_of(method, agents)
    size = settings.get("num_envs", script.Args.num_envs) * settings.get("num_steps", script.Args.num_steps)
    identity = {"exp_name": method, "env_id": game, "seed": seed, "total_timesteps": iterations * size}
    table = pd.DataFrame(
        {
            "global_step": size * np.arange(1, iterations + 1).repeat(agents),
            "agent": np.tile(np.arange(1, agents + 1), iterations),
            "train_return": returns.flatten(),
            "train_episodes": 8,
            "test_return": returns.flatten() / 2,
            "test_episodes": 2,
        }
    )

    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(fake_config(script, method, identity | settings)))
    (folder / "script.py").write_bytes(script.SOURCE.encode())
    table.to_csv(folder / "metrics.csv", index=False)
    return folder


def add_run(folder, method="ppo", game="bigfish", seed=1, level=(4.0,), iterations=10, **settings):
    """With made-up returns: `level` for each agent on training levels, and half of it on test levels."""
    name = f"{method}{game}{seed}{len(list(folder.iterdir()))}"
    return write_fake_run(folder / name, method, game, seed, np.tile(level, (iterations, 1)), **settings)


def edit_log(run, **columns):
    """Replace or add columns of a run's metrics.csv."""
    path = run / "metrics.csv"
    pd.read_csv(path).assign(**columns).to_csv(path, index=False)


def edit_config(run, **entries):
    path = run / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))
