"""The Procgen scripts on a user's own Gymnasium env."""

import contextlib
import gc
import json
import sys

import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import daac, dual, make_agent, pixel_wpo, ppo, train, wpo_spo
from toy_envs import SHAPES, Counted

from benchmark import evaluate, report, reproduce


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "name"),
    [
        (dual, "Lamp"),
        (ppo, "GreyLamp"),
        (daac, "TallLamp"),
        (ppo, "FirstLamp"),
        (ppo, "LastLamp"),
        (ppo, "ColourStack"),
    ],
)
def test_any_image_trains_resumes_exactly_and_gives_a_policy(script, tmp_path, capsys, name):
    flags = f"--env-id {name.upper()}-V0 --capture-video"
    train(script, tmp_path / "parts", flags)
    rows = train(script, tmp_path / "parts", f"{flags} --total-timesteps 48")
    assert rows == train(script, tmp_path / "whole", f"--env-id {name}-v0 --total-timesteps 48")
    assert "does not repeat" not in capsys.readouterr().out and {row["train_length"] for row in rows} == {"3.0"}
    assert len(imageio.imread(tmp_path / "parts/agent1-step48.gif")) == 8
    actions = script.load_policy(tmp_path / "parts")(np.zeros((50, *SHAPES[name]), np.uint8))
    assert actions.shape == (50,) and set(actions) == {-1, 0, 1}


def test_a_level_is_the_seed_of_reset():
    agent = make_agent(ppo, "--env-id Lamp-v0 --start-level 5 --num-levels 3 --num-envs 4 --num-test-envs 4")
    envs = agent.envs.games
    levels = []
    for _ in range(18):
        levels.append([game.env.unwrapped.level for game in envs.games])
        assert envs.observe().levels.tolist() == levels[-1]
        assert (envs.observe().frames[:, 0, 0, 0] == np.array(levels[-1]) % 256).all()
        envs.act(np.zeros(8, int))
    training, test = np.split(np.array(levels), 2, axis=1)
    assert set(training.flat) == {5, 6, 7} and len(set(test.flat)) == 4 * 6 and test.min() > 7
    assert len({tuple(column) for column in training.T}) == 4


def test_a_step_gives_its_own_reward_with_the_next_episodes_frame():
    envs = ppo.make_games(ppo.Group("train", ppo.Task("Lamp-v0"), 1, 0))
    seen = []
    for action in (2, 2, 0, 1):
        envs.act(np.array([action]))
        step = envs.observe()
        seen.append((step.rewards[0], step.frames[0, 0, 0, 1], step.dones[0]))
    assert seen == [(1, 101, False), (1, 102, False), (-1, 100, True), (0, 100, False)]


@pytest.mark.slow
def test_an_env_that_does_not_repeat_resumes_with_a_warning(tmp_path, capsys):
    train(ppo, tmp_path, "--env-id RandomLamp-v0 --num-levels 0")
    assert len(train(ppo, tmp_path, "--env-id RandomLamp-v0 --num-levels 0 --total-timesteps 48")) == 3
    assert "does not repeat itself" in capsys.readouterr().out


NAMES = [
    ("Lanp-v0", "Did you mean: `Lamp`"),
    ("no_such_module:Lamp-v0", "No module named"),
    ("a:b:Lamp-v0", "module:Name-v0"),
]
SPACES = [
    ("FloatLamp-v0", "float32.*Wrap it to give uint8 images"),
    ("DictLamp-v0", "gives Dict"),
    ("DialLamp-v0", "takes Box"),
    ("CartPole-v1", "gives Box"),
    ("Taxi-v4", "gives Discrete"),
]


@pytest.mark.parametrize(
    ("module", "env_id", "message"), [(ppo, *case) for case in NAMES + SPACES] + [(wpo_spo, *c) for c in NAMES]
)
def test_an_env_that_cannot_work_gets_one_line_and_no_folder(tmp_path, module, env_id, message):
    with pytest.raises(module.RunError, match=message) as error:
        train(module, tmp_path / "run", f"--env-id {env_id}")
    assert "\n" not in str(error.value) and not (tmp_path / "run").exists()


