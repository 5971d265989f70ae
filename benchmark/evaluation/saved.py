"""Load a run's policies without running any code that came with its folder, unless the user trusts that."""

import hashlib
import importlib.metadata
import sys
from dataclasses import fields
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import daac_procgen
import ppo_dualadv_procgen
import ppo_procgen
import wpo_spo
import wpo_spo_procgen
from benchmark.common.scripts import ROOT, import_script
from ppo_procgen import RunError, require

OURS = {own.ALGORITHM: own for own in (ppo_procgen, ppo_dualadv_procgen, daac_procgen, wpo_spo_procgen, wpo_spo)}
BLIND = ROOT / "benchmark" / "blind_ppo.py"
ASK = "If you trust the run, --trust runs that code."


def own_script(run_dir: Path, state: dict[str, Any]) -> Any:
    """The script that wrote `state`, imported."""
    versions = state["config"]["script_versions"]
    unsure = f"{len(versions)} versions of a script trained this run, and its format does not say which was last"
    require(state["config"]["format_version"] >= 3 or len(versions) == 1, f"{unsure}. Resume it with that one.")
    copies = {hashlib.sha256(path.read_bytes()).hexdigest(): path for path in run_dir.glob("script*.py")}
    require(versions[-1] in copies, f"{run_dir} has lost the script that trained it. --resume restores it.")
    return import_script(copies[versions[-1]])


def load_policies(run_dir: Path, state: dict[str, Any], step: int | None = None, trust: bool = False) -> list[Any]:
    """What load_policy gives for each agent of `state`, which is the run at that step."""
    config, module = state["config"], state["config"]["settings"]["env_id"].rpartition(":")[0]
    if module and not trust and module not in sys.modules:
        known = module.partition(".")[0] in {"benchmark", *importlib.metadata.packages_distributions()}
        require(known, f"the run's env comes from the module {module}, which is not an installed package. {ASK}")
    agents = [(number,) for number in range(1, len(state["agents"]) + 1)] if "agents" in state else [()]
    named_blind = config["format_version"] < 3 and config["settings"]["exp_name"] == "blind"  # they hold no script
    blind = named_blind or state.get("script", "").startswith('"""PPO on blanked')
    try:
        require(config["algorithm"] in OURS, f"it is a run of {config['algorithm']}")
        ours = import_script(BLIND) if blind else OURS[config["algorithm"]]
        return [ours.load_policy(run_dir, step, *agent) for agent in agents]
    except Exception as error:
        if type(error).__name__ != "RunError":  # each script has its own
            raise
        if not trust:
            raise RunError(f"our scripts cannot load {run_dir} ({error}). {ASK}") from error
    if hasattr(script := own_script(run_dir, state), "load_policy"):
        return [script.load_policy(run_dir, step, *agent) for agent in agents]
    require("agents" in state, "an edited wpo_spo.py of format 1 has no load_policy. Resume the run with a new copy.")
    settings = {f.name: config["settings"][f.name] for f in fields(script.Args) if f.name in config["settings"]}
    networks = [script.Network(script.Args(**settings)).eval().requires_grad_(False) for _ in agents]
    for network, saved in zip(networks, state["agents"]):
        network.load_state_dict(saved["network"])
    return [SimpleNamespace(network=network) for network in networks]
