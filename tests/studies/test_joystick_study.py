"""The joystick study: its maze, its controls, its search and its verdict."""

import json

import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
from helpers import TINY, pixel_wpo, ppo
from sweeps.sweep_helpers import train_here

from benchmark import study
from benchmark.maze.env import StickMaze
from benchmark.studies.joystick import design, pictures, report


def test_each_key_of_the_maze_moves_its_way():
    maze = StickMaze()
    for action, keys in enumerate(maze.get_combos()):
        maze.reset(seed=0)
        maze.scene = maze.scene._replace(agent=(1, 1))
        maze.step(action)
        row = 1 + keys.count("DOWN") - keys.count("UP")
        column = 1 + keys.count("RIGHT") - keys.count("LEFT")
        assert maze.scene.agent == (row, column)


def test_a_shuffled_cost_has_the_joysticks_rows_in_other_places(tmp_path):
    real = pixel_wpo.joystick_cost(StickMaze().get_combos()).numpy()
    first = np.array(pixel_wpo.read_cost_matrix(design.shuffled_cost(1, tmp_path)))
    second = np.array(pixel_wpo.read_cost_matrix(design.shuffled_cost(2, tmp_path)))
    assert sorted(np.sort(first).tolist()) == sorted(np.sort(real).tolist())
    assert (first != real).mean() > 0.5
    assert (first != second).mean() > 0.5


def test_the_pictures_two_updates_gain_as_much_and_only_kl_reaches_the_far_corner():
    update = pictures.one_update()
    assert update["wpo"] @ update["advantages"] == pytest.approx(update["kl"] @ update["advantages"])
    assert update["wpo"][-1] == pytest.approx(update["old"][-1])
    assert update["kl"][-1] > 2 * update["old"][-1]


@pytest.mark.parametrize(
    ("zero_one", "shuffled", "verdict"),
    [(-3, -3, "helps"), (-3, -1, "makes no"), (3, -3, "makes no"), (3, 3, "hurts")],
)
def test_the_verdict_needs_both_controls(zero_one, shuffled, verdict):
    """The interval of each difference is ± 2.27."""
    shifts = {"joystick": 0, "zero-one": zero_one, "shuffled": shuffled}
    rows = [{"method": name, "whole_run": shift + seed} for name, shift in shifts.items() for seed in range(3)]
    assert report.verdict(pd.DataFrame(rows)).startswith(verdict)


def test_a_run_that_ends_no_episode_late_leaves_the_others_their_interval():
    runs = pd.DataFrame({"task": "maze", "method": "kl", "steps": 8, "whole_run": 1, "final": [1, 2, 3, None]})
    bar = pictures.returns_figure(runs).axes[1].lines[0]
    assert bar.get_xdata() == pytest.approx([2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5], abs=1e-3)


@pytest.mark.slow
def test_each_method_runs_the_step_size_that_its_search_chose(tmp_path, monkeypatch):
    """Trains the small copies in this process, and scores each run by its settings."""

    def measure(folder, real=report.measure):
        if real(folder) is None:
            return None
        own = json.loads((folder / "config.json").read_text())["settings"]
        return real(folder) | {"whole_run": own["seed"] + own.get("delta", -own["clip_coef"])}

    trained = train_here(monkeypatch)
    monkeypatch.setattr(report, "measure", measure)
    monkeypatch.setattr(study.joystick, "METHODS", ["joystick", "shuffled", "ppo"])
    monkeypatch.setattr(study.joystick, "STEP_SIZES", (0.1, 0.4))
    out = tmp_path / "my results"
    command = ["joystick", "--tasks", "Starpilot", "--seeds", "1", "2", "--out", str(out)]
    overrides = ["--", *TINY.split(), "--update-epochs", "1"]
    study.main(command + overrides)

    runs = pd.read_csv(out / "joystick.csv").query("seed < 100")
    assert runs[["method", "step_size"]].values.tolist() == [["joystick", 0.4], ["shuffled", 0.4], ["ppo", 0.1]] * 2
    page = (out / "report.md").read_text(encoding="utf-8")
    assert "| ppo | 0.1 | 2 | 1.40 [" in page
    assert "| 0.50 [" in page
    assert "starpilot, 32 steps" in page
    assert all(imageio.imread(out / name).size for name in ("returns.png", "stick.png"))
    weights = ppo.read_run(next(out.glob("runs/*ppo*")))["agents"][0]["network"]
    assert weights["encoder.0.weight"].shape == (32, 3, 8, 8)

    trained.clear()
    monkeypatch.setattr(report, "write_report", lambda *_: None)
    study.main(command + overrides)
    assert trained == []


@pytest.mark.parametrize(("flags", "message"), [("--tasks pong", "some of maze"), ("--seeds 100", "step sizes")])
def test_mistakes(flags, message):
    with pytest.raises(SystemExit, match=message):
        study.main(["joystick", *flags.split()])
