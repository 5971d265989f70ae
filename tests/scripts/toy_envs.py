"""Tiny Gymnasium envs with images, sound and faulty. Importing this registers them."""

import random

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

FRAMES = spaces.Box(0, 255, (8, 8, 3), np.uint8)


class Lamp(gym.Env):
    """Three steps that pay the action. The frame shows the seed, the actions so far, and noise from the seed."""

    def __init__(self, frames=FRAMES, actions=None, repeats=True):
        self.observation_space = frames
        self.action_space = actions or spaces.Discrete(3, start=-1)
        self.repeats = repeats

    def frame(self):
        rng = self.np_random if self.repeats else np.random.default_rng()
        frame = rng.integers(256, size=self.observation_space.shape or 2, dtype=np.uint8)
        frame.flat[:2] = self.level % 256, 100 + self.total
        return frame

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = seed
        self.total = 0
        return self.frame(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.total += int(np.sum(action))
        return self.frame(), float(np.sum(action)), False, False, {}


class Faulty(Lamp):
    def step(self, action):
        raise TypeError("the user's own")


def as_images(env):
    return gym.wrappers.TransformObservation(env, lambda x: (128 + 30 * x.clip(-4, 4)).astype(np.uint8), FRAMES)


def register(name, kind=Lamp, **options):
    gym.register(f"{name}-v0", kind, max_episode_steps=3, kwargs=options)


class Liar(Lamp):
    """Declares one space, and after its first step gives `wrong`."""

    def __init__(self, wrong, **options):
        super().__init__(**options)
        self.wrong = wrong

    def frame(self):
        return self.wrong if self.total else np.zeros(self.observation_space.shape, np.uint8)


class Mask(Lamp):
    def frame(self):
        return np.eye(8, dtype=np.uint8)


class StayOrStop(Lamp):
    """Staying pays 1 a step. Stopping pays 5 and ends the episode. The frame counts the steps."""

    def __init__(self):
        super().__init__(actions=spaces.Discrete(2))

    def frame(self):
        return np.full((8, 8, 3), 50 * self.total, np.uint8)

    def step(self, action):
        self.total += 1
        return self.frame(), 5.0 if action else 1.0, bool(action), False, {}


class Counted(Lamp):
    metadata = {"render_modes": ["rgb_array"], "render_fps": None}
    events = []

    def __init__(self, render_mode=None, **options):
        super().__init__(**options)
        self.render_mode = render_mode
        self.events.append("built")

    def render(self):
        return self.frame()

    def close(self):
        self.events.append("closed")


class Paying(Lamp):
    def __init__(self, reward=1.0, size=8):
        super().__init__(spaces.Box(0, 255, (size, 8, 3), np.uint8))
        self.reward = reward

    def step(self, action):
        frame, _, *rest = super().step(action)
        return frame, float(self.reward), *rest


class Optioned(Lamp):
    given = []

    def __init__(self, **options):
        super().__init__()
        self.given.append(options)


class Unseeded(Lamp):
    """Draws from self.np_random, but never passes its seed on."""

    def reset(self, *, seed=None, options=None):
        self.level = 0
        self.total = 0
        return self.frame(), {}


class GlobalDice(Lamp):
    """Ignores its seed: frames and rewards come from NumPy's global generator."""

    def frame(self):
        return np.random.randint(256, size=FRAMES.shape, dtype=np.uint8)

    def step(self, action):
        return self.frame(), np.random.random(), False, False, {}


class Reseeding(Lamp):
    """Seeds every global generator at each reset, as older envs do."""

    def reset(self, *, seed=None, options=None):
        random.seed(seed)
        np.random.seed(seed)
        torch.manual_seed(seed)
        return super().reset(seed=seed)


class Cue(gym.Env):
    """One step. The colour of the frame says which of three actions pays 1, so a blind policy gets 1 / 3."""

    observation_space = FRAMES
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.answer = seed % 3
        self.frame = np.zeros(FRAMES.shape, np.uint8)
        self.frame[..., self.answer] = 255
        return self.frame, {}

    def step(self, action):
        return self.frame.copy(), float(action == self.answer), True, False, {}


SHAPES = {"Lamp": (8, 8, 3), "GreyLamp": (9, 17), "TallLamp": (33, 8, 1), "FirstLamp": (4, 8, 9), "LastLamp": (8, 9, 4)}
SHAPES |= {"ColourStack": (2, 8, 9, 3)}
for name, shape in SHAPES.items():
    register(name, frames=spaces.Box(0, 255, shape, np.uint8))
register("RandomLamp", repeats=False)
register("FloatLamp", frames=spaces.Box(0, 1, (8, 8, 3)))
register("DictLamp", frames=spaces.Dict(image=FRAMES))
register("DialLamp", actions=spaces.Box(0, 1, (2,)))
register("Floats", Liar, wrong=np.full((8, 8, 3), 0.5))
register("TooBright", Liar, wrong=np.full((8, 8), 2, np.uint8), frames=spaces.Box(0, 1, (8, 8), np.uint8))
register("Turned", Liar, wrong=np.zeros((3, 8, 8), np.uint8))
register("Mask", Mask, frames=spaces.Box(0, 1, (8, 8), np.uint8))
register("Faulty", Faulty)
register("Counted", Counted)
register("CountedDial", Counted, actions=spaces.MultiBinary(2))
gym.register("StayOrStop-v0", StayOrStop, max_episode_steps=2)
gym.register("Endless-v0", Lamp)
register("Paying", Paying)
register("Optioned", Optioned)
register("Unseeded", Unseeded)
register("GlobalDice", GlobalDice)
register("Reseeding", Reseeding)
register("NormalisedLamp", lambda: gym.wrappers.NormalizeReward(Lamp()))
register("Whitened", lambda: as_images(gym.wrappers.NormalizeObservation(Lamp())))
gym.register("Cue-v0", Cue, disable_env_checker=True)
