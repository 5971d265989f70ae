"""ppo-lstm and ppo-stack. That they learn to remember is checked by the preset `memory`."""

import numpy as np
import pytest
import torch
from helpers import make_agent, train
from recipe_scripts import MAZE, recipe

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("method", ["ppo-lstm", "ppo-stack"])]
CUE = "--env-id benchmark.cue_env:Cue-v0 --env-options delay=4"  # episodes of 5 steps, in rollouts of 8


def play(method, flags):
    """Two rollouts of a policy that is far from uniform."""
    script = recipe(method)
    agent = make_agent(script, flags)
    torch.nn.init.normal_(agent.network.actor.weight)
    return agent, [script.collect_rollout(agent, script.policy_step, agent.args)[0] for _ in range(2)]


@torch.no_grad()
def last_value(network, episode):
    """From an episode's frames so far, by PyTorch's own LSTM or by the last four of them."""
    if hasattr(network, "lstm"):
        lstm = torch.nn.LSTM(256, 256)
        lstm.load_state_dict({f"{name}_l0": weight for name, weight in network.lstm.state_dict().items()})
        return network.critic(lstm(network.encoder(torch.stack(episode)))[0][-1]).item()
    padded = [torch.zeros_like(episode[0])] * 3 + episode
    return network.critic(network.encoder(torch.cat(padded[-4:], -1)[None])).item()


def test_the_memory_holds_this_episode_alone_across_rollouts(method):
    agent, batches = play(method, CUE)
    frames = list(torch.cat([batch["frames"][:, 1] for batch in batches]))
    expected = [last_value(agent.network, frames[t - t % 5 : t + 1]) for t in range(16)]
    assert torch.cat([batch["values"][:, 1] for batch in batches]).tolist() == pytest.approx(expected, abs=1e-5)


def test_a_time_limit_bootstraps_from_the_memory_of_the_episode_that_it_cut_off(method):
    agent, [batch, _] = play(method, f"{CUE} --max-episode-steps 2")
    episode = [*batch["frames"][:2, 1], torch.zeros(8, 8, 3, dtype=torch.uint8)]
    assert batch["returns"][1, 1].item() == pytest.approx(0.999 * last_value(agent.network, episode), abs=1e-5)


def test_an_update_starts_from_the_rollouts_log_probabilities_across_an_episodes_end(method):
    script = recipe(method)
    agent, [_, batch] = play(method, f"{MAZE} --num-envs 4 --num-steps 11 --total-timesteps 88 --clip-coef 1e-4")
    assert batch["dones"][:-1].any(0).all()
    agent.optimizers = [torch.optim.SGD(agent.network.parameters(), lr=0)]
    function = script.encode if method == "ppo-lstm" else script.agent_loss
    assert script.update(agent, batch, function, 1, agent.args)["clipfrac"] == 0


def test_a_loaded_policy_refuses_to_play_without_its_memory(method, tmp_path):
    train(recipe(method), tmp_path, f"{CUE} --total-timesteps 16")
    with pytest.raises(recipe(method).RunError, match="play it with policy.network"):
        recipe(method).load_policy(tmp_path)(np.zeros((8, 8, 3), np.uint8))
