"""The Procgen scripts on a user's own Gymnasium env."""

import json
import sys

import gym as old_gym
import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from helpers import daac, dual, make_agent, ppo, train, wpo_spo

from benchmark import evaluate, report, reproduce

FRAMES = spaces.Box(0, 255, (8, 8, 3), np.uint8)


class Lamp(gym.Env):
    """Three steps that pay the action. The frame shows the seed, the actions so far, and noise from the seed."""

    def __init__(self, frames=FRAMES, actions=None, repeats=True):
        self.observation_space, self.action_space = frames, actions or spaces.Discrete(3, start=-1)
        self.repeats = repeats

    def frame(self):
        rng = self.np_random if self.repeats else np.random.default_rng()
        frame = rng.integers(256, size=self.observation_space.shape or 2, dtype=np.uint8)
        frame.flat[:2] = self.level % 256, 100 + self.total
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.total = seed, 0
        return self.frame(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.total += int(np.sum(action))
        return self.frame(), float(np.sum(action)), False, False, {}


class FourValues(Lamp):
    def step(self, action):
        return super().step(action)[:4]


class BareReset(Lamp):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0]


class NoSeed(Lamp):
    def reset(self):
        return super().reset(seed=0)


class OldClass(old_gym.Env):
    pass


class Faulty(Lamp):
    def step(self, action):
        raise TypeError("the user's own")


def register(name, kind=Lamp, **options):
    gym.register(f"{name}-v0", kind, max_episode_steps=3, kwargs=options)


SHAPES = {
    "Lamp": (8, 8, 3),
    "GreyLamp": (9, 17),
    "TallLamp": (33, 8, 1),
    "SmallLamp": (7, 8, 3),
    "FirstLamp": (3, 8, 8),
}
for name, shape in SHAPES.items():
    register(name, frames=spaces.Box(0, 255, shape, np.uint8))
register("RandomLamp", repeats=False)
register("FloatLamp", frames=spaces.Box(0, 1, (8, 8, 3)))
register("DictLamp", frames=spaces.Dict(image=FRAMES))
register("DialLamp", actions=spaces.Box(0, 1, (2,)))
register("OldSpaces", frames=old_gym.spaces.Box(0, 255, (8, 8, 3), np.uint8))
for kind in (FourValues, BareReset, NoSeed, OldClass, Faulty):
    register(kind.__name__, kind)
old_gym.register("OldRegistry-v0", OldClass)


@pytest.mark.parametrize(("script", "name"), [(dual, "Lamp"), (ppo, "GreyLamp"), (daac, "TallLamp")])
def test_any_image_trains_resumes_exactly_and_gives_a_policy(script, tmp_path, capsys, name):
    flags = f"--env-id {name.upper()}-V0 --capture-video"
    train(
        script,
        tmp_path / "parts",
        flags,
    )
    rows = train(script, tmp_path / "parts", f"{flags} --total-timesteps 48")
    assert rows == train(script, tmp_path / "whole", f"--env-id {name}-v0 --total-timesteps 48")
    assert "does not repeat" not in capsys.readouterr().out and {row["train_length"] for row in rows} == {"3.0"}
    assert len(imageio.imread(tmp_path / "parts/agent1-step48.gif")) == 8
    actions = script.load_policy(tmp_path / "parts")(np.zeros((50, *SHAPES[name]), np.uint8))
    assert actions.shape == (50,) and set(actions) == {0, 1, 2}


def test_a_level_is_the_seed_of_reset():
    agent = make_agent(ppo, "--env-id Lamp-v0 --start-level 5 --num-levels 3 --num-envs 4 --num-test-envs 4")
    [(_, envs)], levels = agent.envs.groups, []
    for _ in range(18):
        levels.append([env.unwrapped.level for env in envs.envs])
        assert (envs.observe()[1]["rgb"][:, 0, 0, 0] == np.array(levels[-1]) % 256).all()
        envs.act(np.zeros(8, int))
    training, test = np.split(np.array(levels), 2, axis=1)
    assert set(training.flat) == {5, 6, 7} and len(set(test.flat)) == 4 * 6 and test.min() > 7
    assert len({tuple(column) for column in training.T}) == 4


def test_a_step_gives_its_own_reward_with_the_next_episodes_frame():
    envs, seen = ppo.GymnasiumEnvs("Lamp-v0", 1), []
    for action in (2, 2, 0, 1):
        envs.act(np.array([action]))
        reward, frames, first = envs.observe()
        seen.append((reward[0], frames["rgb"][0, 0, 0, 1], first[0]))
    assert seen == [(1, 101, False), (1, 102, False), (-1, 100, True), (0, 100, False)]


