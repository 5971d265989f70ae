"""Runs of wpo_spo_procgen.py: its costs, its log and its place in the report. Other files' tests take it too."""

import json

import numpy as np
import pytest
import torch
from helpers import make_agent, pixel_wpo, read_rows, train

from benchmark.analysis.runs import read_run
from benchmark.sweeps.presets import MAZE

ZERO_ONE = 1 - np.eye(4)
ON_MAZE = f"--env-id {MAZE}"


def cost_of(flags):
    agent = make_agent(pixel_wpo, flags)
    return pixel_wpo.make_cost(agent.envs.games, agent.args)


@pytest.mark.parametrize("algo", ["wpo", "SPO", "kl"])
def test_a_run_logs_its_trust_region_and_is_named_by_it(algo, tmp_path):
    for row in train(pixel_wpo, tmp_path, f"--algo {algo} --delta 0.03 --min-beta 0"):
        assert float(row["target_distance"]) == pytest.approx(0.03)
        assert min(float(row[name]) for name in ("beta", "realised_distance", "common_distance")) > 0
    assert read_run(tmp_path, "").method == algo.upper()


def test_the_cost_follows_the_env_and_the_flag():
    np.testing.assert_array_equal(cost_of(ON_MAZE), ZERO_ONE)
    np.testing.assert_array_equal(cost_of("--cost Zero_One"), 1 - np.eye(15))
    assert cost_of("--env-id benchmark.maze.env:StickMaze-v0").equal(cost_of("--cost JOYSTICK"))


def test_naming_the_default_cost_is_the_same_run(tmp_path):
    train(pixel_wpo, tmp_path, "--cost Joystick --total-timesteps 16")
    assert len(train(pixel_wpo, tmp_path)) == 2
    with pytest.raises(pixel_wpo.RunError, match="cost was None, not zero-one"):
        train(pixel_wpo, tmp_path, "--cost zero-one")


def test_a_files_rows_are_the_old_actions(tmp_path):
    costs = ZERO_ONE * np.arange(16).reshape(4, 4)
    lines = [";".join([name, *map(str, row)]) for name, row in zip("abcd", costs)]
    (path := tmp_path / "Costs.CSV").write_text("\n".join(["My costs", "", ";a;b;c;d", *lines, ";;;;"]))
    np.testing.assert_array_equal(cost_of(f"{ON_MAZE} --cost {path}"), costs)


def test_a_run_keeps_its_files_costs_and_refuses_others(tmp_path):
    np.savetxt(path := tmp_path / "costs.txt", 3 * ZERO_ONE)
    flags, run = f"{ON_MAZE} --cost {path}", tmp_path / "run"
    whole = train(pixel_wpo, tmp_path / "whole", flags)
    train(pixel_wpo, run, f"{flags} --total-timesteps 16")
    assert json.loads((run / "config.json").read_text())["settings"]["file_costs"][str(path)][0] == [0, 3, 3, 3]
    np.savetxt(path, ZERO_ONE)
    with pytest.raises(pixel_wpo.RunError, match="other settings: file_costs"):
        train(pixel_wpo, run, flags)
    path.unlink()
    pixel_wpo.train(pixel_wpo.parse_args(["--resume", str(run), "--total-timesteps", "32"]))
    assert read_rows(run) == whole


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{ON_MAZE} --cost joystick", "needs get_combos"),
        ("--cost joystik", "the cost file joystik cannot be read"),
        ("--cost four.txt", "line 1 is row 1, of 4 entries; the env has 15 actions"),
        ("--algo kl --cost zero-one", "Drop --cost"),
        ("--num-steps 1e6 --total-timesteps 2e6", "is over 2\\^27"),
        ("--delta 0", "--delta 0"),
    ],
)
def test_mistakes_leave_no_folder(flags, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("four.txt", ZERO_ONE)
    with pytest.raises(pixel_wpo.RunError, match=message):
        train(pixel_wpo, tmp_path / "run", flags)
    assert not (tmp_path / "run").exists()


def test_without_the_clip_the_network_is_fitted_to_the_target(tmp_path, monkeypatch):
    def solve(logprobs, *_):
        return torch.tensor([0.1, 0.6, 0.2, 0.1]).expand_as(logprobs), torch.zeros(()), torch.zeros(())

    monkeypatch.setattr(pixel_wpo, "solve", solve)
    train(pixel_wpo, tmp_path, f"{ON_MAZE} --update-epochs 20 --vf-coef 0 --adv-coef 0 --clip-coef 99")
    frames = torch.from_numpy(make_agent(pixel_wpo, ON_MAZE).envs.games.observe()[1]["rgb"])
    probs = pixel_wpo.load_policy(tmp_path).network(frames)[0].softmax(-1).mean(0)
    assert probs.tolist() == pytest.approx([0.1, 0.6, 0.2, 0.1], abs=0.05)
