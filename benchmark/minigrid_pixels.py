"""MiniGrid's own view as pixels: --env-id benchmark.minigrid_pixels:MiniGridPixels-v0. Needs the `minigrid` extra."""

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper


def make(**options: object) -> gym.Env:
    return ImgObsWrapper(RGBImgPartialObsWrapper(gym.make("MiniGrid-Empty-Random-6x6-v0"), tile_size=4))


gym.register("MiniGridPixels-v0", make)
