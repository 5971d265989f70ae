"""The maze, its measures, and the plan and report of its study."""

from collections import Counter
from types import SimpleNamespace
from unittest.mock import Mock

import gymnasium as gym
import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import dual, ppo, train
from scipy import stats
from sweeps.sweep_helpers import settings

from benchmark.analysis.intervals import student
from benchmark.maze import env
from benchmark.studies.maze import measures, report, tables
from benchmark.sweeps.presets import HARMLESS_MAZE, LONG, MAZE, PLAIN_MAZE
from ppo_procgen import Task

LEFT, UP, RIGHT, DOWN = range(4)


def place(frames, color):
    """The row and column of the first cell that has the colour."""
    has_it = (frames[:, ::2, ::2] == color).all(-1).reshape(len(frames), -1)
    return np.array(divmod(has_it.argmax(1), env.SIDE)).T


def towards_the_goal(frames):
    return 50.0 * np.sign(place(frames, env.WHITE) - place(frames, env.GREEN)) @ np.array(env.MOVES).T


def first_frame(env_id, seed):
    frame, _ = gym.make(env_id).reset(seed=seed)
    return frame


@pytest.mark.parametrize(
    ("env_id", "actions", "rewards"),
    [
        (MAZE, [DOWN, RIGHT, RIGHT, UP], [0, 0, 0, 10]),
        (MAZE, [UP, LEFT, RIGHT], [0, 0, -1]),
        (HARMLESS_MAZE, [RIGHT, RIGHT], [0, 10]),
        (MAZE, [LEFT] * 8, [0] * 8),
    ],
)
def test_rewards_and_endings(env_id, actions, rewards):
    maze = gym.make(env_id)
    maze.reset(seed=0)
    maze.unwrapped.scene = maze.unwrapped.scene._replace(agent=(0, 0), goal=(0, 2), red=((0, 1), (3, 3)))
    steps = [maze.step(action) for action in actions]
    assert [step[1] for step in steps] == rewards
    assert [step[2] or step[3] for step in steps] == [False] * (len(actions) - 1) + [True]


def test_a_level_has_one_layout_and_a_background_of_its_own():
    first = first_frame(MAZE, 1)
    assert (first == first_frame(MAZE, 1)).all()
    assert (first != first_frame(MAZE, 2)).any(-1).mean() > 0.7

    plain = first_frame(PLAIN_MAZE, 1)
    assert (plain == np.where(first.max(-1, keepdims=True) == 255, first, 0)).all()
    assert plain.any(-1).sum() == 4 * 4


def test_each_shift_moves_only_a_policy_that_looks_at_that_thing():
    scenes = [maze.scene for maze in measures.start(Task(MAZE), 50)]
    by_goal = measures.shifts(towards_the_goal, scenes)
    by_red = measures.shifts(lambda frames: np.tile(place(frames, env.RED), 2).astype(float), scenes)
    assert [by_goal[f"{name}_kl"] > 0 for name in ("background", "red", "goal")] == [False, False, True]
    assert [by_red[f"{name}_mass"] > 0 for name in ("background", "red", "goal")] == [False, True, False]


def test_a_shift_is_the_kl_and_the_mass_that_moves():
    outputs = iter(np.log([[[0.7, 0.3]], [[0.2, 0.8]], [[0.7, 0.3]], [[0.7, 0.3]]]))
    [maze] = measures.start(Task(MAZE), 1)
    known = measures.shifts(lambda _: next(outputs), [maze.scene])
    assert known["background_kl"] == pytest.approx(stats.entropy([7, 3], [2, 8]))
    assert known["background_mass"] == pytest.approx(0.5)


def test_a_swap_gives_each_head_the_other_agents_features(monkeypatch):
    def network(probabilities, gain):
        return SimpleNamespace(encoder=lambda _: torch.tensor([probabilities]).log(), actor=lambda x: gain * x)

    monkeypatch.setattr(measures, "EPISODES", 2)
    networks = [network([0.7, 0.3], gain=1), network([0.2, 0.8], gain=2)]
    expected = (stats.entropy([7, 3], [2, 8]) + stats.entropy([4, 64], [49, 9])) / 2
    assert measures.swaps(networks, Task(MAZE))["swap_kl"] == pytest.approx(expected)


