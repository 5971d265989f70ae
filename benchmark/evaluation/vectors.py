"""Evaluate a run of wpo_spo.py: its return with sampled and with greedy actions, and a GIF of each."""

import itertools
import math
import os
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps

from benchmark.analysis.intervals import estimate
from benchmark.cli import UserError, require
from benchmark.evaluation.saved import SavedRun, require_names
from benchmark.evaluation.video import encode_gif
from benchmark.folders.formats import FORMAT_VERSION, Record

GIF_STEPS = 300


def load_policy(run: SavedRun) -> Any:
    require_names(run.script, "script", "load_policy")
    if not run.successor:
        return run.script.load_policy(run.folder, run.request.step)
    with tempfile.TemporaryDirectory() as scratch:  # today's script reads only today's format
        config = run.config | {"format_version": FORMAT_VERSION}
        torch.save(run.state | {"config": config}, Path(scratch, "checkpoint.pt"))
        return run.script.load_policy(scratch, edited=True)


def rewards_of(policy: Any, env: Any, seed: int, kind: str) -> Iterator[float]:
    """The seed picks the episode and any sampled actions."""
    for set_seed in (random.seed, np.random.seed, torch.manual_seed):
        set_seed(seed)
    observation, _ = env.reset(seed=seed)
    terminated = truncated = False
    while not (terminated or truncated):
        observation, reward, terminated, truncated, _ = env.step(policy(observation, greedy=kind == "greedy"))
        require(math.isfinite(reward), f"the env gave a reward of {reward}")
        yield float(reward)


def evaluate_policy(run: SavedRun, gifs: dict[str, bytes]) -> tuple[Record, pd.DataFrame]:
    """On the training env, and on the test env too if that differs. `gifs` gains each GIF, by its name's ending."""
    request = run.request
    for_procgen = request.video or request.env_id or request.names_levels
    require(not for_procgen, "--video, --env-id, --start-level and --num-levels are not for runs of wpo_spo.py")
    policy = load_policy(run)
    run.check_env()
    settings = run.config["settings"]
    seeds = np.random.default_rng(request.seed).integers(2**31, size=request.episodes).tolist()
    record = {}
    sides: dict[str, Record] = {"": {}}
    if settings["test_env_options"] or request.options:
        sides["test_"] = record["test_env_options"] = settings["test_env_options"] | request.options
        try:
            policy.make_env(**sides["test_"]).close()
        except TypeError as error:  # which is how Gymnasium refuses a keyword
            raise UserError(error) from error

    tables = []
    for (side, options), kind in itertools.product(sides.items(), ("sampled", "greedy")):
        with policy.make_env(**options) as env:
            episodes = [np.fromiter(rewards_of(policy, env, seed, kind), float) for seed in seeds]
        table = pd.DataFrame({"agent": 1, "game": settings["env_id"], "condition": side + kind, "level": seeds})
        table["return"] = [rewards.sum() for rewards in episodes]
        table["length"] = [len(rewards) for rewards in episodes]
        table["discounted_return"] = [rewards @ settings["gamma"] ** np.arange(len(rewards)) for rewards in episodes]
        tables.append(table)
        for name in ("return", "discounted_return", "length"):
            record[f"{side}{kind}_{name}"] = estimate([table[name].to_numpy(float)])._asdict()
        try:
            if "rgb_array" in env.metadata.get("render_modes", ()):
                gifs[f"-{side}{kind}.gif"] = film(policy, options, seeds[0], kind)
        except Exception as error:  # as from MuJoCo without a display. The figures are worth keeping
            print(f"No GIF: {error}")
    return record, pd.concat(tables)


def film(policy: Any, options: Record, seed: int, kind: str) -> bytes:
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or pygame prints an error where there is no display
    with policy.make_env(**options, render_mode="rgb_array") as env:
        steps = itertools.islice(rewards_of(policy, env, seed, kind), GIF_STEPS)
        images = [ImageOps.contain(Image.fromarray(env.render()), (400, 400)) for _ in steps]
        return encode_gif(images, max(20, 1000 / (env.metadata.get("render_fps") or 30)))