def test_an_envs_own_error_keeps_its_traceback(any_script, tmp_path):
    with pytest.raises(TypeError, match="the user's own"):
        train(any_script, tmp_path, "--env-id Faulty-v0")


@pytest.mark.slow
def test_a_module_in_the_current_folder_is_swept_evaluated_and_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    source = "import gymnasium\ngymnasium.register('mine/Own-v0', 'benchmark.maze.env:Maze', max_episode_steps=4)"
    (tmp_path / "my_Envs.py").write_text(source)
    flags = "--preset smoke --games my_Envs:mine/own-v0 --methods ppo --seeds 1 --out out -- --num-levels 200"
    reproduce.main([*flags.split(), "--distribution-mode", "easy"])
    [folder] = (tmp_path / "out/runs").iterdir()
    evaluate.main(evaluate.Args(folder, episodes=5, trust=True))
    result = json.loads((folder / "evaluation.json").read_text())
    assert result["env_id"] == "my_Envs:mine/Own-v0" and result["agents"][0]["policy_shift"] == {}
    assert result["agents"][0]["entropy"]["value"] == pytest.approx(np.log(4), abs=0.05)
    report.main(report.Args(tmp_path / "out"))
    page = (tmp_path / "out/report.md").read_text(encoding="utf-8")
    assert "trained on 200 levels" in page
    assert "No run is missing" in page
    assert "## Evaluations" in page
    assert "ormalised" not in page and "published" not in page
    table = pd.read_csv(tmp_path / "out/returns.csv").query("measure == 'final' and split == 'train'")
    assert table["mean"].item() == pytest.approx(pd.read_csv(folder / "metrics.csv")["train_return"].iloc[-1], abs=1e-4)
    with pytest.raises(SystemExit, match="the test env bigfish has"):
        evaluate.main(evaluate.Args(folder, episodes=2, env_id="bigfish"))


def test_a_grey_run_is_evaluated(tmp_path):
    train(ppo, tmp_path, "--env-id GreyLamp-v0")
    evaluate.main(evaluate.Args(tmp_path, episodes=2))
    assert len(imageio.imread(tmp_path / "evaluation-agent1.gif")) == 3


@pytest.mark.parametrize("name", ["FirstLamp", "LastLamp", "ColourStack"])
def test_each_frame_of_a_stack_stays_whole(name):
    frames = np.random.default_rng(0).integers(256, size=(5, *SHAPES[name]), dtype=np.uint8)
    pixels = ppo.Spaces(SHAPES[name]).as_pixels(frames)
    second = {"FirstLamp": frames[:, 1], "LastLamp": frames[..., 1], "ColourStack": frames[:, 1]}[name]
    np.testing.assert_array_equal(pixels[..., 3:] if name == "ColourStack" else pixels[..., 1], second)


def test_frames_are_scaled_by_their_space_in_training_and_in_the_loaded_policy(tmp_path):
    for flags, white in (("", 255), ("--frame-max 5", 51)):
        frames = make_agent(ppo, f"--env-id Mask-v0 {flags}").envs.games.observe().frames
        assert (frames[0, ..., 0] == white * np.eye(8)).all()
    train(ppo, tmp_path, "--env-id Mask-v0")
    policy = ppo.load_policy(tmp_path)
    seen = []
    policy.network.register_forward_pre_hook(lambda _, x: seen.append(x[0].max()))
    policy(np.eye(8, dtype=int))
    assert seen == [255]


@pytest.mark.filterwarnings("ignore")  # Gymnasium's own checker
@pytest.mark.parametrize(("name", "given"), [("Floats", "float64"), ("TooBright", "2 to 2"), ("Turned", "3, 8, 8")])
def test_a_frame_that_breaks_its_space_is_refused(tmp_path, name, given):
    with pytest.raises(ppo.RunError, match=f"must be whole numbers from 0 to .*, not .*{given}"):
        train(ppo, tmp_path, f"--env-id {name}-v0")


