"""The two toy tasks of the WPO and SPO slides. Train on one with `--env-id benchmark.wpo_spo_envs:NChain-v0`."""

from typing import Any

import gymnasium as gym

LEFT, RIGHT, PICKUP = range(3)
FORWARD, BACK = range(2)
GRID_WORLD_COSTS = "0,1,4\n1,0,4\n4,4,0\n"  # slide 17, in the order left, right, pickup


class GridWorld(gym.Env):
    """Seven cells in a row, starting in the middle, with a prize of 5 at the left end and 10 at the right.

    A move costs 1 and a pickup on a plain cell costs 3. Picking up a prize ends the episode, so the best return is 7,
    and settling for the left prize returns 2. The slides do not give their layout; this one is ours.
    """

    PRIZES = {0: 5.0, 6: 10.0}

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Discrete(7)
        self.action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.cell = 3
        return self.cell, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        if action == PICKUP:
            return self.cell, self.PRIZES.get(self.cell, -3.0), self.cell in self.PRIZES, False, {}
        self.cell = max(self.cell - 1, 0) if action == LEFT else min(self.cell + 1, 6)
        return self.cell, -1.0, False, False, {}


class NChain(gym.Env):
    """Five states. Back pays 2 and returns to the start; forward pays 10 in the last one. One action in five slips."""

    def __init__(self) -> None:
        self.observation_space = gym.spaces.Discrete(5)
        self.action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.state = 0
        return self.state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        slips = self.np_random.random() < 0.2
        if (action == BACK) != slips:
            self.state = 0
            reward = 2.0
        elif self.state == 4:
            reward = 10.0
        else:
            self.state += 1
            reward = 0.0
        return self.state, reward, False, False, {}


gym.register("GridWorld-v0", entry_point=f"{__name__}:GridWorld", max_episode_steps=10)
gym.register("NChain-v0", entry_point=f"{__name__}:NChain", max_episode_steps=1000)
