"""wpo_spo.py as its users meet it: their own envs, costs, mistakes, and interrupted runs."""

import json
import signal
import sys

import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import at_iteration, forked, read_rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import wpo_spo
from wpo_spo import RunError

SMALL = "--no-cuda --num-envs 2 --num-steps 32 --critic-epochs 1 --replay-states 32 --minibatch-size 32"


class Match(gym.Env):
    """One-step episodes that pay for the action that goes with one of two observations."""

    def __init__(self, observations, actions, cues, answers, scale=1.0):
        self.observation_space = observations
        self.action_space = actions
        self.cues = cues
        self.answers = answers
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.case = self.np_random.integers(2)
        return self.cues[self.case], {}

    def step(self, action):
        assert self.action_space.contains(action)
        hit = np.abs(action - self.answers[self.case]).max() < 1
        return self.cues[self.case], self.scale if hit else 0.0, True, False, {}


def needs_an_extra():
    raise gym.error.DependencyNotInstalled("run `pip install it`")


def register(name, *args):
    gym.register(f"{name}-v0", lambda: Match(*args), disable_env_checker=True)


OFFSET = spaces.Discrete(3, start=-1)
FAR = np.float32([[5000, 1], [5001, 1]])
register("OwnTable", spaces.Discrete(2, start=7), OFFSET, [7, 8], [-1, 1])
register("OwnDict", spaces.Dict(x=spaces.Box(0, 1e4, (2,))), OFFSET, [{"x": x} for x in FAR], [-1, 1], 1e-3)
register("OwnBox", spaces.Discrete(2), spaces.Box(10, 14, (1, 1)), [0, 1], [10, 14], 1e3)
register("Buttons", spaces.Discrete(2), spaces.MultiBinary(3), [0, 1], [0, 0])
register("Unbounded", spaces.Discrete(2), spaces.Box(-np.inf, np.inf, (1,)), [0, 1], [0, 0])
register("Lists", spaces.Sequence(spaces.Discrete(2)), OFFSET, [(), ()], [0, 0])
register("Mission", spaces.Dict(text=spaces.Space()), OFFSET, [0, 1], [0, 0])  # as in MiniGrid
register("Vast", spaces.Discrete(10**13), OFFSET, [0, 1], [0, 0])
register("Broken", spaces.Discrete(2), OFFSET, [0, 1], [0, 0], float("nan"))
register("Blinded", spaces.Box(0, 1, (1,)), OFFSET, [np.float32([np.nan])] * 2, [0, 0])
gym.register("NeedsExtra-v0", needs_an_extra)


def train(folder, flags, *more):
    wpo_spo.train(wpo_spo.parse_args([*SMALL.split(), *flags.split(), *map(str, more), "--run-dir", str(folder)]))
    return read_rows(folder)


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "advantage"), [("wpo", "q"), ("spo", "gae"), ("kl", "mc"), ("wpo", "nstep")])
@pytest.mark.parametrize(("env", "best"), [("OwnTable-v0", 1), ("OwnDict-v0", 1e-3), ("OwnBox-v0", 1e3)])
def test_it_learns_a_users_env_whatever_its_spaces_and_units(tmp_path, env, best, algo, advantage):
    flags = f"--env-id {env} --algo {algo} --advantage {advantage} --delta 0.2 --total-timesteps 1280 --hidden-size 32"
    rows = train(tmp_path, flags, "--learning-rate", 0.005, "--critic-epochs", 1 if advantage == "q" else 4)
    returns = [float(row["train_return"]) / best for row in rows]
    assert returns[0] < 0.5
    assert np.mean(returns[-3:]) > 0.8
    assert max(float(row["target_distance"]) for row in rows) <= 0.2


@pytest.mark.slow
def test_the_defaults_solve_cliff_walking(tmp_path):
    wpo_spo.train(wpo_spo.Args(env_id="CliffWalking-v1", total_timesteps=30_000, run_dir=str(tmp_path)))
    rows = read_rows(tmp_path)
    assert float(rows[-1]["train_return"]) == -13
    assert float(rows[0]["realised_distance"]) == pytest.approx(0.02)


