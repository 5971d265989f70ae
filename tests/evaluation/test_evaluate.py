"""Which levels and conditions evaluate.py plays, what it counts, and the files that it leaves."""

import json
import shutil

import numpy as np
import pytest
import scipy.special
import scipy.stats
import torch
from evaluated import copy_run, evaluated, light_run
from helpers import after, dual, ppo, resume

from benchmark import evaluate
from benchmark.cli import UserError
from benchmark.evaluation import conditions, pixels
from benchmark.evaluation.saved import SavedRun
from benchmark.folders.code import import_script

pytestmark = pytest.mark.slow
END_OF_LEVELS = 2**31 - 1


@pytest.fixture
def run(tmp_path):
    light_run(tmp_path, "--env-id Pays-v0 --start-level 10 --num-levels 3")
    return tmp_path


def test_every_step_of_every_episode_counts_once_and_short_ones_are_not_favoured(tmp_path):
    folder = copy_run(tmp_path, flags="--env-options longest=70 --test-env-options bonus=2")
    record, episodes = evaluated(folder, "--episodes 11")
    seed = ppo.derive_seed(ppo.derive_seed(1, 0, 1), 1)
    shares = [2, 2, 2, 2, 2, 1]  # of six envs
    draws = [ppo.derive_seed(seed, env, episode) for env, share in enumerate(shares) for episode in range(share)]
    seen, unseen = episodes[:11], episodes[11:]
    assert sorted(seen["level"]) == sorted(draw % 500 for draw in draws)
    assert sorted(unseen["level"]) == sorted(2**30 + draw % (2**30 - 1) for draw in draws)
    assert list(episodes["length"]) == list(1 + episodes["level"] % 70)
    assert list(episodes["return"]) == [*seen["length"], *(3 * unseen["length"])]
    values = [record["agents"][0][name]["value"] for name in ("train_return", "unseen_return", "gap")]
    means = [seen["return"].mean(), unseen["return"].mean()]
    assert values == pytest.approx([*means, means[0] - means[1]])


@pytest.mark.parametrize(
    ("ranges", "unseen"),
    [
        ([(0, 500)], range(2**30, END_OF_LEVELS)),
        ([(0, 500), (0, 9), (2**30, 7)], range(2**30 + 7, END_OF_LEVELS)),
        ([(2 * 10**9, 5), (2**30 - 1, 2)], range(2**30 + 1, 2 * 10**9)),
        ([(0, 500), (0, 0)], range(0)),
    ],
)
def test_unseen_levels_are_unseen_by_every_ancestor(ranges, unseen):
    config = None
    for start, count in reversed(ranges):
        config = {"parent": config, "tasks": {"train": {"env_id": "maze", "start_level": start, "num_levels": count}}}
    assert conditions.unseen_levels(config) == unseen


@pytest.mark.parametrize(
    ("flags", "name", "levels"),
    [
        ("--start-level 10 --num-levels 1", "num_levels=1 start_level=10", {10}),
        ("--test-env-options num_levels=1", "num_levels=1", {13}),
    ],
)
def test_levels_that_the_user_names_are_played_and_not_called_unseen(run, flags, name, levels):
    record, episodes = evaluated(run, flags)
    assert set(episodes[episodes["condition"] == name]["level"]) == levels
    assert not record["unseen"]
    assert not (run / "evaluation.json").exists()


@pytest.mark.parametrize(("env_id", "has_gap"), [("Pays-v0", True), ("PaysUnseeded-v0", False)])
def test_a_run_on_all_levels_has_no_unseen_ones_and_an_env_without_levels_no_gap(tmp_path, env_id, has_gap):
    light_run(tmp_path, f"--env-id {env_id} --num-levels 0")
    record, episodes = evaluated(tmp_path)
    assert set(episodes["condition"]) == {"train", "test"}
    assert (record["agents"][0]["gap"]["value"] is not None) == has_gap


def test_the_shift_is_that_between_procgens_own_frames_of_the_same_level(tmp_path):
    sharp = after("        self.critic = linear_head(256, 1, gain=1.0)\n", "nn.init.normal_(self.actor.weight, std=1)")
    script = light_run(tmp_path, "--env-id starpilot", sharp)
    shift = evaluated(tmp_path)[0]["agents"][0]["policy_shift"]["background"]

    run = SavedRun(tmp_path, evaluate.Args([tmp_path], episodes=2, trust=True))
    steps = pixels.sample(run, 1, conditions.choose(run)[2])
    network = script.load_policy(tmp_path).network
    policies = {True: [], False: []}
    for has_background, played in policies.items():
        for place in range(2):
            level = {"start_level": int(steps[0].levels[place]), "num_levels": 1, "rand_seed": 0}
            env = ppo.ProcgenGym3Env(1, "starpilot", use_backgrounds=has_background, **level)
            for step in steps:
                played.append(scipy.special.softmax(network(torch.tensor(env.observe()[1]["rgb"]))[0][0].double()))
                env.act(step.actions[-2:][[place]].numpy())
    original, twin = np.array(policies[True]), np.array(policies[False])
    assert shift["kl"]["value"] == pytest.approx(scipy.stats.entropy(original, twin, axis=1).mean(), rel=1e-3)
    assert shift["entropy"]["value"] == pytest.approx(scipy.stats.entropy(twin, axis=1).mean(), rel=1e-3)
    assert shift["agreement"]["value"] == pytest.approx((original.argmax(1) == twin.argmax(1)).mean())


