"""Today's interfaces for an edited script of format 1, 2 or 3, whose own code has to play its run."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch

from benchmark.folders.fingerprints import old_vector_network
from benchmark.folders.scripts import own_args
from ppo_procgen import Observation, bytes_to_tensor, require
from wpo_spo import normalises_observations


def old_games(envs: Any) -> Any:
    """What steps the games of an Envs. Formats 1 and 2 had a list of such, and by default one."""
    return envs.games if hasattr(envs, "games") else envs.groups[0][1]


class OldGames:
    """The part of Games that evaluation uses, on games with Procgen's own interface."""

    def __init__(self, games: Any) -> None:
        self.games = games

    def observe(self) -> Observation:
        rewards, observation, dones = self.games.observe()
        return Observation(observation["rgb"], rewards, dones, levels=np.zeros(len(dones), int))

    def act(self, actions: np.ndarray) -> None:
        self.games.act(actions)

    def state_dict(self) -> list[torch.Tensor]:
        return [bytes_to_tensor(state) for state in self.games.get_state()]

    def close(self) -> None:
        if hasattr(self.games, "close"):  # format 2's Gymnasium envs had none
            self.games.close()


class OldVectorPolicy:
    """Like wpo_spo.Policy."""

    def __init__(self, script: Any, state: dict[str, Any]) -> None:
        self.script = script
        self.args = own_args(script, state)
        self.network = old_vector_network(script, state)
        with script.make_env(self.args) as env:
            self.player = script.Player(env)
        lost = "this run's format did not save what NormalizeObservation learned, so its policy cannot be played"
        require(not normalises_observations(env), lost)

    def make_env(self, **options: Any) -> gym.Env:
        try:
            return self.script.make_env(self.args, **options)
        except TypeError as error:
            require(not options, f"the run's own script cannot make its env with {options}: {error}")
            raise

    def __call__(self, observation: Any, greedy: bool = False) -> Any:
        obs = torch.as_tensor(self.player.encode(observation))[None]
        if not greedy:
            actions = self.network.act(obs)
        elif isinstance(self.network, self.script.Table):
            actions = self.network.probs[obs].argmax(1)
        else:
            policy = self.network.actor(self.network.standardise(obs))
            actions = policy[0] if isinstance(policy, tuple) else policy.argmax(1)
        return self.player.decode(actions[0].tolist())