def test_training_and_unseen_returns_come_from_their_own_levels(monkeypatch):
    monkeypatch.setattr(measures, "EPISODES", 60)
    known = [first_frame(HARMLESS_MAZE, level) for level in (7, 8, 9)]

    def knows(frame):
        return any((frame == other).all(-1).mean() > 0.5 for other in known)

    def by_heart(frames):
        return towards_the_goal(frames) * np.where(list(map(knows, frames)), 1, -1)[:, None]

    result = measures.measure(by_heart, Task(HARMLESS_MAZE, start_level=7, num_levels=3), Task(HARMLESS_MAZE))
    assert (result["train"], result["unseen"]) == (10, 0)


def test_a_runs_env_options_reach_the_measures(monkeypatch):
    monkeypatch.setattr(measures, "EPISODES", 60)
    harmless = Task(MAZE, options={"red_reward": 0})
    assert measures.mean_return(towards_the_goal, Task(MAZE)) < 10
    assert measures.mean_return(towards_the_goal, harmless) == 10
    assert measures.mean_return(towards_the_goal, ppo.with_options(harmless, {"max_episode_steps": 1})) < 5


def test_the_t_intervals():
    half = 4.3027 / 3**0.5
    assert student(np.array([1.0, 2, 3])) == pytest.approx((2, 2 - half, 2 + half), abs=1e-3)
    half = 2.7764 * (2 / 3) ** 0.5  # equal variances and sizes give 4 degrees of freedom
    assert student(np.array([4.0, 5, 6]), np.array([1.0, 2, 3])) == pytest.approx((3, 3 - half, 3 + half), abs=1e-3)


def test_stability_looks_only_after_the_best_tenth():
    returns = [1, 2, 9, 8, 5, 7, 8, 8, 8, 8]
    rows = pd.DataFrame({"global_step": range(1, 11), "train_return": returns, "train_episodes": 1})
    assert tables.lowest_after_best(rows) == (9, 5)


@pytest.mark.slow
def test_the_plan_has_its_seeds_and_the_papers_number_of_gradient_steps(tmp_path):
    runs = settings(tmp_path, f"--preset maze --methods ppo '{LONG}'")
    counts = {("ppo", MAZE): 10, ("ppo", PLAIN_MAZE): 5, ("ppo", HARMLESS_MAZE): 5, ("dualadv-long", MAZE): 2}
    assert Counter((run.exp_name, run.env_id) for run in runs) == counts
    long = next(run for run in runs if run.exp_name == "dualadv-long")
    assert 73_000 <= dual.num_iterations(long) * long.update_epochs * long.num_minibatches < 74_000


@pytest.mark.slow
def test_the_report_draws_every_part_and_names_what_it_leaves_out(tmp_path, monkeypatch):
    film = Mock(wraps=report.pictures.side_by_side)
    monkeypatch.setattr(report.pictures, "side_by_side", film)
    monkeypatch.setattr(measures, "EPISODES", 8)
    cases = [("ppo", MAZE, 1), ("ppo", MAZE, 2), ("ppo", PLAIN_MAZE, 1), ("ppo", HARMLESS_MAZE, 1)]
    cases += [("a|b", MAZE, 1), ("dualadv-long", MAZE, 1)]
    folders = {case: tmp_path / str(number) for number, case in enumerate(cases)}
    for (method, env_id, seed), folder in folders.items():
        train(ppo if method == "ppo" else dual, folder, f"--env-id {env_id} --seed {seed}")
    report.write_report(folders | {("ppo", MAZE, 3): tmp_path / "none"}, tmp_path)

    page = (tmp_path / "report.md").read_text(encoding="utf-8")
    runs = pd.read_csv(tmp_path / "maze.csv")
    assert list(film.call_args.args[0]) == ["ppo", "a|b"]  # those that trained on the maze that is filmed
    assert len(runs) == 6
    assert "seed 3, is left out" in page
    assert "| a\\|b | 1 |" in page
    assert f"| ppo | 2 | {runs['train'][:2].mean():.2f}" in page
    assert all(imageio.imread(tmp_path / f).size for f in ("returns.png", "shifts.png", "stability.png", "agents.gif"))