def test_a_loaded_policy_refuses_floats_and_channels_first(tmp_path):
    train(ppo, tmp_path, "--total-timesteps 16")
    for frames in (np.full((2, 64, 64, 3), 0.5), np.zeros((2, 3, 64, 64), np.uint8)):
        with pytest.raises(ppo.RunError, match=r"from 0 to 255, shaped \(64, 64, 3\)"):
            ppo.load_policy(tmp_path)(frames)


def test_a_time_limit_bootstraps_from_the_last_frame_and_a_true_end_does_not(script, monkeypatch):
    """With lambda 0 a return is r + gamma V(next), and this V reads the step count off the frame."""
    monkeypatch.setattr(script.Envs, "scale_rewards", lambda _, rewards, dones: rewards.copy())

    def forward(_, frames):
        logits = torch.zeros(len(frames), 2)
        values = 10 + frames[:, 0, 0, 0] / 50
        return (logits, values, logits) if script is pixel_wpo else (logits, values)

    monkeypatch.setattr(script.Network, "forward", forward)
    agent = make_agent(script, "--env-id StayOrStop-v0 --gamma 0.5 --gae-lambda 0 --num-steps 16")
    for _ in range(2):
        batch, _ = script.collect_rollout(agent, script.policy_step, agent.args)
        cases = zip(
            *(x.flatten().tolist() for x in (batch["frames"][..., 0, 0, 0], batch["actions"], batch["returns"]))
        )
        assert set(cases) == {(0, 0, 1 + 11 / 2), (0, 1, 5), (50, 0, 1 + 12 / 2), (50, 1, 5)}


@pytest.mark.slow
def test_an_env_that_never_ends_gets_a_time_limit(tmp_path, capsys):
    assert make_agent(ppo, "--env-id Endless-v0").envs.games.games[0].env.spec.max_episode_steps == 27_000
    train(ppo, tmp_path / "long", "--env-id Endless-v0")
    assert "In the last tenth: no training episode ended" in capsys.readouterr().out
    assert train(ppo, tmp_path / "cut", "--env-id Endless-v0 --max-episode-steps 5")[0]["train_length"] == "5.0"
    evaluate.main(evaluate.Args(tmp_path / "cut", episodes=2))
    assert len(imageio.imread(tmp_path / "cut/evaluation-agent1.gif")) == 5


@pytest.mark.parametrize(("module", "count"), [(ppo, 3), (dual, 6), (daac, 3), (wpo_spo, 2 + 1 + 2)])
def test_each_env_is_built_once_and_closed(module, count, tmp_path):
    """wpo_spo.py reads the spaces from one more, and makes each of its two films in another."""
    Counted.events.clear()
    train(module, tmp_path, "--env-id Counted-v0 --capture-video")
    assert sorted(Counted.events) == ["built"] * count + ["closed"] * count
    assert list(tmp_path.glob("*.gif"))


@pytest.mark.slow
def test_the_envs_of_a_refused_run_are_closed(any_script, tmp_path):
    Counted.events.clear()
    with contextlib.suppress(any_script.RunError):
        train(any_script, tmp_path, "--env-id CountedDial-v0")
    gc.collect()
    assert Counted.events.count("built") == Counted.events.count("closed") > 0


def test_an_atari_id_imports_ale_py(any_script, tmp_path, monkeypatch):
    (tmp_path / "ale_py.py").write_text("import toy_envs\ntoy_envs.register('ALE/Pong')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "ale_py", raising=False)
    try:
        assert any_script.registered_id("ale/pong-v0") == "ALE/Pong-v0"
    finally:
        del sys.modules["ale_py"], gym.registry["ALE/Pong-v0"]
