"""A maze after Figure 3(b) of the dual-agent paper: --env-id benchmark.maze.env:Maze-v0"""

from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

SIDE = 4  # cells
PIXELS_PER_CELL = 2
GOAL_REWARD = 10.0
EPISODE_STEPS = 8
GREEN = (0, 255, 0)
WHITE = (255, 255, 255)
RED = (255, 0, 0)
BRIGHTEST_BACKGROUND = 160
MOVES = ((0, -1), (-1, 0), (0, 1), (1, 0))  # left, up, right, down
STICK_MOVES = tuple((down, right) for right in (-1, 0, 1) for down in (1, 0, -1))  # in Procgen's order
BUTTONS = "DAWSQE"

Cell = tuple[int, int]


class Scene(NamedTuple):
    agent: Cell
    goal: Cell
    red: tuple[Cell, ...]
    background: np.ndarray  # (SIDE, SIDE, 3)


def random_background(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(BRIGHTEST_BACKGROUND + 1, size=(SIDE, SIDE, 3), dtype=np.uint8)


def shuffled_cells(rng: np.random.Generator) -> list[Cell]:
    return [divmod(cell, SIDE) for cell in rng.permutation(SIDE**2).tolist()]


def within_walls(place: int) -> int:
    return min(max(place, 0), SIDE - 1)


def draw(scene: Scene) -> np.ndarray:
    cells = scene.background.copy()
    for cell in scene.red:
        cells[cell] = RED
    cells[scene.goal] = WHITE
    cells[scene.agent] = GREEN
    return cells.repeat(PIXELS_PER_CELL, 0).repeat(PIXELS_PER_CELL, 1)


class Maze(gym.Env):
    """Reach the white goal. A red cell with a reward ends the episode; one whose reward is 0 is only paint."""

    moves: tuple[Cell, ...] = MOVES

    def __init__(self, red_reward: float = -1.0, backgrounds: bool = True) -> None:
        self.red_reward = red_reward
        self.backgrounds = backgrounds
        self.observation_space = gym.spaces.Box(0, 255, (SIDE * PIXELS_PER_CELL, SIDE * PIXELS_PER_CELL, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(len(self.moves))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        agent, goal, *red = shuffled_cells(self.np_random)[:4]
        background = random_background(self.np_random)
        if not self.backgrounds:
            background[:] = 0
        self.scene = Scene(agent, goal, tuple(red), background)
        return draw(self.scene), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        row, column = self.scene.agent
        down, right = self.moves[action]
        agent = (within_walls(row + down), within_walls(column + right))
        self.scene = self.scene._replace(agent=agent)

        reward = 0.0
        if agent == self.scene.goal:
            reward = GOAL_REWARD
        elif agent in self.scene.red:
            reward = self.red_reward
        return draw(self.scene), reward, reward != 0, False, {}


class StickMaze(Maze):
    """With Procgen's 15 actions: the stick moves in eight directions, and six buttons do nothing.

    Maze itself has no geometry to use, as any two of its moves are equally far apart on the stick.
    """

    moves = STICK_MOVES + ((0, 0),) * len(BUTTONS)

    def get_combos(self) -> list[tuple[str, ...]]:
        stick = [(*x, *y) for x in (["LEFT"], [], ["RIGHT"]) for y in (["DOWN"], [], ["UP"])]
        return stick + [(button,) for button in BUTTONS]


VARIANTS: dict[str, dict[str, Any]] = {
    "Maze-v0": {},
    "PlainMaze-v0": {"backgrounds": False},
    "HarmlessMaze-v0": {"red_reward": 0.0},
}
for name, options in VARIANTS.items():
    gym.register(name, f"{__name__}:Maze", max_episode_steps=EPISODE_STEPS, kwargs=options)
gym.register("StickMaze-v0", f"{__name__}:StickMaze", max_episode_steps=EPISODE_STEPS)
