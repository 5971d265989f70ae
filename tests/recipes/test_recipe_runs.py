"""Tiny runs of the recipes' scripts."""

import collections

import numpy as np
import pretend_gpu
import pytest
import torch
from helpers import daac, make_agent, make_args, ppo, train
from recipe_scripts import MAZE, recipe

from benchmark.recipes.build import RECIPES

pytestmark = pytest.mark.slow
FLAGS = dict.fromkeys(RECIPES, MAZE)  # with which a tiny run reaches every part of the method
FLAGS["ppg"] += " --phase-iterations 2 --aux-epochs 1 --aux-sequences 3"
FLAGS["ucb-drac"] += " --ucb-coef 100"  # so that it changes its choice
FLAGS["plr"] += " --num-levels 4 --staleness-coef 0.8"  # so that it is replaying, and staleness counts
OFF = {"drac": "--drac-coef 0", "ucb-drac": "--drac-coef 0", "mixreg": "--mix-alpha 0", "ppo-stack": "--frame-stack 1"}
OFF |= {"idaac": "--order-coef 0", "dualadv-daac": "--alpha 0"}


def rollout(script, agent):
    return script.collect_rollout(agent, script.policy_step, agent.args)[0]


@pytest.mark.parametrize("method", OFF)
def test_switched_off_a_recipe_logs_its_base_scripts_numbers(method, tmp_path):
    expected = train(daac if "daac" in method else ppo, tmp_path / "base", MAZE)
    rows = [row for row in train(recipe(method), tmp_path / "off", f"{MAZE} {OFF[method]}") if row["agent"] == "1"]
    for row, base_row in zip(rows, expected, strict=True):
        assert base_row.items() <= row.items()


@pytest.mark.parametrize("method", RECIPES)
def test_a_run_resumes_exactly(method, tmp_path):
    """The stop comes after PPG's first auxiliary phase, and half way to its second."""
    flags = f"{FLAGS[method]} --num-steps 7 --total-timesteps"  # in mid-episode
    whole = train(recipe(method), tmp_path / "whole", f"{flags} 70")
    train(recipe(method), tmp_path / "parts", f"{flags} 42")
    assert train(recipe(method), tmp_path / "parts", f"{flags} 70") == whole


@pytest.mark.parametrize("method", RECIPES)
def test_on_a_gpu_no_devices_are_mixed_and_no_epoch_waits(method, tmp_path, monkeypatch):
    pretend_gpu.install(recipe(method), monkeypatch)
    monkeypatch.setattr(recipe(method), "ResidualBlock", torch.nn.Identity)  # for speed
    waits = []
    for epochs in (1, 2):
        flags = f"--cuda --no-bf16 {FLAGS[method]} --update-epochs {epochs} --num-minibatches {epochs}"
        with pretend_gpu.PretendGpu() as gpu:
            train(recipe(method), tmp_path / str(epochs), f"{flags} --total-timesteps 16")
            train(recipe(method), tmp_path / str(epochs), flags)  # resumes
        assert gpu.mix_ups == []
        waits.append(collections.Counter(callers[0][0] for callers in gpu.waits))
        del waits[-1]["time_limit_values"]  # which depends on the episodes
    assert waits[0].total() > 0
    assert waits[0] == waits[1]


@pytest.mark.parametrize(
    ("method", "flags", "cause"),
    [
        ("plr", "--num-levels 0", "--num-levels must be 1 to"),
        ("plr", "--env-options use_sequential_levels=True", "use_sequential_levels"),
        ("plr", "--env-id bigfish,maze --num-test-envs 2", "one game"),
        ("ppo-lstm", "--num-minibatches 3", "whole sequences"),
        ("distill", "--update-order alternate", "simultaneous"),
    ],
)
def test_a_recipe_refuses_what_it_cannot_do(method, flags, cause):
    with pytest.raises(recipe(method).RunError, match=cause):
        make_args(recipe(method), flags)


def test_ucb_drac_uses_the_augmentations_named_and_logs_each_by_its_place(tmp_path, monkeypatch):
    script = recipe("ucb-drac")
    used = []
    spies = [lambda frames, args, name=f.__name__: used.append(name) or frames for f in script.AUGMENTATIONS]
    monkeypatch.setattr(script, "AUGMENTATIONS", spies)
    flags = "--augmentations cutout-color random-conv --num-minibatches 1 --total-timesteps 48"
    rows = train(script, tmp_path, f"{FLAGS['ucb-drac']} {flags}")
    assert used[:2] == ["random_convolution", "coloured_cutout"]
    assert {row["augmentation"] for row in rows} == {"1", "6"}


