"""The scripts repeat each other on purpose. These tests keep the copies, and their requirements, from drifting."""

import importlib.metadata
import re
import shutil
import sys
from pathlib import Path

import pytest
from helpers import ALL_SCRIPTS, ROOT, SCRIPTS, daac, dual, pixel_wpo, ppo
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import wpo_spo
from tools.copy_support import SHARED, WPO_SPO_OWN, copies, definitions, halves

OWN = {"ALGORITHM", "Args", "train"}


def differing(first, second):
    """The names that both scripts define, but differently."""
    ours = definitions(first.SOURCE)
    theirs = definitions(second.SOURCE)
    return {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]}


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (dual, OWN | {"agent_loss", "update"}),
        (daac, OWN | {"ResidualBlock", "Encoder", "Network"}),
        (pixel_wpo, OWN | {"Network", "policy_step", "collect_rollout", "agent_loss"}),
    ],
)
def test_shared_definitions_are_identical(other, expected):
    assert differing(ppo, other) == expected


@pytest.mark.slow
def test_what_wpo_spo_shares_is_identical():
    assert differing(ppo, wpo_spo) == OWN | {"Agent", "Envs", "collect_rollout", *WPO_SPO_OWN}


def test_both_wpo_scripts_read_a_cost_file_alike():
    own_support, _ = halves(halves(pixel_wpo.SOURCE)[1], SHARED)
    reader = definitions(own_support).keys() & definitions(wpo_spo.SOURCE).keys()
    assert any("cost" in name for name in reader)
    assert not reader & differing(pixel_wpo, wpo_spo)


def test_the_support_code_is_what_make_support_would_write():
    assert [path.name for path, text in copies().items() if text != path.read_text(encoding="utf-8")] == []


def test_make_support_carries_an_edit_to_every_script(tmp_path):
    for module in ALL_SCRIPTS:
        shutil.copy(module.__file__, tmp_path)
    source = (tmp_path / "ppo_procgen.py").read_text(encoding="utf-8")
    (tmp_path / "ppo_procgen.py").write_text(source.replace("a live run", "another"), encoding="utf-8")
    assert ["in use by another" in text for text in copies(tmp_path).values()] == [True] * 4


def test_the_algorithm_comes_first_and_is_whole(any_script):
    algorithm, _ = halves(Path(any_script.__file__).read_text(encoding="utf-8"))
    assert "class Args" in algorithm and "def collect_rollout" in algorithm and "\ndef train(" in algorithm
    assert any_script is not ppo or algorithm.count("\n") < 600


def test_shared_flags_have_one_default(script):
    ours = vars(ppo.Args())
    theirs = vars(script.Args())
    assert {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]} <= {"exp_name", "update_epochs"}


@pytest.mark.parametrize("module", [*SCRIPTS, wpo_spo], ids=lambda module: module.__name__)
def test_a_scripts_header_lists_what_it_imports_as_requirements_txt_does(module):
    source = Path(module.__file__).read_text(encoding="utf-8")
    header = re.findall(r'^#     "(.+)",$', source, re.MULTILINE)
    assert set(header) <= set((ROOT / "requirements.txt").read_text().splitlines())
    listed = {Requirement(line).name for line in header}
    packages = importlib.metadata.packages_distributions()
    imported = set(re.findall(r"^ *(?:import|from) (\w+)", source, re.MULTILINE)) - sys.stdlib_module_names
    for name in imported:
        assert listed & set(map(canonicalize_name, packages[name])), name
