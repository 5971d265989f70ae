"""What a trained maze policy scores, and how far it shifts when one thing in the frame changes."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from scipy.special import log_softmax

from benchmark.evaluation.episodes import Policy
from benchmark.maze.env import EPISODE_STEPS, SIDE, Maze, Scene, draw, random_background

EPISODES, FIRST_UNSEEN_LEVEL = 1000, 10**9


def other_cells(scene: Scene, count: int, rng: np.random.Generator) -> tuple:
    taken = {scene.agent, scene.goal, *scene.red}
    cells = (divmod(cell, SIDE) for cell in rng.permutation(SIDE**2).tolist())
    return tuple(cell for cell in cells if cell not in taken)[:count]


CHANGES: dict[str, Callable[[Scene, np.random.Generator], Scene]] = {
    "background": lambda scene, rng: scene._replace(background=random_background(rng)),
    "red": lambda scene, rng: scene._replace(red=other_cells(scene, len(scene.red), rng)),
    "goal": lambda scene, rng: scene._replace(goal=other_cells(scene, 1, rng)[0]),
}


def start(env_id: str, levels: Any) -> list[Maze]:
    mazes = [Maze(**gym.spec(env_id.rpartition(":")[2]).kwargs) for _ in levels]
    for maze, level in zip(mazes, levels):
        maze.reset(seed=int(level))
    return mazes


def log_probs(policy: Policy, scenes: list[Scene]) -> np.ndarray:
    return log_softmax(policy(np.stack([draw(scene) for scene in scenes])).astype(float), axis=-1)


def play(policy: Policy, mazes: list[Maze]) -> tuple[np.ndarray, list[list[Scene]]]:
    """Each maze's return under sampled actions, and the scenes of its episode."""
    rng, playing = np.random.default_rng(0), list(range(len(mazes)))
    returns, films = np.zeros(len(mazes)), [[maze.scene] for maze in mazes]
    for _ in range(EPISODE_STEPS):
        if playing:
            logprobs = log_probs(policy, [mazes[i].scene for i in playing])
            for i, action in zip(list(playing), (logprobs + rng.gumbel(size=logprobs.shape)).argmax(-1)):
                _, reward, ended, _, _ = mazes[i].step(action)
                returns[i] += reward
                films[i].append(mazes[i].scene)
                if ended:
                    playing.remove(i)
    return returns, films


def distances(before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """From log-probabilities: KL(before ‖ after), and the probability mass that moves, which entropy distorts less."""
    mass = np.abs(np.exp(before) - np.exp(after)).sum(-1).mean() / 2
    return {"kl": (np.exp(before) * (before - after)).sum(-1).mean(), "mass": mass}


def shifts(policy: Policy, scenes: list[Scene]) -> dict[str, float]:
    before, rng = log_probs(policy, scenes), np.random.default_rng(0)
    result = {"entropy": -(np.exp(before) * before).sum(-1).mean()}
    for name, change in CHANGES.items():
        after = log_probs(policy, [change(scene, rng) for scene in scenes])
        result |= {f"{name}_{unit}": value for unit, value in distances(before, after).items()}
    return result


def measure(policy: Policy, args: Any) -> dict[str, float]:
    """Every policy meets the same unseen levels. Shifts are taken on their first frames."""
    unseen = start(args.env_id, FIRST_UNSEEN_LEVEL + np.arange(EPISODES))
    training = start(args.env_id, args.start_level + np.arange(EPISODES) % (args.num_levels or EPISODES))
    shifted = shifts(policy, [maze.scene for maze in unseen])
    return {"train": play(policy, training)[0].mean(), "unseen": play(policy, unseen)[0].mean(), **shifted}


def swaps(networks: list[Any], env_id: str) -> dict[str, float]:
    """How far each agent's encoder moves its opponent's policy (Eq. 17), on the first frames of the unseen levels."""
    frames = np.stack([draw(maze.scene) for maze in start(env_id, FIRST_UNSEEN_LEVEL + np.arange(EPISODES))])
    features = [network.encoder(torch.from_numpy(frames)) for network in networks]
    own, swapped = (
        log_softmax([network.actor(x).double().numpy() for network, x in zip(networks, order)], axis=-1)
        for order in (features, features[::-1])
    )
    return {f"swap_{unit}": value for unit, value in distances(own, swapped).items()}