def test_the_run_folder_and_ordinary_spellings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "--env_id cartpole-V1 --algo SPO --beta-schedule Optimal_Then_Fix --total_timesteps 2e2 --seed 99999999999"
    wpo_spo.train(wpo_spo.parse_args([*SMALL.split(), *flags.split()]))
    (folder,) = tmp_path.glob("runs/CartPole-v1__wpo_spo__99999999999__*")
    rows = read_rows(folder)
    assert [row["global_step"] for row in rows] == ["64", "128", "192"]
    assert len({row["beta"] for row in rows}) == 1
    assert json.loads((folder / "config.json").read_text())["settings"]["delta"] == 0.03
    assert torch.load(folder / "checkpoint.pt", weights_only=True)["global_step"] == 192
    events = EventAccumulator(str(folder)).Reload()
    for tag, column in (("charts/episodic_return", "train_return"), ("charts/realised_distance", "realised_distance")):
        assert [e.value for e in events.Scalars(tag)] == pytest.approx([float(r[column]) for r in rows if r[column]])


def test_a_truncated_step_keeps_its_true_next_observation():
    args = wpo_spo.prepare(wpo_spo.Args(max_episode_steps=3, num_envs=1, num_steps=7, cuda=False))
    batch, episodes = wpo_spo.collect_rollout(wpo_spo.Agent(args), args)
    assert episodes == {"train_return": 3, "train_episodes": 2, "train_length": 3}
    assert batch.done.flatten().tolist() == [0, 0, 1, 0, 0, 1, 0]
    assert not batch.terminated.any()
    position = batch.obs[..., 0]
    speed = batch.obs[..., 1]
    torch.testing.assert_close(batch.next_obs[..., 0], position + 0.02 * speed)  # CartPole's Euler step


@pytest.mark.parametrize(("unit", "shares", "warns"), [(1, "0.5% to 2%", False), (100, "0.005% to 0.02%", True)])
def test_start_up_says_what_delta_can_move(tmp_path, capsys, unit, shares, warns):
    path = tmp_path / "costs.txt"
    np.savetxt(path, unit * np.array([[0, 1, 4], [1, 0, 4], [4, 4, 0]]))
    [row] = train(tmp_path / "run", "--env-id OwnTable-v0 --total-timesteps 64 --cost-matrix", path)
    output = capsys.readouterr().out
    assert f"moving {shares} of the probability" in output
    assert ("next to none" in output) == warns
    assert 0.005 / unit * 0.999 <= float(row["common_distance"]) <= 0.02 / unit * 1.001


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (8, 8, 3), np.uint8),
        spaces.Box(0, 255, (8, 9), np.uint8),
        spaces.Box(0, 1, (3, 8, 8)),
        spaces.Dict(view=spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (8, 8))])),
        spaces.Box(0, 1, (2, 50)),
    ],
    ids=["colour", "grey", "float", "nested", "no image"],
)
def test_every_kind_of_image_trains_with_a_warning(tmp_path, capsys, monkeypatch, space):
    cues = [space.sample(), space.sample()]
    spec = gym.envs.registration.EnvSpec(
        "Seen-v0", lambda: Match(space, OFFSET, cues, [-1, 1]), disable_env_checker=True
    )
    monkeypatch.setitem(gym.registry, spec.id, spec)
    assert len(train(tmp_path, "--env-id Seen-v0 --total-timesteps 64")) == 1
    assert ("gives images" in capsys.readouterr().out) == (space.shape != (2, 50))


