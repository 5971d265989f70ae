"""Play whole episodes with a policy, and measure how it shifts on twins of its frames.

A twin is the same level with other looks. Under the same actions it stays in step with the original.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_softmax

from benchmark.evaluation.envs import EnvMaker
from ppo_procgen import (
    PROCGEN_OPTIONS,
    Games,
    Group,
    Observation,
    RunError,
    Task,
    require,
    seed_everything,
    with_options,
)

TWIN_OPTIONS = {"background": "use_backgrounds", "assets": "use_monochrome_assets"}
ENVS_AT_ONCE = 64
FILM_FRAMES = 300

Logits = Callable[[np.ndarray], np.ndarray]  # (batch, height, width, colours) uint8 frames to (batch, actions) logits


@dataclass
class Still:
    """One step of an episode. The first view is the original, and the others are its twins."""

    frames: np.ndarray
    """(views, height, width, colours)"""
    probabilities: np.ndarray
    """(views, actions)"""


@dataclass
class Episodes:
    returns: np.ndarray
    means: dict[str, np.ndarray]
    """for each episode, the mean over its frames of entropy, and of TWIN_kl, TWIN_agreement and TWIN_entropy"""
    film: list[Still]
    """the start of the first episode"""


def twins_of(task: Task) -> dict[str, Task]:
    """Each has one of Procgen's options the other way round."""
    options = PROCGEN_OPTIONS | task.options
    return {name: with_options(task, {option: not options[option]}) for name, option in TWIN_OPTIONS.items()}


def frame_measures(logprobs: np.ndarray, twins: list[str]) -> dict[str, np.ndarray]:
    """From (views, batch, actions) log-probabilities, where the first view is the original."""
    logprobs = logprobs.clip(min=-1e30)  # a masked action has -inf, and 0 * inf is no number
    entropies = -(np.exp(logprobs) * logprobs).sum(-1)
    original = logprobs[0]
    measures = {"entropy": entropies[0]}
    for view, name in enumerate(twins, 1):
        measures[f"{name}_kl"] = (np.exp(original) * (original - logprobs[view])).sum(-1)
        measures[f"{name}_agreement"] = original.argmax(-1) == logprobs[view].argmax(-1)
        measures[f"{name}_entropy"] = entropies[view]
    return measures


def log_probabilities(policy: Logits, frames: np.ndarray) -> np.ndarray:
    logits = policy(frames).astype(float)
    require(not np.isnan(logits).any(), "the run's network gives NaN, so it has no policy to play")
    return log_softmax(logits, axis=-1)


def sample(logprobs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return (logprobs + rng.gumbel(size=logprobs.shape)).argmax(-1)


def outcome(games: Games, group: Group) -> Observation:
    """What the last action led to."""
    seen = games.observe()
    broken = seen.rewards[~np.isfinite(seen.rewards)]
    if len(broken):
        raise RunError(f"the {group.name} env {group.task.env_id} gave a reward of {broken[0]}")
    return seen


def play_batch(
    policy: Logits, views: list[Games], group: Group, twins: list[str], rng: np.random.Generator
) -> Episodes:
    """Exactly one episode from each env. Taking the first episodes to end would favour short ones."""
    returns = np.zeros(group.num_envs)
    lengths = np.zeros(group.num_envs)
    playing = np.ones(group.num_envs, bool)
    totals: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(group.num_envs))
    film: list[Still] = []

    while playing.any():
        frames = np.stack([games.observe().frames[playing] for games in views])
        logprobs = np.stack([log_probabilities(policy, view) for view in frames])
        for name, values in frame_measures(logprobs, twins).items():
            totals[name][playing] += values
        if playing[0] and len(film) < FILM_FRAMES:
            film.append(Still(frames[:, 0].copy(), np.exp(logprobs[:, 0])))

        actions = np.zeros(group.num_envs, np.int32)
        actions[playing] = sample(logprobs[0], rng)
        for games in views:
            games.act(actions)

        seen = outcome(views[0], group)
        returns[playing] += seen.rewards[playing]
        lengths[playing] += 1
        playing &= ~seen.dones
    return Episodes(returns, {name: total / lengths for name, total in totals.items()}, film)


def play(policy: Logits, envs: EnvMaker, group: Group, twins: dict[str, Task]) -> Episodes:
    """One episode for each of the group's envs, with sampled actions. The levels depend only on the group's seed."""
    starts = range(0, group.num_envs, ENVS_AT_ONCE)
    batches = []
    for start, rng in zip(starts, np.random.default_rng(group.seed).spawn(len(starts))):
        size = min(ENVS_AT_ONCE, group.num_envs - start)
        seed = int(rng.integers(2**31))
        with contextlib.ExitStack() as stack:
            groups = [Group(group.name, task, size, seed) for task in (group.task, *twins.values())]
            views = [stack.enter_context(contextlib.closing(envs.make(view))) for view in groups]
            seed_everything(seed)  # for an env or a network that draws from a global generator
            batches.append(play_batch(policy, views, groups[0], list(twins), rng))

    returns = np.concatenate([batch.returns for batch in batches])
    means = {}
    for name in batches[0].means:
        means[name] = np.concatenate([batch.means[name] for batch in batches])
    return Episodes(returns, means, batches[0].film)
