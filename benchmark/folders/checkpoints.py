"""The half of formats.py that needs torch: an older checkpoint's layout as today's."""

import pickle
import zipfile
from collections import Counter, OrderedDict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmark.cli import UserError, require
from benchmark.folders.formats import FORMAT_VERSION, Record, current_config

CONTAINERS = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter, "set": set, "frozenset": set}


def load(run_dir: Path, step: int | None) -> Record:
    kept = {int(path.stem): path for path in run_dir.glob("networks/*.pt") if path.stem.isdecimal()}
    path = kept[step] if step in kept else run_dir / "checkpoint.pt"
    require(path.is_file(), f"{path} does not exist. Name the folder of one run.")
    try:
        require(zipfile.ZipFile(path).testzip() is None, f"{path} is damaged")  # torch.load would accept flipped bits
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        steps = sorted({*kept, state["global_step"]})
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, KeyError) as error:
        raise UserError(f"{path} is damaged, or is not one of our checkpoints ({error!r:.80})") from error
    require(step is None or step in steps, f"{run_dir} kept no network at step {step}, only at {steps}")
    return state


def read_state(run_dir: Path, step: int | None = None) -> Record:
    """A run's checkpoint, or the networks that it kept at `step`."""
    state = load(run_dir, step)
    state["config"] = current_config(run_dir, state["config"])
    if state["config"]["format_version"] == FORMAT_VERSION:
        return state
    if "agent" in state:
        state |= wpo_spo_entries(state)
    else:
        state["agents"] = [pixel_agent(agent, state["config"]["settings"]) for agent in state["agents"]]
    state |= without_kinds({"agents": state["agents"], "annealed": state.get("annealed", {})})
    names = "config script global_step seconds cpu_seconds metrics annealed agents statistics".split()
    return {name: state[name] for name in names if name in state}


def without_kinds(value: Any) -> Any:
    """Format 4 stored other types than plain ones as {"__kind__": name, "contents": ...}."""
    if type(value) in (list, tuple):
        return type(value)(map(without_kinds, value))
    if not isinstance(value, dict):
        return value
    if "__kind__" not in value:
        return {key: without_kinds(item) for key, item in value.items()}

    kind = value["__kind__"]
    contents = without_kinds(value["contents"])
    if kind == "deque":
        return {"deque": list(contents)}
    if kind == "scalar":
        return saved_array(*contents)
    require(kind in CONTAINERS, f"the run saved a {kind}, which only its own script.py can restore")
    return CONTAINERS[kind](dict(contents) if kind == "Counter" else contents)


def saved_array(numbers: Any, dtype: str) -> Record:
    return {"numpy": torch.from_numpy(np.array(numbers, dtype))}


def pixel_agent(agent: Record, settings: Record) -> Record:
    """Formats 1 and 2 kept the envs' arrays apart, and of an optimizer only its moments."""
    for name, array in agent.get("envs", {}).pop("statistics", {}).items():
        agent["envs"][name] = {"numpy": array}
    for index, optimizer in enumerate(agent.get("optimizers", [])):
        if "param_groups" in optimizer:
            continue
        state = optimizer.get("state", optimizer)
        for moments in state.values():  # fused Adam needs them laid out like their weights
            moments |= {k: x.contiguous(memory_format=torch.channels_last) for k, x in moments.items() if x.dim() == 4}
        count = len(state)
        if settings.get("update_order") == "alternate":  # with the opponent's encoder, which may have no moments
            count = len(agent["network"]) + sum(name.startswith("encoder.") for name in agent["network"])
        group = {"params": list(range(count)), "lr": settings["learning_rate"], "share": 1.0}
        group |= {"betas": (0.9, 0.999), "eps": 1e-5, "weight_decay": 0, "fused": True}
        agent["optimizers"][index] = {"state": state, "param_groups": [group]}
    if not any(optimizer["state"] for optimizer in agent.get("optimizers", [])):  # a run that has trained nothing
        agent.pop("optimizers", None)
    return agent


def wpo_spo_entries(state: Record) -> Record:
    """Before format 4, the agent's parts lay side by side, and a cost file's numbers only among the weights."""
    agent = state.get("training", {}) | {"network": state["agent"]}
    if "players" in state:
        agent |= {name: state[name] for name in ("optimizer", "replay", "beta")}
        agent["envs"] = {"players": state["players"]}
    for player in agent.get("envs", {}).get("players", []):
        player["statistics"] = named_statistics(player.get("statistics", []))

    settings = state["config"]["settings"]
    if settings["cost_matrix"] and not settings["file_costs"]:
        [cost] = [tensor for name, tensor in state["agent"].items() if name.endswith("cost")]
        settings["file_costs"] = {settings["cost_matrix"]: cost.tolist()}
    return {"agents": [agent], "statistics": named_statistics(state.get("statistics", []))}


def named_statistics(wrappers: list[Record]) -> Record:
    """What an env's NormalizeObservation and NormalizeReward have learned."""
    named = {}
    for wrapper in wrappers:
        arrays = {name: saved_array(*array) for name, array in wrapper.items()} | {"count": wrapper["count"][0]}
        if "discounted_reward" in arrays:
            named["discounted_reward"] = arrays.pop("discounted_reward")
        named["return_rms" if "discounted_reward" in wrapper else "obs_rms"] = arrays
    return named
