"""Tiny runs of the recipes' scripts."""

import collections
import json

import numpy as np
import pretend_gpu
import pytest
import torch
from helpers import daac, make_agent, make_args, ppo, train
from recipe_scripts import MAZE, SHORT_PHASES, recipe, short

from benchmark import evaluate
from benchmark.recipes.build import RECIPES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("method", "base", "switch"),
    [
        ("drac", ppo, "--drac-coef 0"),
        ("ucb-drac", ppo, "--drac-coef 0"),
        ("mixreg", ppo, "--mix-alpha 0"),
        ("idaac", daac, "--order-coef 0"),
        ("dualadv-daac", daac, "--alpha 0"),
    ],
)
def test_switched_off_a_recipe_logs_its_base_scripts_numbers(method, base, switch, tmp_path):
    flags = f"{MAZE} --update-epochs 2"
    expected = train(base, tmp_path / "base", flags)

    def logged(name, more):
        """Agent 1's rows, in the base script's columns."""
        rows = []
        for row in train(recipe(method), tmp_path / name, f"{flags} {more}"):
            if row["agent"] == "1":
                rows.append({column: row[column] for column in expected[0]})
        return rows

    assert logged("off", switch) == expected
    assert logged("on", "") != expected


RESUMED = {method: f"{MAZE} {short(method)}" for method in RECIPES}
RESUMED["ucb-drac"] += " --ucb-coef 100"  # so that it changes its choice
RESUMED["plr"] += " --num-levels 4 --staleness-coef 0.8"  # so that it is replaying, and staleness counts


@pytest.mark.parametrize("method", RECIPES)
def test_a_run_resumes_exactly_and_evaluates_without_trust(method, tmp_path):
    """The stop comes after PPG's first auxiliary phase, and half way to its second."""
    whole = train(recipe(method), tmp_path / "whole", f"{RESUMED[method]} --total-timesteps 80")
    train(recipe(method), tmp_path / "parts", f"{RESUMED[method]} --total-timesteps 48")
    assert train(recipe(method), tmp_path / "parts", f"{RESUMED[method]} --total-timesteps 80") == whole

    evaluate.main(evaluate.Args(tmp_path / "parts", episodes=2))
    assert json.loads((tmp_path / "parts" / "evaluation.json").read_text())


def rehearse(method, folder, flags, monkeypatch):
    pretend_gpu.install(recipe(method), monkeypatch)
    monkeypatch.setattr(recipe(method), "ResidualBlock", torch.nn.Identity)  # for speed
    with pretend_gpu.PretendGpu() as gpu:
        train(recipe(method), folder, f"--cuda --no-bf16 {MAZE} {short(method)} {flags}")
    assert gpu.storages
    assert gpu.mix_ups == []
    return collections.Counter(callers[0][0] for callers in gpu.waits)


@pytest.mark.parametrize("method", RECIPES)
def test_on_a_gpu_no_devices_are_mixed_and_no_epoch_waits(method, tmp_path, monkeypatch):
    more = "--update-epochs 2 --aux-epochs 2" if method == "ppg" else "--update-epochs 2"
    waits = rehearse(method, tmp_path / "base", "--total-timesteps 16 --num-minibatches 1", monkeypatch)
    waits += rehearse(method, tmp_path / "base", "--num-minibatches 1", monkeypatch)  # resumes
    more_waits = rehearse(method, tmp_path / "more", f"--total-timesteps 16 {more}", monkeypatch)
    more_waits += rehearse(method, tmp_path / "more", more, monkeypatch)
    for counts in (waits, more_waits):
        del counts["time_limit_values"]  # which depends on the episodes
    assert more_waits == waits


# --------------------------------------------------------------------------------------------------------- UCB-DrAC


def test_on_a_gpu_no_augmentation_mixes_devices_or_waits():
    script = recipe("ucb-drac")
    with pretend_gpu.PretendGpu() as gpu:
        frames = torch.full((3, 8, 8, 3), 100.0, device="cuda")
        shapes = {augment(frames, script.Args()).shape for augment in script.AUGMENTATIONS}
    assert shapes == {frames.shape}
    assert gpu.mix_ups == []
    assert gpu.waits == []


def test_an_update_uses_the_augmentation_that_it_logs(tmp_path, monkeypatch):
    script = recipe("ucb-drac")
    used = []

    def spy(number, augment):
        def call(frames, args):
            used.append(number)
            return augment(frames, args)

        return call

    monkeypatch.setattr(script, "AUGMENTATIONS", [spy(*pair) for pair in enumerate(script.AUGMENTATIONS)])
    rows = train(script, tmp_path, f"{MAZE} --ucb-coef 100 --num-minibatches 1 --total-timesteps 128")
    assert used == list(range(8))
    assert [int(row["augmentation"]) for row in rows] == used


