"""The two promises: programs written against the first release (db2452e) work, and its run folders open."""

import dataclasses
import importlib
import inspect
import json
import operator
import runpy
import shutil
import sys
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers import ROOT, ppo, read_rows
from released.make import RUNS

from benchmark import evaluate, report
from benchmark.analysis.curves import read_metrics
from benchmark.sweeps.methods import is_finished
from benchmark.sweeps.scripts import load_script

NAMES = json.loads((ROOT / "tests/released/names.json").read_text())
PROCGEN = ("ppo", "dualadv", "daac")
RETUNED = {"cuda_graphs": "None", "pin_memory": "False"}  # speed switches for a GPU, with their faster defaults


def breaks(module, path, released):
    """Why a use of this name, as released, would no longer work."""
    try:
        now = operator.attrgetter(path)(module)
    except AttributeError:
        return "is gone"
    if isinstance(now, property) or not released:
        return None
    parameters = list(inspect.signature(now).parameters.values())
    if [p.name for p in parameters[: len(released)]] != [name.rstrip("=") for name in released]:
        return "has other arguments, or another order"
    optional = [name.endswith("=") for name in released] + [True] * len(parameters)
    if any(p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD and may for p, may in zip(parameters, optional)):
        return "has a new required argument"
    if dataclasses.is_dataclass(now):
        for parameter, (name, source) in zip(parameters, released.items()):
            source = RETUNED.get(name, source)
            if source and "field(" not in source and eval(source, vars(module)) != parameter.default:
                return f"has another default for {name}"
    return None


@pytest.mark.parametrize("name", sorted({key.partition(":")[0] for key in NAMES}))
def test_every_released_name_argument_and_flag_is_there(name):
    if name.endswith("sb3"):
        pytest.importorskip("sb3_contrib")
    module = importlib.import_module(name)
    own = {key.partition(":")[2]: value for key, value in NAMES.items() if key.startswith(f"{name}:")}
    assert {path: why for path, released in own.items() if (why := breaks(module, path, released))} == {}


def test_an_old_path_is_the_same_module_and_still_runs(monkeypatch):
    from benchmark import wpo_spo_envs
    from benchmark.studies import envs

    assert wpo_spo_envs is envs
    monkeypatch.delitem(sys.modules, "benchmark.wpo_spo_worker", raising=False)
    monkeypatch.setattr(sys, "argv", ["worker", "wpo_spo --algo ppo"])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with pytest.raises(SystemExit, match="failed: python -m wpo_spo --algo ppo"):
        runpy.run_module("benchmark.wpo_spo_worker", run_name="__main__")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Format 1 run folders. Each holds the released script, which serves as the reference."""
    with tarfile.open(ROOT / "tests/released/format_1.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("format_1"), filter="data")
    return folder


def released_columns(rows):
    return [{name: value for name, value in row.items() if name != "common_distance"} for row in rows]


def run(script, name, folder, steps, flags=""):
    script.train(
        script.parse_args([*f"{RUNS[name][1]} {flags} --total-timesteps {steps}".split(), "--run-dir", str(folder)])
    )
    return read_rows(folder)


@pytest.mark.parametrize("name", RUNS)
def test_a_format_1_run_resumes_under_its_old_command_as_it_would_have(stored, tmp_path, name):
    released, today = load_script(stored / name / "script.py"), importlib.import_module(RUNS[name][0])
    ours, theirs = (shutil.copytree(stored / name, tmp_path / copy) for copy in ("ours", "theirs"))
    assert (
        is_finished(today, today.parse_args([*RUNS[name][1].split(), "--total-timesteps", "32"]), ours)
        or name not in PROCGEN
    )
    run(today, name, ours, 48)
    run(today, name, ours, 64)  # the folder is in today's format by now
    today.train(today.parse_args(["--resume", str(ours), "--total-timesteps", "80"]))
    assert released_columns(read_rows(ours)) == run(released, name, theirs, 80)
    assert read_metrics(ours / "metrics.csv")["global_step"].max() == 80
    if name in PROCGEN:
        states = [torch.load(copy / "checkpoint.pt")["agents"] for copy in (ours, theirs)]
        torch.testing.assert_close(*states, rtol=0, atol=0)
        settings = json.loads((ours / "config.json").read_text())["settings"]
        assert (settings["encoder_init"], settings["reward_gamma"]) == ("pytorch", 1)


@pytest.mark.parametrize(
    ("name", "flags"),
    [*((name, "") for name in RUNS), ("dualadv", "--update-order simultaneous --attack-coef 0.1 --anneal-lr")],
)
def test_two_flags_bring_back_the_released_results(stored, tmp_path, name, flags):
    released, today = load_script(stored / name / "script.py"), importlib.import_module(RUNS[name][0])
    old = " --encoder-init pytorch --reward-gamma 1" * (name in PROCGEN)
    rows = released_columns(run(today, name, tmp_path / "a", 48, flags + old))
    assert rows == run(released, name, tmp_path / "b", 48, flags)


def test_a_format_1_run_refuses_a_value_that_it_never_had(stored, tmp_path):
    with pytest.raises(ppo.RunError, match="--reward-gamma was 1.0, not 0.5"):
        run(ppo, "ppo", shutil.copytree(stored / "ppo", tmp_path / "run"), 48, "--reward-gamma 0.5")


def test_format_1_runs_are_evaluated_and_reported(stored, tmp_path):
    for name in RUNS:
        evaluate.main(evaluate.Args(shutil.copytree(stored / name, tmp_path / name), episodes=2))
    report.main(report.Args(tmp_path))
    page = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert (
        "reward scaling (--encoder-init pytorch --reward-gamma 1) were used by: ppo_procgen, daac_procgen, ppo_d"
        in page
    )
    assert "KL_own, alternate updates" in page and page.partition("## Robustness")[2].count("| fruitbot |") == 4
    assert len(pd.read_csv(tmp_path / "wpo_spo.csv")) == len(RUNS) - len(PROCGEN)


@pytest.mark.parametrize("name", RUNS)
def test_a_format_1_run_gives_its_policy(stored, name):
    state, network = (
        torch.load(stored / name / "checkpoint.pt"),
        importlib.import_module(RUNS[name][0]).load_policy(Path(stored, name)).network,
    )
    torch.testing.assert_close(
        dict(network.state_dict()), state["agents"][0]["network"] if name in PROCGEN else state["agent"]
    )