def test_on_a_gpu_no_augmentation_mixes_devices_or_waits():
    script = recipe("ucb-drac")
    with pretend_gpu.PretendGpu() as gpu:
        for augment in script.AUGMENTATIONS:
            augment(torch.full((3, 8, 8, 3), 100.0, device="cuda"), script.Args())
    assert gpu.mix_ups + gpu.waits == []


def test_ucb_drac_refuses_frames_that_it_cannot_augment(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmark.cue_env.SHAPE", (16, 8, 3))
    with pytest.raises(recipe("ucb-drac").RunError, match="square RGB frames"):
        train(recipe("ucb-drac"), tmp_path, "--env-id benchmark.cue_env:Cue-v0")


BIGFISH = "--env-id bigfish --start-level 20 --num-levels 3 --env-options use_backgrounds=False"


@pytest.mark.parametrize("flags", [BIGFISH, f"{MAZE} --start-level 20"])
def test_a_plr_episode_starts_on_the_first_frame_of_the_level_drawn(flags, monkeypatch):
    script = recipe("plr")
    agent = make_agent(script, f"{flags} --num-steps 16")
    monkeypatch.setattr(agent.sampler, "draw", lambda: 22)
    if "bigfish" in flags:  # Procgen ends an episode on the action -1
        act = agent.envs.games.act
        monkeypatch.setattr(agent.envs.games, "act", lambda actions: act(np.full_like(actions, -1)))
    batch = rollout(script, agent)
    starts = batch["dones"][:-1]
    alone = ppo.make_games(make_args(ppo, f"{flags} --start-level 22 --num-levels 1"), 0).observe().frames[0]
    assert batch["levels"][0].tolist() == [20, 21]
    assert set(batch["levels"][1:][starts].tolist()) == {22}
    assert (batch["frames"][1:][starts].numpy() == alone).all()


def test_plr_keeps_the_last_reward_and_leaves_the_test_envs_alone():
    script = recipe("plr")
    agent = make_agent(script, BIGFISH)
    games = agent.envs.games
    games.act(np.full(3, -1))
    seen = script.replace(games.observe(), rewards=np.array([1.0, 2.0, 3.0]))
    test_state = games.state_dict()[2]
    assert script.steer(games, seen, agent.sampler, agent.args).rewards.tolist() == [1, 2, 3]
    assert torch.equal(games.state_dict()[2], test_state)


def test_an_auxiliary_epoch_takes_each_stored_step_once_with_its_own_targets():
    script = recipe("ppg")
    agent = make_agent(script, f"{MAZE} --aux-epochs 1 --aux-sequences 4")
    agent.optimizers = [torch.optim.SGD(agent.network.parameters(), lr=0)] * 2
    frames = torch.randint(256, (3, 8, 2, 8, 8, 3), dtype=torch.uint8)
    for stored, numbers in zip(frames, torch.arange(48.0).view(3, 8, 2)):
        script.store(agent, {"frames": stored, "returns": numbers})
    taken = []

    def loss_fn(network, minibatch, args):
        taken.append(minibatch["returns"].long())
        assert torch.equal(minibatch["frames"], frames.flatten(0, 2)[taken[-1]])
        assert torch.allclose(minibatch["logits"], network(minibatch["frames"])[0], atol=1e-6)
        return script.auxiliary_loss(network, minibatch, args)

    script.auxiliary_phase(agent, loss_fn, 1, agent.args)
    assert sorted(torch.cat(taken).tolist()) == list(range(48))


def test_idaac_pairs_frames_of_one_game_by_steps_that_count_from_before_the_rollout():
    agent = make_agent(recipe("idaac"), "--env-id bigfish,maze --num-levels 1 --num-envs 4 --num-test-envs 0")
    agent.envs.episode_length[2] = 100
    batch = rollout(recipe("idaac"), agent)
    steps = torch.arange(8)[:, None] + torch.tensor([0, 0, 100, 0])
    assert (batch["partners"] % 2 == torch.arange(4) % 2).all()
    assert torch.equal(batch["order"] == 0, steps > steps.flatten()[batch["partners"]])
