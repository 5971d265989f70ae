"""What a run prints and stores."""

import json
import re
import sys
from unittest import mock

import imageio.v3 as imageio
import numpy as np
import pytest
import torch
from helpers import command_line, dual, forked, make_agent, ppo, read_rows, train, wpo_spo
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

pytestmark = pytest.mark.usefixtures("light_encoder")
CLEANRL_TAGS = {f"charts/{name}" for name in ("episodic_return", "episodic_length", "learning_rate", "SPS")} | {
    f"losses/{name}"
    for name in "value_loss policy_loss entropy old_approx_kl approx_kl clipfrac explained_variance".split()
}


@pytest.mark.slow
def test_the_folder_holds_what_the_docs_promise(script, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = "--env_id FruitBot --num-steps 100 --total-timesteps 2e2 --capture-video --seed 123456789012345678901"
    script.train(script.parse_args(command_line(script, "", flags)[:-2]))
    [folder] = (tmp_path / "runs").iterdir()
    assert re.fullmatch(rf"fruitbot__{script.__name__}__123456789012345678901__\d+", folder.name)
    output = capsys.readouterr()
    assert "Device: cpu" in output.out and f"Run folder: runs/{folder.name}" in output.out and "steps/s" in output.err
    assert ("with the attack" in output.out) == ("kl_other" in output.err) == (script is dual)
    assert "entropy 2.7" in output.err

    config = json.loads((folder / "config.json").read_text())
    assert config["format_version"] == 4 and config["device"] == "cpu" and config["settings"]["num_steps"] == 100
    assert config["versions"]["torch"] == torch.__version__ and "git_commit" in config
    rows = read_rows(folder)
    assert list(rows[0])[:6] == "global_step agent train_return train_episodes test_return test_episodes".split()
    mean = np.average(
        [float(row["train_return"]) for row in rows], weights=[int(row["train_episodes"]) for row in rows]
    )
    assert re.search(f"Finished 200 steps. In the last tenth: train {mean:.3g}, .*runs/{folder.name}\n$", output.out)
    assert [row["agent"] for row in rows] == (["1", "2"] if script is dual else ["1"])
    assert {"entropy", "grad_norm"} <= set(rows[0])
    assert ({"kl_own", "kl_other"} <= set(rows[0])) == (script is dual)
    assert torch.load(folder / "checkpoint.pt", weights_only=True)["global_step"] == 200

    events = EventAccumulator(str(folder)).Reload()
    of_a_ratio = {"losses/old_approx_kl", "losses/clipfrac"} if script.ALGORITHM == "wpo_spo_procgen" else set()
    assert CLEANRL_TAGS - set(events.Tags()["scalars"]) == of_a_ratio
    assert events.Scalars("charts/episodic_return")[0].value == pytest.approx(float(rows[0]["train_return"]))
    gif = imageio.imread(folder / "agent1-step200.gif")
    assert gif.shape[1:3] == (256, 256) and len(gif) > 50 and (gif[0] != gif[-1]).any()


def test_returns_are_empty_when_no_episode_ended(tmp_path):
    row = train(ppo, tmp_path, "--num-test-envs 0")[0]
    assert (row["train_return"], row["train_episodes"], row["test_return"], row["test_episodes"]) == ("", "0", "", "0")


@pytest.mark.slow
def test_one_seed_gives_one_run(script, tmp_path):
    first = train(script, tmp_path / "first", "--seed 0")
    assert train(script, tmp_path / "again", "--seed 0") == first
    assert train(script, tmp_path / "other", "--seed 1") != first


def test_agents_and_seeds_differ_in_weights_and_levels():
    agents = [make_agent(dual, f"--seed {seed}", number) for seed in (1, 2) for number in (1, 2)]
    assert len({agent.network.actor.weight[0, 0].item() for agent in agents}) == 4
    assert len({agent.envs.games.observe().frames.tobytes() for agent in agents}) == 4


@pytest.mark.slow
def test_a_resumed_run_continues_its_wandb_run_with_its_videos(tmp_path):
    for steps in (16, 32):
        status, output = forked(
            dual, command_line(dual, tmp_path, f"--track --capture-video --total-timesteps {steps}")
        )
        assert status == 0, output
    run_id = json.loads((tmp_path / "config.json").read_text())["run_id"]
    logs = [path.read_bytes() for path in tmp_path.glob(f"wandb/offline-run-*/run-{run_id}.wandb")]
    assert len(logs) == 2 and all(b"agent2/losses/kl_own" in log and b"videos/agent2" in log for log in logs)
    sent = {path.read_bytes() for path in tmp_path.glob("wandb/offline-run-*/files/media/**/*.gif")}
    assert sent == {path.read_bytes() for path in tmp_path.glob("*.gif")} and len(sent) == 4


@pytest.mark.slow
@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_wandb_is_told_whether_a_run_failed(script, tmp_path, monkeypatch):
    wandb = mock.Mock()
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    train(script, tmp_path / "a", "--track")
    with pytest.raises(script.RunError, match="diverged"):
        train(script, tmp_path / "b", "--track --learning-rate 1e29")
    assert wandb.finish.call_args_list == [mock.call(exit_code=0), mock.call(exit_code=1)]
