"""Tiny Gymnasium envs with images. Importing this registers them."""

import gymnasium as gym
import numpy as np
import torch


class Lamp(gym.Env):
    """Three steps that each pay the action, or `reward`. The frame shows the seed, the actions so far, and noise."""

    action_space = gym.spaces.Discrete(3, start=-1)

    def __init__(self, shape=(8, 8, 3), reward=None, follows_seed=True, seeds_torch=False):
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.reward = reward
        self.follows_seed = follows_seed
        self.seeds_torch = seeds_torch

    def frame(self):
        frame = self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8)
        frame.flat[:2] = self.level % 256, 100 + self.total
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.follows_seed else None)
        if self.seeds_torch:
            torch.manual_seed(seed)
        self.level = seed
        self.total = 0
        return self.frame(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.total += action
        return self.frame(), self.reward or action, False, False, {}


class StayOrStop(Lamp):
    """Staying pays 1 a step. Stopping pays 5 and ends the episode. The frame counts the steps."""

    action_space = gym.spaces.Discrete(2)

    def step(self, action):
        self.total += 1
        return self.frame(), 5.0 if action else 1.0, bool(action), False, {}


class Colour(Lamp):
    """One step. The colour of the frame says which of three actions pays 1, so a blind policy gets 1 / 3."""

    def frame(self):
        return np.full((8, 8, 3), 255 * np.eye(3)[self.level % 3], np.uint8)

    def step(self, action):
        return self.frame(), float(action + 1 == self.level % 3), True, False, {}


gym.register("Lamp-v0", Lamp, max_episode_steps=3, disable_env_checker=True)
gym.register("NormalisedLamp-v0", lambda: gym.wrappers.NormalizeReward(Lamp()), max_episode_steps=3)
gym.register("StayOrStop-v0", StayOrStop, max_episode_steps=2)
gym.register("Colour-v0", Colour)
