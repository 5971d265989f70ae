"""The candidates for a GPU, as far as a CPU can check them, and the rollout in lanes on a GPU."""

from unittest import mock

import numpy as np
import pretend_gpu
import pytest
import torch
from helpers import dual, make_agent, ppo, train

from benchmark.candidates import overlap, patches, rollout
from benchmark.timing.agreement import compare_with_eager
from benchmark.timing.cases import PPO

FLAGS = "--env-id fruitbot --num-envs 3 --num-test-envs 2 --num-steps 24 --total-timesteps 144 --no-bf16 --dropout 0.1"


def make_agents(count, device_type):
    args, device = dual.prepare(dual.parse_args([*FLAGS.split(), "--no-compile", f"--cuda={device_type == 'cuda'}"]))
    return [dual.Agent(args, number, device) for number in range(count)]


def states_of(agents):
    return [dual.tensor_to_bytes(state) for agent in agents for state in agent.envs.games.state_dict()]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("count", [1, 2])
def test_lanes_play_the_plain_loops_trajectories(count, device):
    ours = make_agents(count, device)
    plain = make_agents(count, device)
    lanes = rollout.make_lanes(dual, ours, dual.policy_step)
    episodes = 0
    for seed in range(3):  # the third recording is the first to delete a graph
        np.random.seed(seed)
        results = rollout.collect_rollouts(dual, lanes, ours[0].args)
        torch.cuda.empty_cache()
        np.random.seed(seed)
        for (batch, counts), agent in zip(results.values(), plain, strict=True):
            expected_batch, expected_counts = dual.collect_rollout(agent, dual.policy_step, agent.args)
            torch.testing.assert_close(batch, expected_batch, atol=1e-4, rtol=0)
            assert counts == expected_counts
            episodes += counts["train_episodes"]

    assert episodes > 0
    assert states_of(ours) == states_of(plain)


def track_stepping(instance, stepping):
    """Keep the instance in `stepping` from its act() to its next observe()."""
    act = instance.act
    observe = instance.observe

    def tracked_act(actions):
        stepping.add(instance)
        act(actions)

    def tracked_observe():
        stepping.discard(instance)
        return observe()

    instance.act = tracked_act
    instance.observe = tracked_observe


@pytest.mark.parametrize("count", [1, 2])
def test_a_lanes_envs_are_stepping_while_the_other_is_served(count):
    agents = [make_agent(ppo, "", number) for number in range(count)]
    stepping = set()
    seen = []

    def step(*inputs):
        seen.append(len(stepping))
        return ppo.policy_step(*inputs)

    lanes = rollout.make_lanes(ppo, agents, step)
    for agent in agents:
        for instance in agent.envs.games.instances:
            track_stepping(instance, stepping)
    rollout.collect_rollouts(ppo, lanes, agents[0].args)
    assert seen == [0, *[1] * 16, 0]


def test_on_a_gpu_a_lane_is_recorded_by_the_scripts_own_replay_once_a_rollout(monkeypatch):
    agent = make_agent(ppo)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(ppo, "replayed", mock.Mock())
    lane = rollout.Lane(ppo, agent, agent.envs.games.instances[0], ppo.policy_step)

    ppo.replayed.assert_called_once_with(lane.advance, every=9)
    assert lane.play is ppo.replayed.return_value


@pytest.mark.slow
def test_recording_may_repeat_a_lanes_step():
    """Replay calls a function twice as it records."""
    batches = []
    for calls in (1, 3):
        agent = make_agent(ppo)
        lanes = rollout.make_lanes(ppo, [agent], ppo.policy_step)
        for lane in lanes[agent]:
            lane.play = lambda t, lane=lane, calls=calls: [lane.advance(t) for _ in range(calls)]
        np.random.seed(0)
        batches.append(rollout.collect_rollouts(ppo, lanes, agent.args)[agent][0])
    torch.testing.assert_close(batches[0], batches[1], atol=0, rtol=0)


@pytest.mark.slow
def test_a_lanes_step_has_one_wait_one_upload_and_one_download(tmp_path, monkeypatch):
    script = patches.patched(PPO, "lanes")
    pretend_gpu.install(script, monkeypatch)
    counts = []
    for steps in (8, 16):
        with pretend_gpu.PretendGpu() as gpu:
            monkeypatch.setattr(rollout, "wait", gpu.waits.append)
            train(script, tmp_path / str(steps), f"--cuda --no-bf16 --num-steps {steps} --total-timesteps {2 * steps}")
        assert gpu.mix_ups == []
        counts.append(np.array([len(gpu.waits), gpu.copies]))

    more_steps = 8 * 2  # in two lanes
    assert ((counts[1] - counts[0]) / more_steps).tolist() == [1, 2]


@pytest.mark.slow
def test_a_run_in_lanes_logs_what_the_script_does_also_after_resuming(tmp_path):
    expected = train(ppo, tmp_path / "own", "--no-bf16")
    train(patches.patched(PPO, "lanes"), tmp_path / "lanes", "--no-bf16 --total-timesteps 16")
    rows = train(patches.patched(PPO, "lanes"), tmp_path / "lanes", "--no-bf16")

    for name in ("entropy", "value_loss", "grad_norm"):
        assert [float(row[name]) for row in rows] == pytest.approx([float(row[name]) for row in expected], rel=1e-3)


@pytest.mark.slow
def test_a_run_in_lanes_can_be_compared_with_eager_fp32(tmp_path):
    script = patches.patched(PPO, "lanes")
    differences = {}
    compare_with_eager(script, differences)
    train(script, tmp_path, "--no-bf16 --total-timesteps 16")
    assert list(differences.values()) == pytest.approx([0, 0], abs=1e-4)


@pytest.mark.parametrize(("candidate", "kept"), [("stock-conv", "MaxPool"), ("stock-pool", "PaddedConv")])
def test_a_stock_layer_replaces_one_layer_of_ours_and_leaves_the_other(candidate, kept):
    network = make_agent(patches.patched(PPO, candidate), "--compile").network
    assert {type(layer).__name__ for layer in network.modules()} & {"MaxPool", "PaddedConv"} == {kept}


def test_the_autotuner_keeps_cudnn_deterministic(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    script = patches.patched(PPO, "autotuner")
    script.prepare(script.Args(cuda=False))
    assert torch.backends.cudnn.benchmark
    assert torch.backends.cudnn.deterministic


def test_a_graphed_updates_terms_outlive_the_next_replay(monkeypatch):
    term = torch.zeros(())

    def replay(value):
        term.fill_(value)
        return term, {"entropy": term}

    monkeypatch.setattr(torch, "compile", lambda function, **options: replay)
    monkeypatch.setattr(torch.compiler, "cudagraph_mark_step_begin", lambda: None)
    script = patches.patched(PPO, "graphed-update")
    loss_fn = script.compiled(script.agent_loss, script.Args(compile=True))
    history = [loss_fn(value)[1] for value in (1, 2)]
    assert [terms["entropy"].item() for terms in history] == [1, 2]


@pytest.mark.parametrize("in_lanes", [False, True])
def test_the_overlap_counts_every_call_of_procgen(in_lanes, monkeypatch):
    def count_calls(function, waits):
        return mock.Mock(wraps=function, side_effect=lambda *_: waits.append(1) or mock.DEFAULT)

    monkeypatch.setattr(overlap, "timed", count_calls)
    args = ppo.Args(num_envs=2, num_test_envs=0, num_steps=4)
    calls = overlap.wait_in_a_step(ppo, args, overlap.sleeping_policy(0), 1, in_lanes)
    assert calls == (2 if in_lanes else 1) * (5 + 4) / 4
