"""The rule that ends a collapsed run: when it does, and when it must not."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, add_run, command_line, dual, forked, ppo, read_rows, train

from benchmark.analysis import openai
from benchmark.analysis.comparison import compare
from benchmark.analysis.runs import find_runs
from benchmark.sweeps.folders import has_collapsed


def first_sign(returns, entropies):
    pairs = zip(returns, np.broadcast_to(entropies, len(returns)))
    rows = [{"train_return": x, "train_episodes": 1, "entropy": entropy} for x, entropy in pairs]
    return next(((n, sign) for n in range(len(rows) + 1) if (sign := ppo.sign_of_collapse(rows[:n]))), None)


def noisy(corners, seed, deviation=0.6, length=40):
    places = np.linspace(0, len(corners) - 1, length)
    return np.interp(places, range(len(corners)), corners) + np.random.default_rng(seed).normal(0, deviation, length)


@pytest.mark.parametrize("seed", range(5))
def test_a_solved_task_is_no_collapse_however_low_its_entropy(seed):
    assert first_sign(noisy([2, 8, 10, 10, 10], seed, 0.2), np.geomspace(1.38, 0.001, 40)) is None
    assert first_sign(np.r_[0.3, noisy([1, 1], seed, 0.02)], np.r_[1.1, [0.001] * 40]) is None  # solved at once


@pytest.mark.parametrize("seed", range(5))
def test_a_lost_return_is_a_collapse_however_high_the_entropy(seed):
    iteration, sign = first_sign(noisy([0.5, 4, 8, 2, 2], seed), 2.3)
    assert 20 < iteration <= 36 and "fell from" in sign


def test_a_dip_or_a_flat_noisy_run_is_no_collapse():
    assert first_sign(noisy([0.5, 6, 8, 6, 8], 0), 2.3) is None
    assert first_sign(noisy([1, 1], 0, length=1500), 2.3) is None
    assert first_sign(noisy([10, 4, 4, 5, 6], 0, 0.2), 2.3) is None  # the first episodes to end are the won ones


def test_no_real_run_that_learned_is_stopped():
    for _, run in openai.read("first_million").groupby(["env_id", "run"]):
        assert first_sign(run["train_return"].to_numpy(), run["entropy"].to_numpy()) is None
    for _, run in openai.read("returns").query("split == 'train'").iterrows():
        assert first_sign(run["1":].to_numpy(float), 1.0) is None
    run = pd.read_csv(ROOT / "docs/figures/verify/starpilot_ppo.csv")
    assert first_sign(run["train_return"].to_numpy(), run["entropy"].to_numpy()) is None


def test_a_rigid_policy_that_has_won_nothing_is_a_collapse_unless_it_began_so():
    assert "entropy fell to 0.010" in first_sign(noisy([1, 1], 0), np.r_[2.7, [0.01] * 39])[1]
    assert first_sign(noisy([9, 9], 0), 0.01) is None  # as under --init-from


def test_eq_19_as_printed_stops_with_its_checkpoint_and_can_be_told_to_go_on(tmp_path):
    flags = "--env-id benchmark.maze.env:Maze-v0 --attack-divergence kl --update-order alternate --no-bf16"
    flags += " --num-envs 8 --update-epochs 3 --learning-rate 5e-3 --total-timesteps 3200"
    status, output = forked(dual, command_line(dual, tmp_path, flags))
    step = torch.load(tmp_path / "checkpoint.pt")["global_step"]
    assert status == 1 and "has collapsed: its" in output and int(read_rows(tmp_path)[-1]["global_step"]) == step < 3200
    assert has_collapsed(tmp_path) and "had collapsed at" in compare(find_runs(tmp_path)[0]).warnings[0]
    with pytest.raises(dual.RunError, match="has collapsed"):
        train(dual, tmp_path, flags)
    rows = train(dual, tmp_path, f"{flags} --no-stop-on-collapse --total-timesteps {step + 64}")
    assert int(rows[-1]["global_step"]) == step + 64 and not has_collapsed(tmp_path)


def test_a_stopped_run_counts_against_its_method_and_shortens_no_other(tmp_path):
    add_run(tmp_path, seed=1, level=[8.0], iterations=100)
    path = add_run(tmp_path, seed=2, iterations=30, total_timesteps=100 * 64 * 256) / "metrics.csv"
    pd.read_csv(path).assign(train_return=[0] * 10 + [8] * 10 + [2] * 10).to_csv(path, index=False)
    comparison = compare(find_runs(tmp_path)[0])
    scores = comparison.select(split="train")
    assert comparison.steps == 100 * 64 * 256 and "its last returns stand" in " ".join(comparison.warnings)
    assert scores["final"].tolist() == [8, 2] and scores["whole_run"].tolist() == pytest.approx([8, 2.4])