@pytest.mark.slow
def test_videos_show_a_played_episode_and_leave_training_as_it_was(tmp_path):
    rows = train(tmp_path / "filmed", "--total-timesteps 128 --capture-video --no-torch-deterministic")
    assert rows == train(tmp_path / "plain", "--total-timesteps 128")
    assert sorted(path.name for path in tmp_path.glob("*/*.gif")) == ["step128.gif", "step64.gif"]
    frames = imageio.imread(tmp_path / "filmed/step128.gif")
    assert len(frames) > 5
    assert (frames[0] != frames[-1]).any()


def test_a_cost_files_rows_are_the_old_actions(tmp_path):
    path = tmp_path / "costs.csv"
    path.write_text("0,1,9\n9,0,9\n9,9,0\n")  # only moving from the first to the second is cheap
    args = wpo_spo.prepare(wpo_spo.Args(env_id="OwnTable-v0", cost_matrix=str(path)))
    cost = wpo_spo.Agent(args).network.cost
    problem = wpo_spo.Problem(torch.eye(3).double()[:1], torch.eye(3).double()[1:2], torch.ones(1).double(), cost)
    assert wpo_spo.wpo_step(problem, beta=0.5).probs.tolist() == [[0, 1, 0]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env-id CartPol-v1", "Did you mean: `CartPole`"),
        ("--env-id CartPole-v9", "v1"),
        ("--env-id Buttons-v0", "takes MultiBinary.*Wrap it"),
        ("--env-id Unbounded-v0", "finite bounds"),
        ("--env-id procgen:procgen-coinrun-v0", "Use wpo_spo_procgen.py"),
        ("--env-id StarPilot", "Use wpo_spo_procgen.py"),
        ("--env-id OwnTable-v0 --capture-video", "no render mode rgb_array"),
        ("--env-id Lists-v0", "gives Sequence.*no fixed size"),
        ("--env-id Mission-v0", "gives Dict.*no fixed size"),
        ("--env-id Pendulum-v1 --cost-matrix costs.csv", "for discrete actions"),
        ("--algo kl --cost-matrix costs.csv", "no account of costs"),
        ("--cost-matrix no-such-file.csv", "No such file"),
        ("--env-id Blinded-v0", "the train env Blinded-v0 gave a non-finite observation"),
        ("--env-id FrozenLake-v1 --env-options slippery=False", "refuses the options .* It takes: .*is_slippery"),
        ("--env-id FrozenLake-v1 --test-env-options slippery=False", "refuses the options"),
        ("--env-id FrozenLake-v1 --test-env-options map_name=8x8", r"gives Discrete\(64\), but training has"),
        ("--delta 0", "--delta 0.0: Input should be greater than 0"),
        ("--sinkhorn-lambda nan", "--sinkhorn-lambda nan"),
        ("--gamma 1.5", "--gamma 1.5"),
        ("--seed -1", "--seed -1"),
        ("--num-particles 3", "multiple of 2"),
        ("--total-timesteps 10", "--total-timesteps is less than one iteration"),
        ("--buffer-size 10", "--buffer-size 10 is less than one iteration"),
    ],
)
def test_bad_input_gets_one_line_and_no_folder(tmp_path, flags, message):
    with pytest.raises(RunError, match=message) as error:
        train(tmp_path / "run", flags)
    assert "\n" not in str(error.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--env-id Broken-v0", "the train env Broken-v0 gave a reward of nan"), ("--learning-rate 1e25", "diverged")],
)
def test_non_finite_numbers_stop_the_run_and_spare_the_checkpoint(tmp_path, flags, message):
    with pytest.raises(RunError, match=message):
        train(tmp_path, flags)
    state = torch.load(tmp_path / "checkpoint.pt", weights_only=True)
    assert all(tensor.isfinite().all() for tensor in state["agent"].values())


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--env-id FrozenLake-v1 --buffer-size 150",
        "--env-id Taxi-v4 --advantage gae --beta-schedule optimal-then-decay --solve-fraction 0",
        "--env-id CartPole-v1 --advantage nstep --algo kl",
        "--env-id Pendulum-v1 --algo spo",
        "--env-id Hopper-v5",
    ],
)
def test_an_extended_run_logs_what_an_undisturbed_one_does(tmp_path, flags):
    if "Hopper" in flags:
        pytest.importorskip("mujoco")
    whole = train(tmp_path / "whole", flags, "--total-timesteps", 320)
    train(tmp_path / "parts", flags, "--total-timesteps", 192)
    assert train(tmp_path / "parts", flags, "--total-timesteps", 320) == whole
    assert train(tmp_path / "other", flags, "--total-timesteps", 128, "--seed", 2) != whole[:2]


