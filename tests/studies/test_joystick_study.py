"""The joystick study: its maze, its controls, its search and its mark."""

import json
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
from helpers import TINY, pixel_wpo, ppo

from benchmark import joystick_study
from benchmark.common.scripts import inspectable
from benchmark.maze.env import StickMaze
from benchmark.studies.joystick import design, pictures, report


def test_each_key_of_the_maze_moves_its_way():
    for action, keys in enumerate((maze := StickMaze()).get_combos()):
        maze.reset(seed=0)
        maze.scene = maze.scene._replace(agent=(1, 1))
        maze.step(action)
        assert maze.scene.agent == (1 + ("DOWN" in keys) - ("UP" in keys), 1 + ("RIGHT" in keys) - ("LEFT" in keys))


def test_a_shuffled_cost_has_the_joysticks_rows_in_other_places(tmp_path):
    real = pixel_wpo.joystick_cost(StickMaze().get_combos()).numpy()
    first, second = (pixel_wpo.read_cost_matrix(design.shuffled_cost(seed, tmp_path), 15).numpy() for seed in (1, 2))
    assert sorted(np.sort(first).tolist()) == sorted(np.sort(real).tolist())
    assert (first != real).mean() > 0.5 and (first != second).mean() > 0.5


def test_the_pictures_two_updates_gain_as_much_and_only_kl_reaches_the_far_corner():
    own = pictures.one_update()
    assert own["wpo"] @ own["advantages"] == pytest.approx(own["kl"] @ own["advantages"])
    assert own["wpo"][-1] == pytest.approx(own["old"][-1]) and own["kl"][-1] > 2 * own["old"][-1]


@pytest.mark.parametrize(
    ("zero_one", "shuffled", "verdict"),
    [(-3, -3, "helps"), (-3, -1, "does not meet the mark"), (3, -3, "does not meet the mark"), (3, 3, "hurts")],
)
def test_the_mark_needs_both_controls(zero_one, shuffled, verdict):
    """The interval of each difference is ± 2.27."""
    shifts = {"joystick": 0, "zero-one": zero_one, "shuffled": shuffled}
    rows = [{"method": name, "whole_run": shift + seed} for name, shift in shifts.items() for seed in range(3)]
    assert report.verdict(pd.DataFrame(rows)) == verdict


def test_a_run_that_ends_no_episode_late_leaves_the_others_their_interval():
    runs = pd.DataFrame({"task": "maze", "method": "kl", "steps": 8, "whole_run": 1, "final": [1, 2, 3, None]})
    bar = pictures.returns_figure(runs).axes[1].lines[0]
    assert bar.get_xdata() == pytest.approx([2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5], abs=1e-3)


def test_each_method_runs_the_step_size_that_its_search_chose(tmp_path, monkeypatch):
    """Trains the small copies in this process, and scores each run by its settings."""

    def run_jobs(jobs, workers):
        for job in jobs:
            script = inspectable(Path(job.command[1]))
            script.train(script.parse_args(job.command[2:]))

    def measure(folder, real=report.measure):
        own = json.loads((folder / "config.json").read_text())["settings"]
        return real(folder) | {"whole_run": own["seed"] + own.get("delta", -own["clip_coef"])}

    monkeypatch.setattr(joystick_study, "run_jobs", run_jobs)
    monkeypatch.setattr(joystick_study, "measure", measure)
    monkeypatch.setattr(joystick_study, "METHODS", ["joystick", "shuffled", "ppo"])
    monkeypatch.setattr(joystick_study, "STEP_SIZES", (0.1, 0.4))
    flags = ["--tasks", "Starpilot", "--seeds", "1", "2", "--out", str(out := tmp_path / "my results")]
    joystick_study.main([*flags, "--", *TINY.split(), "--update-epochs", "1"])
    runs = pd.read_csv(out / "joystick.csv").query("seed < 100")
    assert runs[["method", "step_size"]].values.tolist() == [["joystick", 0.4], ["shuffled", 0.4], ["ppo", 0.1]] * 2
    page = (out / "report.md").read_text(encoding="utf-8")
    assert "| ppo | 0.1 | 2 | 1.40 [" in page and "| 0.50 [" in page and "starpilot, 32 steps" in page
    assert all(imageio.imread(out / name).size for name in ("returns.png", "stick.png"))
    weights = ppo.read_run(next(out.glob("runs/*ppo*")))["agents"][0]["network"]
    assert weights["encoder.0.weight"].shape == (32, 3, 8, 8)


@pytest.mark.parametrize(("flags", "message"), [("--tasks pong", "some of maze"), ("--seeds 100", "step sizes")])
def test_mistakes(flags, message):
    with pytest.raises(SystemExit, match=message):
        joystick_study.main(flags.split())
