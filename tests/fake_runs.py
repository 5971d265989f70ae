"""Run folders with made-up returns, for testing the report. They are never a result."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmark.common.scripts import inspectable
from benchmark.sweeps.methods import parse_method


def write_fake_run(folder: Path, method: str, game: str, seed: int, returns: np.ndarray, **settings: Any) -> Path:
    """`returns` are (iterations, agents) train returns; test returns are half of them."""
    recipe, (iterations, agents) = parse_method(method), returns.shape
    script = inspectable(recipe.script)
    args = script.parse_args(list(recipe.flags))
    size = settings.get("num_envs", args.num_envs) * settings.get("num_steps", args.num_steps)
    identity = {"exp_name": method, "env_id": game, "seed": seed, "total_timesteps": iterations * size}
    config = {"format_version": 3, "algorithm": script.ALGORITHM, "device": "made up"}
    config["settings"] = script.stored(args) | identity | settings
    config["loss"] = script.describe_loss(args) if hasattr(script, "describe_loss") else None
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
    (folder / "config.json").write_text(json.dumps(config))
    table.to_csv(folder / "metrics.csv", index=False)
    return folder


def add_run(folder, method="ppo", game="bigfish", seed=1, level=(4.0,), iterations=10, **settings):
    """With made-up returns: `level` for each agent on training levels, and half of it on test levels."""
    name = f"{method}{game}{seed}{len(list(folder.iterdir()))}"
    return write_fake_run(folder / name, method, game, seed, np.tile(level, (iterations, 1)), **settings)