def test_an_env_that_does_not_repeat_resumes_with_a_warning(tmp_path, capsys):
    train(ppo, tmp_path, "--env-id RandomLamp-v0")
    assert len(train(ppo, tmp_path, "--env-id RandomLamp-v0 --total-timesteps 48")) == 3
    assert "does not repeat itself" in capsys.readouterr().out


OLD_GYM = [
    ("OldSpaces-v0", "old gym: its spaces"),
    ("FourValues-v0", "old gym: its step"),
    ("BareReset-v0", "old gym: its reset"),
    ("NoSeed-v0", "old gym: it is not a gymnasium.Env whose reset takes a seed"),
    ("OldClass-v0", "old gym: it is not a gymnasium.Env"),
    (f"{__name__}:OldRegistry-v0", "registered with the old gym"),
    ("Lanp-v0", "Did you mean: `Lamp`"),
    ("no_such_module:Lamp-v0", "PYTHONPATH"),
    ("a:b:Lamp-v0", "neither Name-v0 nor module:Name-v0"),
]
SPACES = [
    ("SmallLamp-v0", r"shape \(7, 8, 3\). Wrap it to give uint8 images, 8 x 8 or larger"),
    ("FirstLamp-v0", r"shape \(3, 8, 8\)"),
    ("FloatLamp-v0", "float32 observations"),
    ("DictLamp-v0", "Dict observations"),
    ("DialLamp-v0", "Box actions"),
    ("CartPole-v1", r"shape \(4,\)"),
    ("Taxi-v4", "Discrete observations"),
]


@pytest.mark.parametrize(
    ("module", "env_id", "message"), [(ppo, *case) for case in OLD_GYM + SPACES] + [(wpo_spo, *c) for c in OLD_GYM]
)
def test_an_env_that_cannot_work_gets_one_line_and_no_folder(tmp_path, module, env_id, message):
    with pytest.raises(module.RunError, match=message) as error:
        train(module, tmp_path / "run", f"--env-id {env_id}")
    assert "\n" not in str(error.value) and not (tmp_path / "run").exists()


def test_an_envs_own_error_keeps_its_traceback(any_script, tmp_path):
    with pytest.raises(TypeError, match="the user's own"):
        train(any_script, tmp_path, "--env-id Faulty-v0")


def test_a_module_in_the_current_folder_is_swept_evaluated_and_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    source = "import gymnasium\ngymnasium.register('mine/Own-v0', 'benchmark.maze.env:Maze', max_episode_steps=4)"
    (tmp_path / "my_Envs.py").write_text(source)
    flags = "--preset smoke --games my_Envs:mine/own-v0 --methods ppo --seeds 1 --out out -- --num-levels 200"
    reproduce.main([*flags.split(), "--distribution-mode", "easy"])
    [folder] = (tmp_path / "out/runs").iterdir()
    evaluate.main(evaluate.Args(folder, episodes=5))
    result = json.loads((folder / "evaluation.json").read_text())
    assert result["env_id"] == "my_Envs:mine/Own-v0" and result["agents"][0]["policy_shift"] == {}
    assert result["agents"][0]["entropy"]["value"] == pytest.approx(np.log(4), abs=0.05)
    report.main(report.Args(tmp_path / "out"))
    page = (tmp_path / "out/report.md").read_text(encoding="utf-8")
    assert "1 run(s): 200 training levels" in page and "No run is missing" in page and "## Robustness" in page
    assert "ormalised" not in page and "published" not in page
    table = pd.read_csv(tmp_path / "out/table1.csv").query("measure == 'final' and split == 'train'")
    assert table["mean"].item() == pytest.approx(pd.read_csv(folder / "metrics.csv")["train_return"].iloc[-1], abs=1e-4)
    with pytest.raises(SystemExit, match=r"\(\(8, 8, 3\), 4\), and those of bigfish"):
        evaluate.main(evaluate.Args(folder, episodes=2, env_id="bigfish"))


def test_a_grey_run_is_evaluated(tmp_path):
    train(ppo, tmp_path, "--env-id GreyLamp-v0")
    evaluate.main(evaluate.Args(tmp_path, episodes=2))
    assert len(imageio.imread(tmp_path / "evaluation-agent1.gif")) == 3


@pytest.mark.parametrize("shape", [(4, 4, 4), (20, 1, 1), (20, 2, 2), (20, 1, 3), (20, 2, 1), (20, 4, 4)], ids=str)
def test_small_maps_are_convolved_as_pytorch_does(shape):
    torch.manual_seed(0)
    conv = ppo.Conv(5, 7, 3, padding=1).double().to(memory_format=torch.channels_last)
    x = torch.randn(shape[0], 5, *shape[1:]).double().contiguous(memory_format=torch.channels_last).requires_grad_()
    outputs = conv(x), torch.nn.functional.conv2d(x, conv.weight, conv.bias, padding=1)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sin().sum(), [x, *conv.parameters()]) for y in outputs))
