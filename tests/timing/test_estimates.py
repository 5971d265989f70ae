"""How long a run will take: the stored rates, and what `make train` says without a GPU."""

import pandas as pd
import pytest
import torch
from helpers import ROOT, ppo, train

from benchmark.timing import estimate, rates
from benchmark.timing.cases import DAAC, DUAL, PPO

MEASURED = ROOT / "docs" / "figures" / "gpu"


@pytest.mark.parametrize(("algorithm", "method"), [("ppo", "PPO"), ("daac", "DAAC")])
def test_gpu_hours_follow_the_measured_iterations(algorithm, method):
    timings = pd.read_csv(MEASURED / "timings.csv")
    seconds = timings[timings["method"] == method]["seconds"].median()
    assert rates.gpu_hours(algorithm, 1000 * 16_384) == pytest.approx(1000 * seconds / 3600, rel=0.01)


def test_the_dual_agents_gpu_hours_follow_the_measured_run():
    rate = pd.read_csv(MEASURED / "fruitbot_dualadv.csv")["sps"].median()
    assert rates.gpu_hours("ppo_dualadv", 3600 * rate) == pytest.approx(1, rel=0.01)


def test_an_algorithm_that_no_gpu_has_timed_has_no_hours():
    assert rates.gpu_hours("ppg", 1e6) is None


@pytest.fixture
def said(monkeypatch, capsys):
    monkeypatch.setattr(rates, "CPU_RATES", {"ppo": 100, "ppo_dualadv": 50})

    def run(script, flags=""):
        capsys.readouterr()
        estimate.main([str(script), "--no-cuda", *flags.split()])
        return "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("script", "flags", "expected"),
    [
        (DUAL, "--env-id fruitbot --alpha 1.0", "50,000,000 steps take about 12 days"),
        (DUAL, "", "about 1.7 hours on one H200"),
        (PPO, "--total-timesteps 3.6e6", "about 10 hours"),
        (PPO, "--total-timesteps 240000", "about 40 minutes"),
        (DAAC, "", "at least 6 days"),
        (PPO, "", "`make demo`"),
    ],
)
def test_a_long_run_without_a_gpu_is_told_its_length(said, script, flags, expected):
    assert expected in said(script, flags)


@pytest.mark.slow
def test_a_run_that_resumes_is_told_what_is_left(said, tmp_path):
    train(ppo, tmp_path)
    assert "999,968 steps" in said(PPO, f"--resume {tmp_path} --total-timesteps 1e6")


@pytest.mark.parametrize(
    ("script", "flags"),
    [
        (PPO, "--total-timesteps 1e5"),
        (PPO, "--help"),
        (PPO, "--no-such-flag"),
        (PPO, "--env-id nothing"),
        (PPO, "--env-id benchmark.maze.env:HarmlessMaze-v0"),
        (ROOT / "wpo_spo.py", ""),
        (ROOT / "missing.py", ""),
    ],
)
def test_it_is_silent_for_a_short_run_an_untimed_task_and_bad_input(said, script, flags):
    assert said(script, flags) == ""


def test_it_is_silent_on_a_gpu(said, monkeypatch):
    script = estimate.inspectable(PPO)
    monkeypatch.setattr(script, "prepare", lambda args: (args, torch.device("cuda")))
    assert said(PPO) == ""
