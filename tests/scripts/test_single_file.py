"""The scripts repeat each other on purpose. These tests keep the copies, and their requirements, from drifting."""

import importlib.metadata
import re
import sys

import pytest
from helpers import ROOT, daac, dual, ppo
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import wpo_spo
import wpo_spo_procgen
from tools.sync import definitions, halves

PACKAGES = importlib.metadata.packages_distributions()
OWN = {  # what each script defines otherwise than PPO, besides ALGORITHM, Args and train
    dual: "agent_loss update",
    daac: "NETWORK_FLAGS ResidualBlock Encoder Network",
    wpo_spo_procgen: "Network policy_step collect_rollout agent_loss",
    wpo_spo: "Agent Envs collect_rollout prepare Policy load_policy FREE_FLAGS Run make_config open_run",
}


@pytest.mark.parametrize("other", OWN, ids=lambda module: module.ALGORITHM)
def test_shared_definitions_are_identical(other):
    ours = definitions(ppo.SOURCE)
    theirs = definitions(other.SOURCE)
    differing = {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]}
    assert differing == {"ALGORITHM", "Args", "train", *OWN[other].split()}


def test_the_algorithm_comes_first_and_is_whole_and_the_support_is_ppos(script):
    algorithm, support = halves(script.SOURCE)
    assert definitions(algorithm).keys() >= {"Args", "Envs", "Network", "Agent", "collect_rollout", "train"}
    assert support == halves(ppo.SOURCE)[1]


@pytest.mark.parametrize("module", [ppo, *OWN], ids=lambda module: module.ALGORITHM)
def test_a_scripts_header_lists_what_it_imports_as_requirements_txt_does(module):
    header = re.findall('"(.+?)"', module.SOURCE.split("dependencies = [")[1].split("# ]")[0])
    assert set(header) <= set((ROOT / "requirements.txt").read_text().splitlines())
    listed = {Requirement(line).name for line in header}
    for name in set(re.findall(r"(?m)^ *(?:import|from) (\w+)", module.SOURCE)) - sys.stdlib_module_names:
        assert listed & set(map(canonicalize_name, PACKAGES[name])), name
