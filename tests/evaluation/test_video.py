"""evaluate.py --video, and the demo that ends with it."""

import av
import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
from helpers import ppo, read_rows
from PIL import Image

from benchmark import demo
from benchmark.evaluation import video
from benchmark.evaluation.envs import StockEnvs
from benchmark.evaluation.video import Shot, encode_mp4, shoot_episode, side_by_side

RIGHT = 7
LEVEL = 1  # of fruitbot, on which going right scores and soon ends


def always_right(frames):
    return np.tile(1e9 * (np.arange(15) == RIGHT), (len(frames), 1))


@pytest.mark.slow
def test_an_episode_is_filmed_whole_as_procgen_itself_draws_it():
    options = {"use_backgrounds": False}
    levels = {"start_level": LEVEL, "num_levels": 1}
    group = ppo.Group("train", ppo.Task("fruitbot", "hard", **levels, options=options), 1, 3)
    shots = list(shoot_episode(always_right, StockEnvs({"config": {"settings": {}}}, 1), group))

    env = ppo.ProcgenGym3Env(1, "fruitbot", rand_seed=3, render_mode="rgb_array", **levels, **options)
    score = 0.0
    ends = []
    for shot in shots[:-1]:
        assert np.array_equal(shot.picture, env.get_info()[0]["rgb"])
        assert shot.score == score
        env.act(np.array([RIGHT]))
        rewards, _, dones = env.observe()
        score += rewards[0]
        ends.append(dones[0])

    assert shots[0].picture.size == (512, 512)
    assert np.flatnonzero(ends).tolist() == [len(ends) - 1]
    assert shots[-1].score == score != 0


def test_the_shorter_episode_waits_for_the_longer():
    short = [Shot(None, score) for score in (0, 1)]
    long = [Shot(None, score) for score in (0, 5, 6, 7)]
    scores = [(left.score, right.score) for left, right in side_by_side(short, long)]
    assert scores == [(0, 0), (1, 5), (1, 6)] + [(1, 7)] * (1 + video.FRAMES_PER_SECOND)


def test_the_file_is_h264_and_holds_each_picture_on_its_side(tmp_path):
    shots = [Shot(Image.new("RGB", (512, 512), color), 0) for color in ("red", "blue")]
    (tmp_path / "a.mp4").write_bytes(encode_mp4([video.draw_frame(shots, ["a", "b"], "long " * 99)] * 3))
    with av.open(tmp_path / "a.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt) == ("h264", "yuv420p")
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]

    assert len(frames) == 3
    assert frames[0][300, 200] == pytest.approx([255, 0, 0], abs=8)
    assert frames[0][300, 800] == pytest.approx([0, 0, 255], abs=8)


def test_the_demos_curve_plots_the_logged_returns():
    metrics = pd.DataFrame({"global_step": [1, 2, 3], "train_return": [None, 4, 5], "test_return": [1, None, 2]})
    lines = demo.learning_curve(metrics).axes[0].lines
    assert [line.get_xydata().tolist() for line in lines] == [[[2, 4], [3, 5]], [[1, 1], [3, 2]]]


@pytest.mark.slow
def test_the_demo_resumes_and_then_reuses_its_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(demo, "TASK", "--env-id benchmark.maze.env:Maze-v0 --max-episode-steps 2")
    monkeypatch.setattr(demo, "SIZE", "--no-cuda --num-envs 2 --num-test-envs 1 --num-steps 8 --update-epochs 1")
    out = tmp_path / "my demo"
    film = out / "evaluation-agent1.mp4"
    demo.main(demo.Args(out, 16))
    demo.main(demo.Args(out, 32))
    assert len(read_rows(out)) == 2
    assert (out / "evaluation-episodes10-seed0-at16-agent1.mp4").exists()

    capsys.readouterr()
    film.write_text("the same")
    demo.main(demo.Args(out, 32, gif=tmp_path / "clip.gif"))
    assert film.read_text() == "the same"
    assert f"Video:          {film}" in capsys.readouterr().out
    assert imageio.imread(tmp_path / "clip.gif").shape[1:3] == (298, 524)
