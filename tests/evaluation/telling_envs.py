"""Tiny Gymnasium envs whose return tells what was played. Importing this registers them."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

PIXELS = spaces.Box(0, 255, (8, 8, 3), np.uint8)
VECTORS = spaces.Box(-np.inf, np.inf, (2,), np.float32)


class Level(gym.Env):
    """One step, which pays the level's number modulo 1000, plus a bonus."""

    action_space = spaces.Discrete(3)

    def __init__(self, bonus=0.0, observations=PIXELS, follows_seed=True):
        self.bonus = float(bonus)
        self.observation_space = observations
        self.follows_seed = follows_seed

    def observation(self):
        rng = self.np_random if self.follows_seed else np.random
        return (255 * rng.random(self.observation_space.shape)).astype(self.observation_space.dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = seed
        return self.observation(), {}

    def step(self, action):
        return self.observation(), self.level % 1000 + self.bonus, True, False, {}


class PaysWhatItShows(gym.Wrapper):
    """Pays the first number of the observation that the agent acted on."""

    def reset(self, **options):
        self.shown, info = self.env.reset(**options)
        return self.shown, info

    def step(self, action):
        observation, _, *rest = self.env.step(action)
        return observation, float(self.shown.flat[0]), *rest


class Shifted(Level):
    """Shows its level's number, modulo 1000, plus the bonus."""

    def observation(self):
        return np.full(self.observation_space.shape, self.level % 1000 + self.bonus, np.float32)


def normalised(bonus=0.0):
    return PaysWhatItShows(gym.wrappers.NormalizeObservation(Shifted(bonus, VECTORS)))


def normalised_pixels(bonus=0.0):
    env = gym.wrappers.NormalizeObservation(Shifted(bonus, spaces.Box(-np.inf, np.inf, PIXELS.shape, np.float32)))
    return PaysWhatItShows(gym.wrappers.TransformObservation(env, as_pixels, PIXELS))


def as_pixels(frame):
    return (100 + 10 * frame).clip(0, 255).astype(np.uint8)


ENVS = {
    "TellsLevel": (Level, {}),
    "TellsWide": (Level, {"observations": spaces.Box(0, 255, (8, 16, 3), np.uint8)}),
    "TellsNothing": (Level, {"follows_seed": False}),
    "TellsVector": (Level, {"observations": VECTORS}),
    "TellsNormalised": (normalised, {}),
    "TellsNormalisedPixels": (normalised_pixels, {}),
}
for name, (maker, options) in ENVS.items():
    gym.register(f"{name}-v0", maker, disable_env_checker=True, kwargs=options)
