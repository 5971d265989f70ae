"""--resume, --init-from, --keep-every and load_policy."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import at_iteration, command_line, daac, dual, forked, make_minibatch, ppo, read_rows, train, wpo_spo
from scipy import stats

pytestmark = pytest.mark.usefixtures("light_encoder")


def weights(folder, name="checkpoint.pt"):
    state = torch.load(folder / name, weights_only=True)
    return [agent["network"] for agent in state["agents"]] if "agents" in state else [state["agent"]]


@pytest.mark.slow
def test_resume_needs_only_what_changes(any_script, tmp_path):
    flags = "--gamma 0.9 --seed 7"
    train(any_script, tmp_path / "a", flags)
    folder = (tmp_path / "a").rename(tmp_path / "moved run")
    any_script.train(any_script.parse_args(["--total-timesteps", "48", f"--resume={folder}"]))
    assert read_rows(folder) == train(any_script, tmp_path / "b", f"{flags} --total-timesteps 48")
    assert not (tmp_path / "a").exists()
    for argv, message in (
        (["--gamma", "0.5"], "gamma was 0.9"),
        (["--run-dir", str(tmp_path / "c")], "no other --run-dir"),
    ):
        with pytest.raises(any_script.RunError, match=message):
            any_script.train(any_script.parse_args(["--resume", str(folder), *argv]))
    with pytest.raises(Exception, match=f"holds a run of {any_script.ALGORITHM}"):
        (daac if any_script is ppo else ppo).parse_args(["--resume", str(folder)])


@pytest.mark.slow
@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_a_folder_that_has_trained_nothing_takes_new_settings(script, tmp_path):
    with pytest.raises(script.RunError, match="diverged"):
        train(script, tmp_path / "a", "--learning-rate 1e29")
    assert train(script, tmp_path / "a") == train(script, tmp_path / "b")
    assert json.loads((tmp_path / "a/config.json").read_text())["settings"]["learning_rate"] < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "target"), [(ppo, ppo), (ppo, dual), (dual, dual), (daac, daac), (wpo_spo, wpo_spo)]
)
def test_init_from_starts_a_new_run_from_those_weights(source, target, tmp_path):
    train(source, tmp_path / "source")
    game = "" if target is wpo_spo else "--env-id maze"
    flags = f"--init-from {tmp_path / 'source'} --seed 2 --learning-rate 1e-12 {game}"
    assert train(target, tmp_path / "new", flags)[0]["global_step"] == "16"
    for new, old in zip(weights(tmp_path / "new"), weights(tmp_path / "source") * 2):
        names = [name for name in new if name.startswith(("actor", "encoder", "critic", "value_encoder"))]
        torch.testing.assert_close([new[name] for name in names], [old[name] for name in names], atol=1e-8, rtol=0)
    shutil.rmtree(tmp_path / "source")
    assert train(target, tmp_path / "new", f"{flags} --total-timesteps 48")[-1]["global_step"] == "48"


@pytest.mark.parametrize(
    ("source", "target", "flags", "message"),
    [
        (ppo, ppo, "--encoder-width 2", r"encoder.layers.0.weight is \(16, 3, 3, 3\) there and \(32, 3, 3, 3\) here"),
        (ppo, daac, "", "advantage.weight is missing there"),
        (wpo_spo, ppo, "", "it is a run of wpo_spo"),
        (wpo_spo, wpo_spo, "--env-id Acrobot-v1", "does not fit this script"),
    ],
)
def test_a_network_that_does_not_fit_is_named_before_a_folder_is_made(source, target, flags, message, tmp_path):
    train(source, tmp_path / "source", "--total-timesteps 16")
    with pytest.raises(target.RunError, match=message):
        train(target, tmp_path / "new", f"--init-from {tmp_path / 'source'} {flags}")
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_kept_networks_are_those_of_their_step(any_script, tmp_path):
    train(any_script, tmp_path / "long", "--keep-every 24 --total-timesteps 64")
    train(any_script, tmp_path / "short")
    assert {path.name for path in (tmp_path / "long/networks").iterdir()} == {"32.pt", "48.pt"}
    torch.testing.assert_close(
        weights(tmp_path / "long", "networks/32.pt"), weights(tmp_path / "short"), rtol=0, atol=0
    )
    network = any_script.load_policy(tmp_path / "long", step=32).network
    torch.testing.assert_close(dict(network.state_dict()), weights(tmp_path / "short")[0], rtol=0, atol=0)
    with pytest.raises(any_script.RunError, match="only at: 32, 48, 64"):
        any_script.load_policy(tmp_path / "long", step=16)


@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_a_crashed_runs_kept_networks_never_pass_to_a_run_with_other_settings(script, tmp_path):
    crash = at_iteration(script, 2, lambda: 1 / 0)
    assert forked(script, command_line(script, tmp_path, "--keep-every 16"), crash)[0] == 1
    with pytest.raises(script.RunError, match="seed was 1, not 2"):
        train(script, tmp_path, "--seed 2")


@pytest.mark.slow
def test_a_procgen_policy_samples_from_its_agents_network(tmp_path):
    train(dual, tmp_path, "--total-timesteps 16")
    policy = dual.load_policy(str(tmp_path), agent=2)
    frames = make_minibatch(2, 3)["frames"]
    torch.testing.assert_close(dict(policy.network.state_dict()), weights(tmp_path)[1])
    likeliest = policy.network(frames.flatten(0, 1))[0].argmax(-1).view(2, 3)
    assert (policy(frames.numpy(), greedy=True) == likeliest.numpy()).all() and policy(frames[0, 0]).shape == ()
    policy.network.actor.bias.copy_(torch.linspace(-1, 1, 15))
    torch.manual_seed(0)
    probabilities = policy.network(frames[0, :1])[0][0].double().softmax(0)
    counts = np.bincount(policy(frames[0, :1].expand(300, -1, -1, -1)), minlength=15)
    assert stats.chisquare(counts, 300 * probabilities).pvalue > 1e-3
    with pytest.raises(dual.RunError, match="no agent 3"):
        dual.load_policy(tmp_path, agent=3)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_a_wpo_policy_acts_in_its_env(env_id, tmp_path):
    train(wpo_spo, tmp_path, f"--env-id {env_id}")
    policy = wpo_spo.load_policy(tmp_path)
    env = gym.make(env_id)
    observation, _ = env.reset(seed=0)
    sampled = [policy(observation) for _ in range(30)]
    greedy = [policy(observation, greedy=True) for _ in range(30)]
    assert all(map(env.action_space.contains, sampled + greedy))
    assert len(np.unique(greedy)) == 1 < len(np.unique(sampled))


@pytest.mark.slow
def test_a_greedy_table_walks_the_cliff(tmp_path):
    wpo_spo.train(wpo_spo.Args(env_id="CliffWalking-v1", total_timesteps=30_000, run_dir=str(tmp_path)))
    policy = wpo_spo.load_policy(tmp_path)
    env = gym.make("CliffWalking-v1")
    observation, _ = env.reset(seed=0)
    for _ in range(13):
        observation, _, terminated, _, _ = env.step(policy(observation, greedy=True))
    assert terminated
