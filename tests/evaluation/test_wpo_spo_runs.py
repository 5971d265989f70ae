"""evaluate.py on runs of wpo_spo.py."""

import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
import torch
from evaluated import evaluated, old_script
from helpers import edited, train, wpo_spo
from released.folders import stored_with_edits

from benchmark import report
from benchmark.studies.envs import GRID_WORLD

LEFT, RIGHT, PICK_UP = torch.eye(3, dtype=torch.float64)


def levels(episodes):
    """What TellsVector pays in the episodes of an evaluation with seed 0."""
    return np.array([wpo_spo.derive_seed(0, number) % 1000 for number in range(episodes)])


@pytest.mark.slow
def test_sampled_and_greedy_returns_are_those_of_the_policy(tmp_path, capsys):
    """From the middle of seven cells, the prize on the left is 5 and that on the right 10. A step costs 1."""
    train(wpo_spo, tmp_path, f"--env-id {GRID_WORLD} --gamma 0.5")
    state = torch.load(tmp_path / "checkpoint.pt")
    state["agent"]["probs"][:] = torch.stack([PICK_UP, LEFT, LEFT, 0.4 * LEFT + 0.6 * RIGHT, RIGHT, RIGHT, PICK_UP])
    torch.save(state, tmp_path / "checkpoint.pt")

    result = evaluated(tmp_path, 200)
    assert result["greedy_return"] == {"value": 7, "low": 7, "high": 7}
    assert result["greedy_length"]["value"] == 4
    assert result["greedy_discounted_return"]["value"] == pytest.approx(-1 - 0.5 - 0.25 + 10 * 0.125)

    sampled = result["sampled_return"]
    error = 5 * (0.6 * 0.4 / 200) ** 0.5
    assert sampled["value"] == pytest.approx(0.6 * 7 + 0.4 * 2, abs=3 * error)
    assert sampled["high"] - sampled["low"] == pytest.approx(4 * error, rel=0.15)
    assert "No GIF" in capsys.readouterr().out


@pytest.mark.slow
def test_an_evaluation_repeats_and_is_filmed(tmp_path):
    train(wpo_spo, tmp_path, "--env-id Pendulum-v1 --max-episode-steps 3 --keep-every 16")
    first, again, other = [evaluated(tmp_path, seed=seed, step=16)["sampled_return"] for seed in (0, 0, 1)]
    assert first == again != other
    for name in ("sampled", "greedy"):
        assert len(imageio.imread(tmp_path / f"evaluation-step16-{name}.gif")) > 1


@pytest.fixture(scope="module")
def with_test_env(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with_test_env")
    train(wpo_spo, folder, "--env-id TellsVector-v0 --env-options bonus=1 --test-env-options bonus=2")
    return folder


@pytest.mark.parametrize(("options", "bonus"), [({}, 2), ({"bonus": 3}, 3)])
def test_the_training_env_and_the_test_env_are_both_played(with_test_env, options, bonus):
    result = evaluated(with_test_env, test_env_options=options)
    assert result["greedy_return"]["value"] == levels(2).mean() + 1
    assert result["test_greedy_return"]["value"] == levels(2).mean() + bonus


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_levels": 3}, "not for WPO and SPO"),
        ({"video": True}, "always gets GIFs"),
        ({"test_env_options": {"bogus": 1}}, "It takes: bonus"),
        ({"test_env_options": {"bonus": "nan"}}, "the test env TellsVector-v0 gave a reward of nan"),
    ],
)
def test_what_cannot_be_played_is_named(with_test_env, options, message):
    with pytest.raises(SystemExit, match=message):
        evaluated(with_test_env, **options)


def test_observations_are_normalised_with_the_trained_statistics(tmp_path):
    train(wpo_spo, tmp_path, "--env-id TellsNormalised-v0")
    [statistics] = torch.load(tmp_path / "checkpoint.pt")["statistics"]
    mean = statistics["mean"][0][0]
    deviation = statistics["var"][0][0] ** 0.5
    expected = (levels(5).mean() - mean) / deviation
    assert evaluated(tmp_path, 5)["sampled_return"]["value"] == pytest.approx(expected, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("trust", [False, True])
def test_an_older_run_that_saved_no_statistics_gives_no_number(tmp_path, trust):
    edits = [("optim.Adam(", "optim.AdamW(")] if trust else []
    train(old_script(3, "table", *edits), tmp_path, "--env-id TellsNormalised-v0")
    with pytest.raises(SystemExit, match="did not save what NormalizeObservation learned"):
        evaluated(tmp_path, trust=trust)


@pytest.mark.slow
def test_a_copys_wrapper_is_played_or_refused(tmp_path):
    making = "make_env(args.env_id, limit | args.env_options | options)"
    copy = edited(wpo_spo, tmp_path, (making, f"gym.wrappers.TransformReward({making}, lambda reward: -reward)"))
    train(copy, tmp_path / "run", "--env-id TellsVector-v0")
    with pytest.raises(SystemExit, match="other code.*--trust"):
        evaluated(tmp_path / "run")
    assert evaluated(tmp_path / "run", trust=True)["greedy_return"]["value"] == -levels(2).mean()


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_so_is_that_of_an_old_copy(tmp_path, version):
    wrapping = "plain = make_env\nmake_env = lambda *a: gym.wrappers.TransformReward(plain(*a), lambda _: 0.0)\n"
    folder = stored_with_edits(version, "table", tmp_path / "run", ("\nif __name__", f"\n{wrapping}\nif __name__"))
    with pytest.raises(SystemExit, match="other code.*--trust"):
        evaluated(folder)
    assert evaluated(folder, trust=True)["sampled_return"]["value"] == 0


@pytest.mark.slow
def test_any_folder_gets_curves_and_a_table(tmp_path):
    runs = {"a": "--seed 1", "b/deep": "--seed 2", "c": "--algo kl", "d": "--algo spo", "e": "--algo spo --delta 0.3"}
    rows = {name: train(wpo_spo, tmp_path / name, f"--env-id {GRID_WORLD} {flags}") for name, flags in runs.items()}
    train(wpo_spo, tmp_path / "f", "--env-id CartPole-v1 --exp-name =a|b")
    report.main(report.Args(tmp_path, rename={"kl": "Tilt"}))

    table = pd.read_csv(tmp_path / "wpo_spo.csv").set_index("method")
    finals = [float(rows[name][-1]["train_return"]) for name in ("a", "b/deep")]
    assert table["seeds"].to_dict() == {"Tilt": 1, "SPO [delta=0.02]": 1, "SPO [delta=0.3]": 1, "WPO": 2, "'=a|b": 1}
    assert table["final_mean"]["WPO"] == pytest.approx(sum(finals) / 2)
    assert "differ in delta" in (tmp_path / "report.md").read_text(encoding="utf-8")
    assert imageio.imread(tmp_path / "wpo_spo.png").size