@pytest.mark.parametrize("shape", [(8, 8, 1), (8, 16, 3)])
def test_ucb_drac_refuses_frames_that_it_cannot_augment(shape, tmp_path, monkeypatch):
    script = recipe("ucb-drac")
    monkeypatch.setattr(script.Spaces, "pixels", shape)
    with pytest.raises(script.RunError, match="square RGB frames"):
        train(script, tmp_path / "run")
    assert not (tmp_path / "run").exists()


# -------------------------------------------------------------------------------------------------------------- PLR

BIGFISH = "--env-id bigfish --distribution-mode easy --start-level 20 --num-levels 3"


def end_episodes(agent, monkeypatch, every):
    """Procgen ends an episode on the action -1."""
    act = agent.envs.games.act
    steps = []

    def act_or_end(actions):
        steps.append(actions)
        act(actions if len(steps) % every else np.full_like(actions, -1))

    monkeypatch.setattr(agent.envs.games, "act", act_or_end)


@pytest.mark.parametrize(
    "flags", [BIGFISH, f"{BIGFISH} --env-options use_backgrounds=False", f"{MAZE} --start-level 20"]
)
def test_an_episode_starts_on_the_first_frame_of_the_level_drawn(flags, monkeypatch):
    script = recipe("plr")
    agent = make_agent(script, f"{flags} --num-steps 16")
    if "bigfish" in flags:
        end_episodes(agent, monkeypatch, every=4)
    drawn = []

    def draw():
        drawn.append(20 + len(drawn) * 2 % 3)
        return drawn[-1]

    monkeypatch.setattr(agent.sampler, "draw", draw)
    batches = [script.collect_rollout(agent, script.policy_step, agent.args)[0] for _ in range(2)]
    dones = torch.cat([batch["dones"] for batch in batches])
    levels = torch.cat([batch["levels"] for batch in batches])
    frames = torch.cat([batch["frames"] for batch in batches])
    assert len(drawn) == dones.sum() >= 8
    assert levels[0].tolist() == [20, 21]
    assert levels[1:][dones[:-1]].tolist() == drawn[: dones[:-1].sum()]

    train_group = agent.envs.games.groups[0]
    for level, frame in zip(drawn[:3], frames[1:][dones[:-1]]):
        alone = script.make_games(train_group, start_level=level, num_levels=1)
        assert np.array_equal(frame, alone.observe().frames[0])


def test_a_rollout_scores_the_levels_that_it_played():
    script = recipe("plr")
    agent = make_agent(script, BIGFISH)
    batch, _ = script.collect_rollout(agent, script.policy_step, agent.args)
    assert not batch["dones"].any()
    assert agent.sampler.scores == pytest.approx([*batch["advantages"].abs().mean(0).tolist(), 0])


def test_a_switch_keeps_the_last_reward_and_leaves_the_test_envs_alone():
    script = recipe("plr")
    agent = make_agent(script, BIGFISH)
    games = agent.envs.games
    games.act(np.full(3, -1))
    seen = script.replace(games.observe(), rewards=np.array([1.0, 2.0, 3.0]))
    test_state = games.state_dict()[2]

    steered = script.steer(games, seen, agent.sampler, agent.args)
    assert steered.rewards.tolist() == [1, 2, 3]
    assert steered.dones.all()
    assert torch.equal(games.state_dict()[2], test_state)


def test_the_envs_alone_play_what_ppos_do():
    levels = []
    for script in (ppo, recipe("plr")):
        games = script.Envs(make_args(script, "--num-levels 100"), 0).games
        games.act(np.full(3, -1))
        levels.append(games.observe().levels.tolist())
    assert levels[0] == levels[1]


def test_plr_resumes_in_mid_episode_on_procgen(tmp_path):
    script = recipe("plr")
    flags = "--env-id starpilot --num-levels 3 --num-steps 64 --num-test-envs 0 --num-minibatches 1"
    whole = train(script, tmp_path / "whole", f"{flags} --total-timesteps 384")
    train(script, tmp_path / "parts", f"{flags} --total-timesteps 256")
    assert script.read_run(tmp_path / "parts")["agents"][0]["envs"]["episode_length"]["numpy"].all()
    assert whole[-2]["levels_seen"] == "3"
    assert whole[-1]["train_episodes"] != "0"
    assert train(script, tmp_path / "parts", f"{flags} --total-timesteps 384") == whole


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--num-levels 0", "--num-levels must be 1 to"),
        ("--num-levels 2e9", "--num-levels must be 1 to"),
        ("--env-options Use_Sequential_Levels=true", "use_sequential_levels"),
    ],
)
def test_plr_refuses_levels_that_it_cannot_score(flags, cause):
    with pytest.raises(recipe("plr").RunError, match=cause):
        make_args(recipe("plr"), flags)