def test_an_env_that_cannot_repeat_its_episode_starts_a_new_one(capsys):
    player = wpo_spo.Player(gym.make("CartPole-v1"), "the env")
    player.step(0)
    player.load_state_dict(player.state_dict() | {"obs": [0.0] * 4})
    assert player.actions == []
    assert "does not repeat" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stop", "flags"),
    [(signal.SIGKILL, "--env-id Pendulum-v1 --checkpoint-interval 0"), (signal.SIGTERM, "--env-id Taxi-v4")],
)
def test_a_killed_run_resumes_exactly(tmp_path, stop, flags):
    folder = tmp_path / "killed"
    flags = f"{flags} --total-timesteps 320"
    kill = at_iteration(wpo_spo, 3, lambda: signal.raise_signal(stop))
    status, output = forked(wpo_spo, [*f"{SMALL} {flags}".split(), "--run-dir", str(folder)], kill)
    assert status == (-stop if stop == signal.SIGKILL else 128 + stop), output
    assert torch.load(folder / "checkpoint.pt", weights_only=True)["global_step"] == (
        128 if stop == signal.SIGKILL else 192
    )
    assert train(folder, flags) == train(tmp_path / "whole", flags)


class Corridor(gym.Env):
    """Four steps, each paying 1 whatever the action. The observation is the number of steps taken."""

    observation_space = spaces.Box(0, 4, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(1, np.float32)
        return self.place, {}

    def step(self, action):
        self.place = self.place + 1
        return self.place, 1.0, bool(self.place == 4), False, {}


gym.register("Corridor-v0", Corridor)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["--advantage q --critic-epochs 3", "--advantage nstep --critic-epochs 20"])
def test_the_critic_bootstraps_to_the_discounted_return(tmp_path, flags):
    train(tmp_path, f"--env-id Corridor-v0 --td-steps 1 --gamma 0.8 --polyak 0.2 --total-timesteps 640 {flags}")
    nets = wpo_spo.load_policy(tmp_path).network
    obs = nets.standardise(torch.arange(4.0)[:, None])
    values = nets.value(obs) if "nstep" in flags else nets.slow_critic(obs, torch.zeros(4, 1, dtype=torch.long))
    assert (nets.value_scale * values).flatten().tolist() == pytest.approx([2.952, 2.44, 1.8, 1], abs=0.25)


@pytest.mark.parametrize(("env_id", "message"), [("NeedsExtra-v0", "pip install it"), ("Vast-v0", "out of memory")])
def test_main_reports_a_librarys_error_without_a_traceback(monkeypatch, env_id, message):
    monkeypatch.setattr(sys, "argv", ["wpo_spo.py", "--env-id", env_id])
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        wpo_spo.main()


@pytest.mark.cuda
@pytest.mark.parametrize("advantage", ["q", "gae"])
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
def test_a_gpu_run_resumes_on_either_device(tmp_path, env, advantage):
    for steps, device in ((128, "--cuda"), (256, "--cuda"), (384, "--no-cuda")):
        flags = f"{SMALL.removeprefix('--no-cuda')} {device} --env-id {env} --advantage {advantage}".split()
        wpo_spo.train(wpo_spo.parse_args([*flags, "--total-timesteps", str(steps), "--run-dir", str(tmp_path)]))
        assert (json.loads((tmp_path / "config.json").read_text())["device"] == "cpu") == (device == "--no-cuda")
    assert len(read_rows(tmp_path)) == 6
