"""evaluate.py and report.py on runs of wpo_spo.py."""

import json

import imageio.v3 as imageio
import pandas as pd
import pytest
import torch
from helpers import train, wpo_spo

from benchmark import evaluate, report
from benchmark.studies.envs import GRID_WORLD


def test_sampled_and_greedy_returns_are_those_of_the_policy(tmp_path, capsys):
    train(wpo_spo, tmp_path, f"--env-id {GRID_WORLD} --gamma 0.5")
    state = torch.load(tmp_path / "checkpoint.pt")
    probs = state["agent"]["probs"]
    probs[:] = torch.tensor([0.0, 1, 0])  # right, to the prize of 10, and there a pickup
    probs[6], probs[:3], probs[0] = probs[6].roll(1), probs[1].roll(-1), probs[0].roll(1)  # or left, to the prize of 5
    probs[3] = torch.tensor([0.4, 0.6, 0])
    torch.save(state, tmp_path / "checkpoint.pt")
    evaluate.main(evaluate.Args(tmp_path, episodes=200))
    result = json.loads((tmp_path / "evaluation.json").read_text())
    assert result["greedy_return"] == {"value": 7, "low": 7, "high": 7}
    assert result["greedy_length"]["value"] == 4
    assert result["greedy_discounted_return"]["value"] == pytest.approx(-1 - 0.5 - 0.25 + 10 * 0.125)
    value, low, high = result["sampled_return"].values()
    error = 5 * (0.6 * 0.4 / 200) ** 0.5
    assert value == pytest.approx(0.6 * 7 + 0.4 * 2, abs=3 * error) and high - low == pytest.approx(4 * error, rel=0.15)
    assert "No GIF" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="not for WPO and SPO"):
        evaluate.main(evaluate.Args(tmp_path, num_levels=3))


def test_an_evaluation_repeats_and_is_filmed(tmp_path):
    train(wpo_spo, tmp_path, "--env-id Pendulum-v1 --max-episode-steps 6 --keep-every 16")
    outputs = []
    for seed in (0, 0, 1):
        evaluate.main(evaluate.Args(tmp_path, episodes=2, seed=seed, step=16))
        outputs.append(json.loads((tmp_path / "evaluation-step16.json").read_text())["sampled_return"])
    assert outputs[0] == outputs[1] != outputs[2]
    assert all(len(imageio.imread(tmp_path / f"evaluation-step16-{name}.gif")) > 1 for name in ("sampled", "greedy"))


def test_any_folder_gets_curves_and_a_table(tmp_path):
    runs = {"a": "--seed 1", "b/deep": "--seed 2", "c": "--algo kl", "d": "--algo spo", "e": "--algo spo --delta 0.3"}
    rows = {name: train(wpo_spo, tmp_path / name, f"--env-id {GRID_WORLD} {flags}") for name, flags in runs.items()}
    train(wpo_spo, tmp_path / "f", "--env-id CartPole-v1 --exp-name =a|b")
    report.main(report.Args(tmp_path, rename={"kl": "Tilt"}))
    table = pd.read_csv(tmp_path / "wpo_spo.csv").set_index("method")
    assert table["seeds"].to_dict() == {"Tilt": 1, "SPO [delta=0.02]": 1, "SPO [delta=0.3]": 1, "WPO": 2, "'=a|b": 1}
    finals = [float(rows[name][-1]["train_return"]) for name in ("a", "b/deep")]
    assert table["final_mean"]["WPO"] == pytest.approx(sum(finals) / 2)
    assert "differ in delta" in (tmp_path / "report.md").read_text(encoding="utf-8")
    assert imageio.imread(tmp_path / "wpo_spo.png").size