# -------------------------------------------------------------------------------------------------------------- PPG


@pytest.mark.parametrize(
    ("flags", "sequences"),
    [("--total-timesteps 32", 0), ("--total-timesteps 48", 2), ("--total-timesteps 48 --no-keep-last-rollouts", 0)],
)
def test_a_checkpoint_holds_only_the_rollouts_stored_so_far(flags, sequences, tmp_path):
    train(recipe("ppg"), tmp_path, f"{MAZE} {SHORT_PHASES} {flags}")
    stored = recipe("ppg").read_run(tmp_path)["agents"][0]["sequences"]
    assert [sequence["frames"]["numpy"].untyped_storage().nbytes() for sequence in stored] == [8**3 * 3] * sequences


def test_ppg_normalises_advantages_over_the_whole_rollout():
    script = recipe("ppg")
    agent = make_agent(script, MAZE)
    agent.add_optimizer(agent.network)
    batch, _ = script.collect_rollout(agent, script.policy_step, agent.args)
    batch["advantages"] = torch.arange(16.0).view(8, 2)
    taken = []

    def loss_fn(network, minibatch, args):
        taken.extend(minibatch["advantages"].tolist())
        return script.agent_loss(network, minibatch, args)

    script.update(agent, batch, loss_fn, 1, agent.args)
    assert sorted(taken) == pytest.approx((np.arange(16) - 7.5) / np.arange(16).std(ddof=1))


def test_saving_does_not_copy_the_stored_frames():
    script = recipe("ppg")
    agent = make_agent(script, MAZE)
    script.store(agent, script.collect_rollout(agent, script.policy_step, agent.args)[0])
    saved = script.snapshot(agent)["sequences"][1]["frames"]["numpy"]
    assert np.shares_memory(saved.numpy(), agent.sequences[1]["frames"])


def test_an_auxiliary_epoch_takes_each_stored_step_once_with_its_own_targets():
    script = recipe("ppg")
    agent = make_agent(script, f"{MAZE} --aux-epochs 1 --aux-sequences 4 --learning-rate 1e-30")
    agent.add_optimizer(agent.network)
    agent.add_optimizer(agent.network)
    frames = torch.randint(256, (3, 8, 2, 8, 8, 3), dtype=torch.uint8)
    numbers = torch.arange(48.0).view(3, 8, 2)
    for rollout in range(3):
        script.store(agent, {"frames": frames[rollout], "returns": numbers[rollout]})
    taken = []

    def loss_fn(network, minibatch, args):
        taken.append(minibatch["returns"].long())
        assert torch.equal(minibatch["frames"], frames.flatten(0, 2)[taken[-1]])
        assert torch.allclose(minibatch["logits"], network(minibatch["frames"])[0], atol=1e-6)
        return script.auxiliary_loss(network, minibatch, args)

    script.auxiliary_phase(agent, loss_fn, 1, agent.args)
    assert [len(part) for part in taken] == [32, 16]
    assert sorted(torch.cat(taken).tolist()) == list(range(48))


# ------------------------------------------------------------------------------------------------------------ IDAAC


def test_a_rollouts_pairs_are_ordered_by_steps_that_count_from_before_it():
    script = recipe("idaac")
    agent = make_agent(script, "--env-id bigfish --num-levels 1")
    agent.envs.episode_length[1] = 100
    np.random.seed(0)
    batch, _ = script.collect_rollout(agent, script.policy_step, agent.args)
    assert not batch["dones"].any()

    steps = torch.arange(8)[:, None] + torch.tensor([0, 100])
    assert torch.equal(batch["order"] == 0, steps > steps.flatten()[batch["partners"]])


# -------------------------------------------------------------------------------------------------- dual-agent DAAC


def test_each_agent_learns_from_its_own_rollout_against_the_other():
    script = recipe("dualadv-daac")
    agents = [make_agent(script, MAZE, number) for number in (1, 2)]
    batches = []
    for agent in agents:
        agent.add_optimizer(agent.network)
        batch, _ = script.collect_rollout(agent, script.policy_step, agent.args)
        batches.append(batch | {"owner": torch.full((8, 2), agent.number)})
    numbers = {agent.network: agent.number for agent in agents}
    calls = []

    def loss_fn(network, opponent, minibatch, args):
        calls.append((numbers[network], numbers[opponent], set(minibatch["owner"].tolist())))
        return script.actor_loss(network, opponent, minibatch, args)

    script.update_actors(agents, batches, loss_fn, 1, agents[0].args)
    assert calls == [(1, 2, {1}), (2, 1, {2})] * 2
