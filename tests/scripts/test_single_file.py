"""The scripts repeat each other on purpose. These tests keep the copies, and their requirements, from drifting."""

import ast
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
from tools.copy_support import copies, halves

OWN = {"ALGORITHM", "Args", "train"}


def definitions(script):
    source = Path(script.__file__).read_text(encoding="utf-8")
    nodes = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Assign)]
    return {getattr(node, "name", None) or node.targets[0].id: ast.dump(node) for node in nodes}


@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (dual, OWN | {"agent_loss", "update"}),
        (daac, OWN | {"ResidualBlock", "Encoder", "Network"}),
        (pixel_wpo, OWN | {"Network", "policy_step", "collect_rollout", "agent_loss"}),
    ],
)
def test_shared_definitions_are_identical(other, expected):
    ours, theirs = definitions(ppo), definitions(other)
    assert {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]} == expected


def test_what_wpo_spo_shares_is_identical():
    ours, theirs = definitions(ppo), definitions(wpo_spo)
    own = OWN | {"collect_rollout", "FREE_SETTINGS", "validate", "prepare", "RELEASED", "read_run", "snapshot"}
    own |= {"restore", "fingerprint", "load_policy", "Run", "parse_args", "main"}
    assert {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]} == own


def test_both_wpo_scripts_read_a_cost_file_alike():
    ours, theirs = definitions(pixel_wpo), definitions(wpo_spo)
    assert [name for name in ("is_number", "read_cost_matrix") if ours[name] != theirs[name]] == []


def test_the_support_code_is_what_make_support_would_write():
    assert [path.name for path, text in copies().items() if text != path.read_text(encoding="utf-8")] == []


def test_make_support_carries_an_edit_to_every_script(tmp_path):
    for module in ALL_SCRIPTS:
        shutil.copy(module.__file__, tmp_path)
    source = (tmp_path / "ppo_procgen.py").read_text(encoding="utf-8")
    (tmp_path / "ppo_procgen.py").write_text(source.replace("a live run", "another"), encoding="utf-8")
    assert ["in use by another" in text for text in copies(tmp_path).values()] == [True] * 3


def test_the_algorithm_comes_first_and_is_whole(any_script):
    algorithm, _ = halves(Path(any_script.__file__).read_text(encoding="utf-8"))
    assert "class Args" in algorithm and "def collect_rollout" in algorithm and "\ndef train(" in algorithm
    assert any_script is not ppo or algorithm.count("\n") < 600


def test_shared_flags_have_one_default(script):
    ours, theirs = vars(ppo.Args()), vars(script.Args())
    assert {name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name]} <= {"exp_name", "update_epochs"}


@pytest.mark.parametrize("module", [*SCRIPTS, wpo_spo], ids=lambda module: module.__name__)
def test_a_scripts_header_lists_what_it_imports_as_requirements_txt_does(module):
    source = Path(module.__file__).read_text(encoding="utf-8")
    header = re.findall(r'^#     "(.+)",$', source, re.MULTILINE)
    assert set(header) <= set((ROOT / "requirements.txt").read_text().splitlines())
    listed, packages = {Requirement(line).name for line in header}, importlib.metadata.packages_distributions()
    imported = set(re.findall(r"^ *(?:import|from) (\w+)", source, re.MULTILINE)) - sys.stdlib_module_names
    assert [name for name in imported if not listed & {canonicalize_name(p) for p in packages.get(name, [])}] == []
