"""A test of memory: --env-id benchmark.cue_env:Cue-v0 --env-options delay=3"""

import gymnasium as gym
import numpy as np

SHAPE = (8, 8, 3)
CUES = ((255, 0, 0), (0, 0, 255))
WAIT = (0, 0, 0)
CHOOSE = (0, 255, 0)


class Cue(gym.Env):
    """The first frame is red or blue. Black frames follow, and the frame `delay` steps after the first is green.

    The action on the green frame ends the episode. It earns 1 if it names the cue, so without memory the mean is 0.5.
    """

    def __init__(self, delay: int = 3) -> None:
        if type(delay) is not int or delay < 1:
            raise ValueError(f"delay must be a whole number of at least 1, not {delay!r}")
        self.delay = delay
        self.observation_space = gym.spaces.Box(0, 255, SHAPE, np.uint8)
        self.action_space = gym.spaces.Discrete(len(CUES))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.cue = self.np_random.integers(len(CUES))
        self.time = 0
        return np.full(SHAPE, CUES[self.cue], np.uint8), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.time += 1
        done = self.time > self.delay
        reward = float(done and action == self.cue)
        colour = CHOOSE if self.time == self.delay else WAIT
        return np.full(SHAPE, colour, np.uint8), reward, done, False, {}


gym.register("Cue-v0", f"{__name__}:Cue")
