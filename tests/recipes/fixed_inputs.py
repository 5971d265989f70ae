"""The inputs on which each method's authors' code gave the numbers in authors.json. docs/algorithms.md names it.

They come from NumPy's RandomState, whose numbers never change, and each is seeded by its name.
"""

import zlib

import numpy as np

STEPS = 6
ENVS = 2
ACTIONS = 15
FRAME = (4, 4, 3)


def generator(name):
    return np.random.RandomState(zlib.crc32(name.encode()))


def normal(name, *shape):
    return generator(name).normal(size=shape).astype(np.float32)


def frames(name, *shape):
    return generator(name).randint(256, size=shape).astype(np.uint8)


def weight(name, *shape):
    return 0.1 * normal(name, *shape)


def projection(name, array):
    """One number that depends on every entry of the array."""
    return float((np.asarray(array, np.float64) * normal(f"direction of {name}", *array.shape)).sum())


def rollout():
    """(steps, envs, ...) arrays, which put the ratios and the values on both sides of their clipping."""
    values = normal("values", STEPS, ENVS) / 2
    advantages = normal("advantages", STEPS, ENVS)
    return {
        "frames": frames("frames", STEPS, ENVS, *FRAME),
        "actions": generator("actions").randint(ACTIONS, size=(STEPS, ENVS)),
        "logprobs": normal("logprobs", STEPS, ENVS) / 2 - 2.7,
        "values": values,
        "advantages": advantages,
        "returns": values + advantages,
    }


def level_rollout(name, first_level, num_levels):
    """(12 steps, 3 envs) levels, advantages and dones. One env's episode ends with the rollout."""
    dones = generator(f"{name} dones").random_sample((12, 3)) < 0.3
    dones[-1] = [True, False, False]
    episodes = dones.cumsum(0) - dones
    drawn = first_level + generator(f"{name} levels").randint(num_levels, size=(12, 3))
    return np.take_along_axis(drawn, episodes, 0), normal(f"{name} advantages", 12, 3), dones


def bandit_return(update, choice):
    """The mean return of the rollout that follows an update with this augmentation."""
    return 0.02 * choice + 0.1 * float(normal(f"return {update}", 1)[0]) - 0.001 * update
