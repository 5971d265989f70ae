"""The video shows what was played, and the demo ends with it."""

import av
import numpy as np
import pandas as pd
import pytest
from evaluated import light_run
from helpers import ppo
from PIL import Image

from benchmark import demo, evaluate
from benchmark.evaluation import conditions, video
from benchmark.evaluation.player import Player
from benchmark.evaluation.saved import SavedRun

pytestmark = pytest.mark.slow


def test_an_episode_is_filmed_whole_as_procgen_itself_draws_it(tmp_path):
    light_run(tmp_path, "--env-id starpilot")
    run = SavedRun(tmp_path, evaluate.Args([tmp_path], trust=True))
    test = conditions.choose(run)[2]
    shots = list(video.shoot(run, 1, test))

    steps = list(zip(range(len(shots) - 1), Player(run, 1, test, 1).steps()))
    level = int(steps[0][1].levels[0])
    env = ppo.ProcgenGym3Env(1, "starpilot", start_level=level, num_levels=1, rand_seed=0, render_mode="rgb_array")
    for number, step in steps:
        assert np.array_equal(shots[number][0], env.get_info()[0]["rgb"])
        env.act(step.actions[-1:].numpy())
    assert env.observe()[2][0]
    assert shots[-1][1] == f"Final score {sum(step.rewards[0] for _, step in steps):.4g}"


def test_the_demo_ends_with_its_curve_an_h264_video_and_the_clip(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "TASK", "--env-id benchmark.maze.env:Maze-v0")
    monkeypatch.setattr(demo, "SIZE", "--num-envs 2 --num-test-envs 2 --num-steps 8 --num-minibatches 1")
    figures = []
    monkeypatch.setattr(demo, "save_figure", lambda figure, stem: figures.append(figure))
    demo.main(demo.Args(tmp_path, 32, tmp_path / "clip.gif"))

    metrics = pd.read_csv(tmp_path / "metrics.csv")
    lines = figures[0].axes[0].lines
    assert [list(line.get_ydata()) for line in lines] == [list(metrics["train_return"]), list(metrics["test_return"])]
    with av.open(tmp_path / "evaluation-agent1.mp4") as container:
        assert container.streams.video[0].codec_context.name == "h264"
        first = next(container.decode(video=0)).to_image().reduce(2)
    clip = Image.open(tmp_path / "clip.gif").convert("RGB")
    assert np.abs(np.array(first, float) - np.array(clip)).mean() < 10
