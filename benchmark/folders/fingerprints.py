"""Give a run of format 1 or 2 the fingerprints by which a script recognises its own network."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

import ppo_procgen
import wpo_spo
from benchmark.folders.formats import is_on_pixels
from benchmark.folders.scripts import can_stand_in, our_script, own_args
from ppo_procgen import Group, Task, as_json, load_weights, make_games, require, saved_spaces

CPU = torch.device("cpu")
OTHER_NETWORK = "the run has another network"
MISFIT = "the run's weights do not fit the network of its script"


def with_spaces(config: dict[str, Any]) -> dict[str, Any]:
    if "spaces" in config:
        return config
    settings = config["settings"]
    games = make_games(Group("train", Task(settings["env_id"], frame_max=settings["frame_max"]), 1, 0))
    games.close()
    return config | {"spaces": as_json(games.spaces)}


def with_our_fingerprints(run_dir: Path, state: dict[str, Any]) -> dict[str, Any]:
    """From our network, if that is the run's. Any weights of the right shape would fit it, so the code is compared."""
    config = state["config"]
    script = our_script(run_dir, config)
    require(can_stand_in(script, run_dir, config, "network"), f"{OTHER_NETWORK}, or has lost its script.py")

    args = script.restored(config["settings"])
    if not is_on_pixels(config):
        with script.env_of(args) as env:
            network = script.make_network(env, args)
        load_weights(network, state["agent"], MISFIT)
        return state | {"fingerprint": script.fingerprint(network)}

    config = with_spaces(config)
    spaces = script.saved_spaces(config)
    fingerprints = []
    for agent in state["agents"]:
        network = script.Network(args, spaces)
        load_weights(network, agent["network"], MISFIT)
        fingerprints.append(script.fingerprint(network, args, spaces, CPU))
    return state | {"config": config, "fingerprints": fingerprints}


def with_own_fingerprints(script: Any, state: dict[str, Any]) -> dict[str, Any]:
    """From the network of the run's own script."""
    if not is_on_pixels(state["config"]):
        network = old_vector_network(script, state)
        is_table = isinstance(network, script.Table)
        return state | {"fingerprint": torch.zeros(0) if is_table else wpo_spo.fingerprint(network)}

    config = with_spaces(state["config"])
    args = own_args(script, state)
    networks = old_pixel_networks(script, state)
    fingerprints = [ppo_procgen.fingerprint(network, args, saved_spaces(config), CPU) for network in networks]
    return state | {"config": config, "fingerprints": fingerprints}


def old_pixel_networks(script: Any, state: dict[str, Any]) -> list[torch.nn.Module]:
    """Each agent's, from a Procgen script of format 1, 2 or 3."""
    args = own_args(script, state)
    args.num_envs = 1  # since an agent makes its envs too
    args.num_test_envs = 1
    networks = []
    for number, saved in enumerate(state["agents"], 1):
        network = script.Agent(args, number, CPU).network
        load_weights(network, saved["network"], MISFIT)
        networks.append(network.eval().requires_grad_(False))
    return networks


def old_vector_network(script: Any, state: dict[str, Any]) -> Any:
    """The same from such a wpo_spo.py."""
    args = replace(own_args(script, state), cost_matrix=None)  # the costs are among the weights
    with script.make_env(args) as env:
        network = script.make_agent(env, args)
    load_weights(network, state["agent"], MISFIT)
    return network.eval().requires_grad_(False)
