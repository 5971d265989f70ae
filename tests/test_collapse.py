"""The warning that a policy has collapsed: when it comes, and when it must not."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, ppo, train

from benchmark.analysis import openai


def first_sign(returns, entropies):
    pairs = enumerate(np.broadcast_to(entropies, len(returns)), 1)
    return next(((n, sign) for n, entropy in pairs if (sign := ppo.sign_of_collapse(list(returns[:n]), entropy))), None)


def noisy(corners, seed, deviation=0.6, length=40):
    places = np.linspace(0, len(corners) - 1, length)
    return np.interp(places, range(len(corners)), corners) + np.random.default_rng(seed).normal(0, deviation, length)


@pytest.mark.parametrize("seed", range(5))
def test_a_solved_task_is_no_collapse_however_low_its_entropy(seed):
    assert first_sign(noisy([2, 8, 10, 10, 10], seed, 0.2), np.geomspace(1.38, 0.001, 40)) is None


@pytest.mark.parametrize("seed", range(5))
def test_a_lost_return_is_a_collapse_however_high_the_entropy(seed):
    iteration, sign = first_sign(noisy([0.5, 4, 8, 2, 2], seed), 2.3)
    assert 20 < iteration <= 36 and "fell from" in sign


def test_a_dip_or_a_flat_noisy_run_is_no_collapse():
    assert first_sign(noisy([0.5, 6, 8, 6, 8], 0), 2.3) is None
    assert first_sign(noisy([1, 1], 0, length=1500), 2.3) is None
    assert first_sign(noisy([10, 4, 4, 5, 6], 0, 0.2), 2.3) is None  # the first episodes to end are the won ones


def test_no_real_run_that_learned_gets_the_warning():
    for _, run in openai.read("first_million").groupby(["env_id", "run"]):
        assert first_sign(run["train_return"].to_numpy(), run["entropy"].to_numpy()) is None
    for _, run in openai.read("returns").query("split == 'train'").iterrows():
        assert first_sign(run["1":].to_numpy(float), 1.0) is None
    run = pd.read_csv(ROOT / "docs/figures/verify/starpilot_ppo.csv")
    assert first_sign(run["train_return"].to_numpy(), run["entropy"].to_numpy()) is None


def test_a_rigid_policy_is_reported_once(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.nn.init, "zeros_", lambda bias: bias.detach()[0].fill_(20))  # one action, always
    rows = train(ppo, tmp_path, "--encoder-init pytorch")
    assert [float(row["entropy"]) < 0.1 for row in rows] == [True, True]
    assert capsys.readouterr().out.count("has collapsed") == 1


def test_a_resumed_run_remembers_its_returns(tmp_path, monkeypatch):
    seen, flags = [], "--env-id benchmark.maze.env:Maze-v0"
    monkeypatch.setattr(ppo, "sign_of_collapse", lambda returns, _: seen.append(list(returns)))
    train(ppo, tmp_path, flags)
    rows = train(ppo, tmp_path, f"{flags} --total-timesteps 48")
    assert seen[-1] == [float(row["train_return"]) for row in rows]
