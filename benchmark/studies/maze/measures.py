"""What a trained maze policy scores, and how far it shifts when one thing in the frame changes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from scipy.special import log_softmax

from benchmark.maze.env import EPISODE_STEPS, Cell, Maze, Scene, draw, random_background, shuffled_cells
from ppo_procgen import Task, registered_id

EPISODES = 1000
FIRST_UNSEEN_LEVEL = 10**9
Policy = Callable[[np.ndarray], np.ndarray]  # from frames to logits


def as_policy(network: torch.nn.Module) -> Policy:
    return lambda frames: network(torch.from_numpy(frames))[0].numpy()


def free_cells(scene: Scene, rng: np.random.Generator) -> list[Cell]:
    taken = {scene.agent, scene.goal, *scene.red}
    return [cell for cell in shuffled_cells(rng) if cell not in taken]


def other_background(scene: Scene, rng: np.random.Generator) -> Scene:
    return scene._replace(background=random_background(rng))


def other_red_cells(scene: Scene, rng: np.random.Generator) -> Scene:
    return scene._replace(red=tuple(free_cells(scene, rng)[: len(scene.red)]))


def other_goal(scene: Scene, rng: np.random.Generator) -> Scene:
    return scene._replace(goal=free_cells(scene, rng)[0])


CHANGES = {"background": other_background, "red": other_red_cells, "goal": other_goal}


def start(task: Task, count: int) -> list[Maze]:
    """Mazes on the task's levels, in turn. A task with all levels gets some that no run trains on."""
    options = gym.spec(registered_id(task.env_id).rpartition(":")[2]).kwargs | task.options
    options.pop("max_episode_steps", None)
    mazes = []
    for index in range(count):
        level = task.start_level + index % task.num_levels if task.num_levels else FIRST_UNSEEN_LEVEL + index
        maze = Maze(**options)
        maze.reset(seed=level)
        mazes.append(maze)
    return mazes


def first_scenes(task: Task) -> list[Scene]:
    return [maze.scene for maze in start(task, EPISODES)]


def frames_of(scenes: list[Scene]) -> np.ndarray:
    return np.stack([draw(scene) for scene in scenes])


def log_probs(policy: Policy, scenes: list[Scene]) -> np.ndarray:
    return log_softmax(policy(frames_of(scenes)).astype(float), axis=-1)


@dataclass
class Episode:
    maze: Maze
    scenes: list[Scene]
    score: float = 0.0
    has_ended: bool = False

    def step(self, action: int) -> None:
        _, reward, self.has_ended, _, _ = self.maze.step(action)
        self.score += reward
        self.scenes.append(self.maze.scene)


def play(policy: Policy, task: Task, count: int) -> list[Episode]:
    """With sampled actions."""
    rng = np.random.default_rng(0)
    episodes = [Episode(maze, [maze.scene]) for maze in start(task, count)]
    for _ in range(task.options.get("max_episode_steps", EPISODE_STEPS)):
        playing = [episode for episode in episodes if not episode.has_ended]
        if not playing:
            break
        logprobs = log_probs(policy, [episode.maze.scene for episode in playing])
        actions = (logprobs + rng.gumbel(size=logprobs.shape)).argmax(-1)
        for episode, action in zip(playing, actions):
            episode.step(action)
    return episodes


def mean_return(policy: Policy, task: Task) -> float:
    return float(np.mean([episode.score for episode in play(policy, task, EPISODES)]))


def distances(name: str, before: np.ndarray, after: np.ndarray) -> dict[str, float]:
    """From log-probabilities: KL(before ‖ after), and the probability mass that moves, which entropy distorts less."""
    kl = (np.exp(before) * (before - after)).sum(-1).mean()
    mass = np.abs(np.exp(before) - np.exp(after)).sum(-1).mean() / 2
    return {f"{name}_kl": kl, f"{name}_mass": mass}


def shifts(policy: Policy, scenes: list[Scene]) -> dict[str, float]:
    rng = np.random.default_rng(0)
    before = log_probs(policy, scenes)
    result = {"entropy": -(np.exp(before) * before).sum(-1).mean()}
    for name, change in CHANGES.items():
        after = log_probs(policy, [change(scene, rng) for scene in scenes])
        result |= distances(name, before, after)
    return result


def measure(policy: Policy, train: Task, test: Task) -> dict[str, float]:
    """Every policy meets the same unseen levels. Shifts are taken on their first frames."""
    shifted = shifts(policy, first_scenes(test))
    return {"train": mean_return(policy, train), "unseen": mean_return(policy, test), **shifted}


def swaps(networks: list[Any], test: Task) -> dict[str, float]:
    """How far each agent's encoder moves its opponent's policy (Eq. 17), on the first frames of the unseen levels."""
    frames = torch.from_numpy(frames_of(first_scenes(test)))
    features = [network.encoder(frames) for network in networks]

    def heads_on(inputs: list[torch.Tensor]) -> np.ndarray:
        logits = [network.actor(x).double().numpy() for network, x in zip(networks, inputs)]
        return log_softmax(logits, axis=-1)

    return distances("swap", heads_on(features), heads_on(features[::-1]))
