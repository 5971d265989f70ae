"""The maze, and the two toy tasks of the WPO slides."""

import gymnasium as gym
import numpy as np
import pytest

from benchmark import wpo_spo_envs as envs

LEFT, UP, RIGHT, DOWN = range(4)


@pytest.mark.parametrize(
    ("name", "actions", "rewards"),
    [
        ("maze.env:Maze-v0", [DOWN, RIGHT, RIGHT, UP], [0, 0, 0, 10]),
        ("maze.env:Maze-v0", [UP, LEFT, RIGHT], [0, 0, -1]),
        ("maze.env:HarmlessMaze-v0", [RIGHT, RIGHT], [0, 10]),
        ("maze.env:PlainMaze-v0", [LEFT] * 8, [0] * 8),
        ("wpo_spo_envs:GridWorld-v0", [envs.RIGHT] * 3 + [envs.PICKUP], [-1, -1, -1, 10]),
        ("wpo_spo_envs:GridWorld-v0", [envs.LEFT] * 4 + [envs.PICKUP], [-1, -1, -1, -1, 5]),
        ("wpo_spo_envs:GridWorld-v0", [envs.PICKUP] * 10, [-3] * 10),
    ],
)
def test_rewards_and_endings(name, actions, rewards):
    env = gym.make(f"benchmark.{name}")
    env.reset(seed=0)
    if "maze" in name:
        env.unwrapped.scene = env.unwrapped.scene._replace(agent=(0, 0), goal=(0, 2), red=((0, 1), (3, 3)))
    steps = [env.step(action) for action in actions]
    assert [step[1] for step in steps] == rewards
    assert [step[2] or step[3] for step in steps] == [False] * (len(actions) - 1) + [True]


@pytest.mark.parametrize(("action", "advance"), [(envs.FORWARD, 0.8), (envs.BACK, 0.2)])
def test_nchain_pays_its_stationary_rate(action, advance):
    env = envs.NChain()
    env.reset(seed=0)
    mean = np.mean([env.step(action)[1] for _ in range(20_000)])
    assert mean == pytest.approx(2 * (1 - advance) + 10 * advance**5, rel=0.04)  # 10 needs five advances in a row
