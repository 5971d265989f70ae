"""The candidates for a GPU, as far as a CPU can check them."""

import signal
from unittest import mock

import numpy as np
import pretend_gpu
import pytest
import torch
from helpers import at_iteration, command_line, dual, forked, make_agent, ppo, read_rows, train

from benchmark.candidates import patches, rollout

FLAGS = "--env-id fruitbot --num-envs 3 --num-test-envs 2 --num-steps 24 --total-timesteps 144"


@pytest.mark.parametrize("count", [1, 2])
def test_lanes_play_the_plain_loops_trajectories(count):
    ours, plain = ([make_agent(dual, FLAGS, n) for n in range(count)] for _ in range(2))
    lanes, episodes = rollout.make_lanes(dual, ours, dual.policy_step), 0
    for seed in range(2):
        np.random.seed(seed)
        results = rollout.collect_rollouts(dual, lanes, ours[0].args)
        np.random.seed(seed)
        for (batch, counts), agent in zip(results.values(), plain):
            expected = dual.collect_rollout(agent, dual.policy_step, agent.args)
            torch.testing.assert_close(batch, expected[0], atol=1e-4, rtol=0)
            assert counts == expected[1]
            episodes += counts["train_episodes"]
    assert episodes and [a.envs.games.get_state() for a in ours] == [a.envs.games.get_state() for a in plain]


@pytest.mark.parametrize("count", [1, 2])
def test_a_lanes_envs_are_stepping_while_the_other_is_served(count):
    agents, stepping, seen = [make_agent(ppo, "", n) for n in range(count)], set(), []

    def step(*inputs):
        seen.append(len(stepping))
        return ppo.policy_step(*inputs)

    lanes = rollout.make_lanes(ppo, agents, step)
    for games in (lane.games for own in lanes.values() for lane in own):
        games.act = mock.Mock(wraps=games.act, side_effect=lambda _, g=games: stepping.add(g) or mock.DEFAULT)
        games.observe = mock.Mock(wraps=games.observe, side_effect=lambda g=games: stepping.discard(g) or mock.DEFAULT)
    rollout.collect_rollouts(ppo, lanes, agents[0].args)
    assert seen == [0, *[1] * 16, 0]


def test_a_lanes_step_has_one_wait_one_upload_and_one_download(tmp_path, monkeypatch):
    script, counts = patches.patched("ppo_procgen.py+lanes"), []
    pretend_gpu.install(script, monkeypatch)
    for steps in (8, 16):
        with pretend_gpu.PretendGpu() as gpu:
            monkeypatch.setattr(rollout, "wait", gpu.waits.append)
            train(script, tmp_path / str(steps), f"--cuda --no-bf16 --num-steps {steps} --total-timesteps {2 * steps}")
        assert gpu.mix_ups == []
        counts.append(np.array([len(gpu.waits), gpu.copies]))
    assert ((counts[1] - counts[0]) / (8 * 2)).tolist() == [1, 2]  # 8 more steps in each of 2 lanes


def test_a_run_with_lanes_and_lazy_state_resumes_exactly_after_a_signal(tmp_path, monkeypatch):
    script, flags = patches.patched("ppo_procgen.py+lanes+lazy-state"), "--total-timesteps 80"
    kill = at_iteration(script, 2, lambda: signal.raise_signal(signal.SIGTERM))
    assert forked(script, command_line(script, tmp_path / "parts", flags), kill)[0] == 143
    assert len(read_rows(tmp_path / "parts")) == 2 and torch.load(tmp_path / "parts/checkpoint.pt")["iteration"] == 2
    monkeypatch.setattr(script, "fingerprint", taken := mock.Mock(wraps=script.fingerprint))
    whole = train(script, tmp_path / "whole", flags)
    assert taken.call_count == 2 and train(script, tmp_path / "parts", flags) == whole


def test_the_comparison_passes_lanes_and_fails_a_candidate_that_changes_results(monkeypatch):
    monkeypatch.setattr(patches, "SMALL", f"{patches.SMALL} --no-cuda --num-steps 8 --num-envs 12")
    monkeypatch.setitem(patches.CANDIDATES, "wrong", lambda script: setattr(script, "normalize", lambda x: x))
    assert patches.difference("ppo_procgen.py+lanes") < patches.TOLERANCE < patches.difference("ppo_procgen.py+wrong")
