"""Tiny Gymnasium envs whose return tells what was played. Importing this registers them."""

import gymnasium as gym
import numpy as np

PIXELS = gym.spaces.Box(0, 255, (8, 8, 3), np.uint8)


class Pays(gym.Env):
    """Shows one shade, and pays the action and a bonus at each step. A level lasts 1 + level % longest steps."""

    action_space = gym.spaces.Discrete(4)

    def __init__(self, shade=100, bonus=0, longest=5, space=PIXELS, follows_seed=True):
        self.shade, self.bonus, self.longest, self.follows_seed = shade, bonus, longest, follows_seed
        self.observation_space = space

    def frame(self):
        shade = self.shade if self.follows_seed else np.random.randint(256)
        return np.full(self.observation_space.shape, shade, self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        self.left = 1 + seed % self.longest
        return self.frame(), {}

    def step(self, action):
        self.left -= 1
        return self.frame(), float(action + self.bonus), not self.left, False, {}


def normalised(shade=100):
    """Trained on 100, it shows any brighter shade as white. If it learned on, that would soon be 100 again."""
    env = gym.wrappers.NormalizeObservation(Pays(shade, space=gym.spaces.Box(-np.inf, np.inf, PIXELS.shape)))
    return gym.wrappers.TransformObservation(env, lambda x: (100 + 20 * x).clip(0, 255).astype(np.uint8), PIXELS)


gym.register("Pays-v0", Pays, disable_env_checker=True)
gym.register("PaysUnseeded-v0", Pays, disable_env_checker=True, kwargs={"follows_seed": False})
gym.register("PaysNormalised-v0", normalised, disable_env_checker=True)
gym.register("PaysVector-v0", Pays, disable_env_checker=True, kwargs={"space": gym.spaces.Discrete(256)})
