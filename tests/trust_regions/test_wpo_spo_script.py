"""wpo_spo.py as its users meet it: their own envs, their mistakes and edits, and interrupted runs."""

import json
import signal

import gymnasium as gym
import numpy as np
import pretend_gpu
import pytest
import torch
from gymnasium import spaces
from helpers import after, at_iteration, command_line, edited, forked, launch, resume, train

import wpo_spo
from wpo_spo import RunError

pytestmark = pytest.mark.slow
LOG = "            run.log(episodes | update)\n"


class Match(gym.Env):
    """One-step episodes that pay for the action that goes with one of two observations."""

    def __init__(self, observations, actions, cues, answers, prize):
        self.observation_space, self.action_space = observations, actions
        self.cues, self.answers, self.prize = cues, answers, prize

    def reset(self, *, seed=None, options=None):
        self.case = seed % 2
        return self.cues[self.case], {}

    def step(self, action):
        hit = np.abs(action - self.answers[self.case]).max() < 1
        return self.cues[self.case], self.prize if hit else 0.0, True, False, {}


def register(name, *args):
    gym.register(f"{name}-v0", lambda: Match(*args), disable_env_checker=True)


register("OwnTable", spaces.Discrete(2, start=7), spaces.Discrete(3, start=-1), [7, 8], [-1, 1], 1)
register("OwnVector", spaces.Box(0, 1e4, (1,)), spaces.Discrete(3), [[5000], [5001]], [0, 2], 1e-3)
register("OwnBox", spaces.Discrete(2), spaces.Box(10, 14, (1, 1)), [0, 1], [10, 14], 1e3)
register("Buttons", spaces.Discrete(2), spaces.MultiBinary(3), [0, 1], [0, 0], 1)
gym.register(
    "Normalised-v0", lambda: gym.wrappers.NormalizeReward(gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")))
)


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize(("algo", "advantage"), [("wpo", "q"), ("spo", "gae"), ("kl", "mc")])
@pytest.mark.parametrize(("env", "best"), [("OwnTable-v0", 1), ("OwnVector-v0", 1e-3), ("OwnBox-v0", 1e3)])
def test_it_learns_a_users_env_whatever_its_spaces_and_units(tmp_path, env, best, algo, advantage, capsys):
    flags = f"--env-id {env} --algo {algo} --advantage {advantage} --delta 0.2 --learning-rate 0.005 --hidden-size 32"
    flags += " --num-steps 32 --minibatch-size 32 --replay-states 32 --total-timesteps 1280"
    rows = train(wpo_spo, tmp_path, f"{flags} --critic-epochs {1 if advantage == 'q' else 4}")
    assert np.mean([float(row["train_return"]) for row in rows[-3:]]) > 0.8 * best
    assert ("unlike the paper's Algorithm 1" in capsys.readouterr().out) == (advantage == "q")
    policy = wpo_spo.load_policy(tmp_path)
    game = policy.make_env()
    for seed in (0, 1):
        assert game.step(policy(game.reset(seed=seed)[0], greedy=True))[1] == best


@pytest.mark.parametrize(
    ("flags", "ranks", "message"),
    [
        ("--env-id starpilot", "1", "wpo_spo_procgen.py"),
        ("--env-id Buttons-v0", "1", "must be Discrete"),
        ("--num-particles 3", "1", "--num-particles 3"),
        ("", "2", "each rank would train the same run"),
    ],
)
def test_bad_input_leaves_no_folder(tmp_path, flags, ranks, message, monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", ranks)
    with pytest.raises(RunError, match=message):
        train(wpo_spo, tmp_path / "run", flags)
    assert not (tmp_path / "run").exists()


def test_a_run_that_diverges_says_so_in_its_config(tmp_path):
    with pytest.raises(RunError, match="diverged"):
        train(wpo_spo, tmp_path, "--learning-rate 1e25")
    assert config_of(tmp_path)["diverged"] == 16


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("env", ["Taxi-v4 --beta-schedule optimal-then-decay", "Pendulum-v1", "Normalised-v0"])
def test_a_killed_run_resumes_exactly(tmp_path, stop, env):
    flags = f"--env-id {env} --max-episode-steps 10 --checkpoint-interval 0 --total-timesteps 80"
    whole = train(wpo_spo, tmp_path / "whole", flags)
    kill = at_iteration(wpo_spo, 3, lambda: signal.raise_signal(stop))
    status, output = forked(wpo_spo, command_line(wpo_spo, tmp_path / "killed", flags), kill)
    assert status == (-stop if stop == signal.SIGKILL else 128 + stop), output
    assert resume(wpo_spo, tmp_path / "killed") == whole


def test_another_version_of_the_script_needs_edited(tmp_path):
    folder = tmp_path / "run"
    train(wpo_spo, folder)
    mine = edited(wpo_spo, tmp_path, after(LOG, "run.writer.add_histogram('rewards', batch.rewards, run.step)"))
    with pytest.raises(mine.RunError, match="--edited"):
        train(mine, folder)
    with pytest.raises(mine.RunError, match="--edited"):
        mine.load_policy(folder)
    with pytest.raises(RunError, match="gamma was 0.99"):
        resume(wpo_spo, folder, "--gamma 0.5")
    assert len(resume(mine, folder, "--edited --total-timesteps 48")) == 3
    assert config_of(folder)["script_versions"] == [wpo_spo.VERSION, mine.VERSION]
    assert (folder / "script.1.py").read_text(encoding="utf-8") == wpo_spo.SOURCE


def test_a_metric_that_is_no_scalar_is_refused_by_name(tmp_path):
    mine = edited(wpo_spo, tmp_path, (LOG, LOG.replace("update", "{'rewards': batch.rewards}")))
    with pytest.raises(mine.RunError, match="rewards is not a scalar"):
        train(mine, tmp_path / "run")


def test_a_lone_copy_trains_an_own_env_and_refuses_an_edit_of_what_that_imports(tmp_path, monkeypatch):
    (tmp_path / "alone.py").write_text(wpo_spo.SOURCE, encoding="utf-8")
    (tmp_path / "lake_size.py").write_text("MAP = '4x4'")
    lake = "gymnasium.make('FrozenLake-v1', map_name=lake_size.MAP)"
    (tmp_path / "my_lake.py").write_text(f"import gymnasium, lake_size\ngymnasium.register('My-v0', lambda: {lake})")
    process = launch(wpo_spo, "run", "--env-id my_lake:my-V0", "alone.py", cwd=tmp_path)
    output, _ = process.communicate()
    assert process.returncode == 0, output
    assert list(config_of(tmp_path / "run")["env_versions"][0]) == ["lake_size", "my_lake"]

    (tmp_path / "lake_size.py").write_text("MAP = '4x4'  # for now")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RunError, match="env's code has changed"):
        resume(wpo_spo, tmp_path / "run")
    assert len(resume(wpo_spo, tmp_path / "run", "--edited --total-timesteps 48")) == 3


def test_a_policys_env_has_the_statistics_of_its_step_and_keeps_them(tmp_path):
    train(wpo_spo, tmp_path, "--env-id Normalised-v0 --max-episode-steps 3 --keep-every 16")
    policy = wpo_spo.load_policy(tmp_path, step=16)
    with pytest.raises(RunError, match="make_env"):
        policy(np.zeros(4))
    env = policy.make_env()
    env.step(policy(env.reset()[0]))
    assert env.get_wrapper_attr("obs_rms").count == pytest.approx(8 + 3, abs=0.01)  # steps, and resets
    assert env.get_wrapper_attr("return_rms").count == pytest.approx(8, abs=0.01)

    without_statistics = wpo_spo.Policy(torch.load(tmp_path / "checkpoint.pt") | {"statistics": {}})
    with pytest.raises(RunError, match="did not save"):
        without_statistics.make_env()


def test_init_from_takes_the_table_keeps_its_own_costs_and_names_its_parent(tmp_path):
    np.savetxt(tmp_path / "costs", 1e9 * (1 - np.eye(4)))  # so the new run moves nothing
    train(wpo_spo, tmp_path / "old", "--env-id CliffWalking-v1")
    flags = f"--env-id CliffWalking-v1 --cost-matrix {tmp_path / 'costs'} --init-from {tmp_path / 'old'}"
    train(wpo_spo, tmp_path / "new", flags)
    tables = [wpo_spo.load_policy(tmp_path / name).network.probs for name in ("old", "new")]
    torch.testing.assert_close(*tables)
    assert config_of(tmp_path / "new")["parent"] == config_of(tmp_path / "old") | {"global_step": 32}


@pytest.mark.parametrize("flags", ["--advantage gae --algo kl", "--env-id Pendulum-v1 --algo spo"])
def test_no_device_is_mixed_up_as_a_run_moves_to_a_pretend_gpu(tmp_path, flags, monkeypatch):
    train(wpo_spo, tmp_path, flags)
    pretend_gpu.install(wpo_spo, monkeypatch)
    with pretend_gpu.PretendGpu() as gpu:
        resume(wpo_spo, tmp_path, "--cuda --no-torch-deterministic --total-timesteps 48")
    assert config_of(tmp_path)["device"] == "pretend"
    assert gpu.mix_ups == []


@pytest.mark.cuda
@pytest.mark.parametrize("flags", ["--advantage gae", "--env-id Pendulum-v1"])
def test_a_gpu_run_resumes_on_the_cpu(tmp_path, flags):
    assert launch(wpo_spo, tmp_path, f"{flags} --cuda").wait() == 0
    assert config_of(tmp_path)["device"] != "cpu"
    assert len(resume(wpo_spo, tmp_path, "--no-cuda --total-timesteps 48")) == 3
