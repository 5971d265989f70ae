"""MiniGrid's own view as pixels: --env-id benchmark.minigrid_pixels:MiniGridPixels-v0. Needs the `minigrid` extra."""

from typing import Any

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper


def make(**options: Any) -> gym.Env:
    env = gym.make("MiniGrid-Empty-Random-6x6-v0", **options)
    return ImgObsWrapper(RGBImgPartialObsWrapper(env, tile_size=4))


gym.register("MiniGridPixels-v0", make)