def test_joint_games_get_their_own_ranges_and_an_option_without_effect_gets_no_number(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pixels, "TWINS", {"themes": "restrict_themes"})
    light_run(tmp_path, "--env-id starpilot,chaser --num-test-envs 2 --distribution-mode easy")
    record, episodes = evaluated(tmp_path, "--test-env-options restrict_themes=True")
    assert record["joint"]
    for entry, low, high in zip(record["agents"], (2.5, 0.5), (64, 13), strict=True):
        mean = episodes.query(f"condition == 'train' and game == '{entry['game']}'")["return"].mean()
        assert entry["normalised_returns"]["train"]["value"] == pytest.approx((mean - low) / (high - low), abs=1e-6)
    assert set(episodes[episodes["return"] % 1 > 0]["game"]) == {"chaser"}  # whose orbs pay 0.04
    assert [entry["unseen_return"]["value"] is None for entry in record["agents"]] == [False, True]
    assert [entry["policy_shift"]["themes"] is None for entry in record["agents"]] == [False, True]
    assert "restrict_themes=True changes no frame of chaser" in capsys.readouterr().out


def test_robustness_plays_the_same_unseen_levels_with_each_option_the_other_way_round(tmp_path):
    light_run(tmp_path, "--env-id starpilot --env-options use_backgrounds=False")
    record, episodes = evaluated(tmp_path, "--robustness")
    levels = episodes.groupby("condition")["level"].apply(set)
    for name in ("use_backgrounds=True", "use_monochrome_assets=True", "distribution_mode=easy"):
        assert levels[name] == levels["unseen"]
    [entry] = record["agents"]
    easy = entry["returns"]["distribution_mode=easy"]["value"]
    assert entry["normalised_returns"]["distribution_mode=easy"]["value"] == pytest.approx((easy - 2.5) / 61.5, 1e-4)
    assert entry["policy_shift"]["background"]["kl"]["value"] > 0


def test_each_agent_plays_its_own_network_and_a_step_chooses_an_earlier_one(tmp_path):
    light_run(tmp_path, "--env-id Pays-v0 --keep-every 16", script=dual)
    for file, actions in (("checkpoint.pt", (1, 2)), ("networks/16.pt", (3, 0))):
        state = torch.load(tmp_path / file)
        for agent, action in zip(state["agents"], actions):
            agent["network"]["actor.bias"][action] = 1e3
        torch.save(state, tmp_path / file)
    for flags, actions in (("", [1, 2]), ("--step 16", [3, 0])):
        totals = evaluated(tmp_path, flags)[1].groupby("agent")[["return", "length"]].sum()
        assert list(totals["return"] / totals["length"]) == actions


def test_an_evaluation_repeats_is_skipped_when_up_to_date_and_never_loses_an_earlier_one(run, monkeypatch):
    (run / "evaluation.json").write_text('{"format_version": 1, "episodes": 2, "seed": 0, "global_step": 32}')
    first, episodes = evaluated(run)
    assert not evaluated(run, "--seed 1")[1].equals(episodes)
    assert evaluated(run)[0] == first
    kept = [json.loads(path.read_text()) for path in run.glob("replaced/*/evaluation.json")]
    assert sorted((record["format_version"], record["seed"]) for record in kept) == [(1, 0), (2, 0), (2, 1)]
    assert len(list(run.glob("replaced/*/episodes.csv"))) == 2

    resume(import_script(run / "script.py"), run, "--total-timesteps 48")
    assert evaluated(run)[0]["global_step"] == 48
    assert evaluated(run, "--robustness")[0]["robustness"]
    monkeypatch.delattr(evaluate, "Evaluation")
    assert evaluated(run)[0]["robustness"]


def test_lost_episodes_are_played_again_and_more_conditions_leave_the_video_in_place(run):
    episodes = evaluated(run)[1]
    (run / "episodes.csv").unlink()
    assert evaluated(run)[1].equals(episodes)
    (run / "evaluation-agent1.mp4").touch()
    evaluated(run, "--robustness")
    assert (run / "evaluation-agent1.mp4").exists()


def test_levels_that_are_named_twice_are_refused(tmp_path):
    with pytest.raises(UserError, match="num_levels is given twice"):
        evaluate.Args([tmp_path], num_levels=2, test_env_options=["num_levels=3"])


def test_a_folder_of_runs_is_evaluated_past_a_run_that_fails(run, tmp_path_factory):
    runs = tmp_path_factory.mktemp("runs")
    good, broken = shutil.copytree(run, runs / "good"), shutil.copytree(run, runs / "a broken one")
    (broken / "checkpoint.pt").write_text("cut short")
    with pytest.raises(SystemExit, match="a broken one.*damaged"):
        evaluate.main(evaluate.Args([runs], episodes=2, trust=True))
    assert (good / "evaluation.json").exists()


def test_what_cannot_be_played_is_named(run):
    for flags, message in {"--step 5": "at step 5", "--test-env-options x=1": "'x'", "--env-id maze": "fit"}.items():
        with pytest.raises(SystemExit, match=message):
            evaluated(run, flags)
