"""Play whole episodes with a policy, and measure how it shifts on twins of its frames."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import log_softmax

from ppo_procgen import Args, make_games

# With one seed and the same actions, an env with either option stays in lockstep with the original.
TWINS: dict[str, dict[str, Any]] = {"background": {"use_backgrounds": False}, "assets": {"use_monochrome_assets": True}}
ENVS_AT_ONCE = 64
FILM_FRAMES = 300

Policy = Callable[[np.ndarray], np.ndarray]  # (batch, height, width, colours) uint8 frames to (batch, actions) logits


@dataclass
class Episodes:
    returns: np.ndarray
    means: dict[str, np.ndarray]
    """for each episode, the mean over its frames of entropy, and of TWIN_kl, TWIN_agreement and TWIN_entropy"""
    film: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    """the first episode: (views, height, width, colours) frames and (views, actions) probabilities for each step"""


def frame_measures(logprobs: np.ndarray, twins: list[str]) -> dict[str, np.ndarray]:
    """From (views, batch, actions) log-probabilities, where the first view is the original."""
    entropies = -(np.exp(logprobs) * logprobs).sum(-1)
    measures = {"entropy": entropies[0]}
    for view, name in enumerate(twins, 1):
        measures[f"{name}_kl"] = (np.exp(logprobs[0]) * (logprobs[0] - logprobs[view])).sum(-1)
        measures[f"{name}_agreement"] = logprobs[0].argmax(-1) == logprobs[view].argmax(-1)
        measures[f"{name}_entropy"] = entropies[view]
    return measures


def play_batch(policy: Policy, num: int, task: Args, twins: list[str], rng: np.random.Generator) -> Episodes:
    """Exactly one episode from each env. Taking the first episodes to end would favour short ones."""
    games = num, int(rng.integers(2**31)), task.start_level, task.num_levels
    envs = [make_games(task, games, **twin) for twin in ({}, *(TWINS[name] for name in twins))]
    returns, lengths, playing = np.zeros(num), np.zeros(num), np.ones(num, bool)
    totals: dict[str, np.ndarray] = {}
    film: list[tuple[np.ndarray, np.ndarray]] = []
    while playing.any():
        frames = np.stack([env.observe()[1]["rgb"][playing] for env in envs])
        logprobs = log_softmax(np.stack([policy(view) for view in frames]).astype(float), axis=-1)
        for name, values in frame_measures(logprobs, twins).items():
            totals.setdefault(name, np.zeros(num))[playing] += values
        if playing[0] and len(film) < FILM_FRAMES:
            film.append((frames[:, 0].copy(), np.exp(logprobs[:, 0])))
        actions = np.zeros(num, np.int32)
        actions[playing] = (logprobs[0] + rng.gumbel(size=logprobs[0].shape)).argmax(-1)
        for env in envs:
            env.act(actions)
        rewards, _, ended = envs[0].observe()
        returns, lengths, playing = returns + rewards * playing, lengths + playing, playing & ~ended
    for env in envs:
        env.close()
    return Episodes(returns, {name: total / lengths for name, total in totals.items()}, film)


def play(policy: Policy, count: int, task: Args, twins: list[str], seed: int) -> Episodes:
    """Actions are sampled, and the levels depend only on the seed, not on the policy."""
    starts = range(0, count, ENVS_AT_ONCE)
    batches = [
        play_batch(policy, min(ENVS_AT_ONCE, count - start), task, twins, rng)
        for start, rng in zip(starts, np.random.default_rng(seed).spawn(len(starts)))
    ]
    means = {name: np.concatenate([batch.means[name] for batch in batches]) for name in batches[0].means}
    return Episodes(np.concatenate([batch.returns for batch in batches]), means, batches[0].film)
