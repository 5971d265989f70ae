"""docs/tutorial.md, followed block by block in a scratch folder, at a size that takes seconds."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, read_rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

PAGE = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
SMALLER = {"--num-envs 16 --num-steps 64": "--num-envs 2 --num-steps 16", "25e3": "96", "20e3": "64"}
SMALLER |= {"--seeds 1 2": "--seeds 1", "--episodes 50": "--episodes 2 --trust"}  # here the copy is outside the project
SWEEP_SIZES = " --num-envs 2 --num-steps 16 --update-epochs 1"


def apply_diff(block, path):
    lines = block.splitlines(keepends=True)
    old = "".join(line[1:] for line in lines if line[0] != "+")
    new = "".join(line[1:] for line in lines if line[0] != "-")
    source = path.read_text(encoding="utf-8")
    assert source.count(old) == 1, old
    path.write_text(source.replace(old, new), encoding="utf-8")


def run_commands(block, folder):
    """With this interpreter in place of a new .venv."""
    for full, small in SMALLER.items():
        block = block.replace(full, small)
    if "reproduce.sh" in block:
        block = block.strip() + SWEEP_SIZES
    python = shlex.quote(sys.executable)
    script = f'export PYTHON={python}; python() {{ {python} "$@"; }}\n{block}'
    done = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_tutorial_leads_from_a_first_run_to_a_table_and_a_figure(tmp_path):
    shutil.copy(ROOT / "ppo_procgen.py", tmp_path)
    (tmp_path / "benchmark").symlink_to(ROOT / "benchmark")
    output = ""
    for kind, block in re.findall(r"(?s)```(sh|diff)\n(.*?)```", PAGE):
        if kind == "diff":
            apply_diff(block, tmp_path / "my_ppo.py")
        elif not block.startswith(("make setup", "tensorboard")):  # the tests' own set-up, and a server
            output += run_commands(block, tmp_path)

    assert [row["global_step"] for row in read_rows(tmp_path / "runs/first")] == ["32", "64", "96"]
    tags = EventAccumulator(str(tmp_path / "runs/first")).Reload().Tags()["scalars"]
    assert "losses/entropy" in tags
    assert "Loss: PPO + L2" in output
    assert float(read_rows(tmp_path / "runs/check")[0]["l2"]) > 100
    report = (tmp_path / "results/cpu/report.md").read_text(encoding="utf-8")
    assert "PPO + L2" in report
    assert "](robustness.png)" in report


def test_the_readmes_diff_is_the_tutorials():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    [diff] = re.findall(r"(?s)```diff\n(.*?)```", readme)
    added = [line for line in diff.splitlines() if line.startswith("+")]
    assert added
    assert [line for line in added if line not in PAGE] == []
