"""A run's policies and envs, from its own code or from code of ours that is known to do the same."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import ppo_procgen
from benchmark.evaluation.old_scripts import OldVectorPolicy
from benchmark.folders.fingerprints import OTHER_NETWORK, old_pixel_networks, with_our_fingerprints
from benchmark.folders.formats import is_old, is_on_pixels, read_state
from benchmark.folders.scripts import (
    ASK,
    can_stand_in,
    is_run_error,
    is_stock,
    our_script,
    own_script,
    require_installed_envs,
    run_parts,
    script_part,
    written_format,
)
from benchmark.folders.syntax import line_that_swaps_envs
from ppo_procgen import Policy, RunError, Spaces, extra_inputs, local_folder, require, saved_spaces

OTHER_ENVS = "the run makes or plays its envs with other code"


@dataclass
class SavedRun:
    folder: Path
    state: dict[str, Any]
    policies: list[Any]
    """what load_policy gives, for each agent"""
    env_script: Any
    """the script whose own code must make the envs; None where the run's tasks say all"""


def load_run(run_dir: str | Path, step: int | None = None, trust: bool = False) -> SavedRun:
    """Without `trust`, none of the folder's code is run."""
    folder = local_folder(run_dir)
    state = read_state(folder, step)
    if not trust:
        require_installed_envs(state["config"])

    stock = is_stock(folder, state["config"])
    if trust and not stock:
        return with_own_code(folder, state)
    try:
        return with_our_code(folder, state)
    except Exception as error:
        own_code_may_do = not stock or str(error).startswith((OTHER_NETWORK, OTHER_ENVS))
        if not (is_run_error(error) and own_code_may_do):
            raise
        if not trust:
            raise RunError(f"our scripts cannot stand in for {folder / 'script.py'}: {error}. {ASK}") from error
    return with_own_code(folder, state)


def load_policies(run_dir: str | Path, step: int | None = None, trust: bool = False) -> list[Any]:
    return load_run(run_dir, step, trust).policies


def envs_are_stock(script: Any, folder: Path, config: dict[str, Any]) -> bool:
    maker = ppo_procgen if is_on_pixels(config) else script
    return can_stand_in(maker, folder, config, "envs")


def policies_from(script: Any, state: dict[str, Any]) -> list[Any]:
    """With a script of today's format."""
    state = state | {"config": state["config"] | {"algorithm": script.ALGORITHM}}
    if not is_on_pixels(state["config"]):
        return [script.make_policy(state, OTHER_NETWORK)]
    return [script.make_policy(state, index + 1, OTHER_NETWORK) for index in range(len(state["agents"]))]


def with_our_code(folder: Path, state: dict[str, Any]) -> SavedRun:
    config = state["config"]
    script = our_script(folder, config)
    unknown = any(torch.isnan(logits).all() for logits in state.get("fingerprints", []))
    require(not unknown or config["script_versions"][-1] == script.VERSION, "its network is recurrent, or random")

    stock_envs = envs_are_stock(script, folder, config)
    if not stock_envs:  # ours may have been edited in place, and be the very code that the run had
        same = run_parts(folder, config, "envs") == {script_part(script, "envs")}
        require(same, OTHER_ENVS)
        require_no_swap(script)

    if is_old(config):
        state = with_our_fingerprints(folder, state)
    return SavedRun(folder, state, policies_from(script, state), None if stock_envs else script)


def with_own_code(folder: Path, state: dict[str, Any]) -> SavedRun:
    config = state["config"]
    script = own_script(folder, config)
    require_no_swap(script)

    if written_format(config) >= 4:
        policies = policies_from(script, state)
    elif is_on_pixels(config):
        spaces = saved_spaces(config) if "spaces" in config else Spaces()
        policies = [Policy(network, spaces) for network in old_pixel_networks(script, state)]
        extra = ", ".join(extra_inputs(policies[0].network))
        fix = "Play a recurrent network with your own loop."
        require(not extra, f"a loaded policy gets only frames, and Network.forward also takes: {extra}. {fix}")
    else:
        policies = [OldVectorPolicy(script, state)]
    return SavedRun(folder, state, policies, script)


def require_no_swap(script: Any) -> None:
    line = line_that_swaps_envs(script.SOURCE)
    fix = "Play it with load_policy and your own loop, or make that change where the envs are made."
    require(not line, f"line {line} of the run's script changes its envs after they are made. {fix}")
