"""--env-options and --test-env-options: each side plays its own task, which the run stores."""

import json
import math

import numpy as np
import pytest
import toy_envs
from helpers import dual, edited, make_agent, ppo, read_rows, train, wpo_spo

IN_CODE = ("make_games(train, test)", "make_games(train, test, distribution_mode='easy', use_backgrounds=False)")


def procgen_itself(num, seed, game="coinrun", **options):
    options = {"distribution_mode": "hard"} | options
    return ppo.ProcgenGym3Env(num, game, rand_seed=seed, **options)


def assert_plays_like(games, train_env, test_env):
    """For 30 steps, with a jump to the next level every tenth."""
    for t in range(30):
        expected = np.concatenate([env.observe()[1]["rgb"] for env in (train_env, test_env)])
        np.testing.assert_array_equal(games.observe().frames, expected)
        actions = np.array([7, 8, 5]) if t % 10 else np.full(3, -1)
        games.act(actions)
        train_env.act(actions[:2])
        test_env.act(actions[2:])


def seeds(games):
    return [group.seed for group in games.groups]


@pytest.mark.parametrize(("option", "default"), ppo.PROCGEN_OPTIONS.items())
@pytest.mark.parametrize("side", ["train", "test"])
def test_each_side_gets_the_frames_that_procgen_gives_under_its_options(option, default, side):
    changed = {option: not default}
    if side == "train":
        flags = f"--env-options {option}={not default} --test-env-options {option}={default}"
    else:
        flags = f"--test-env-options {option}={not default}"
    games = make_agent(ppo, f"--env-id coinrun {flags}").envs.games
    train_seed, test_seed = seeds(games)
    train_env = procgen_itself(2, train_seed, num_levels=500, **(changed if side == "train" else {}))
    test_env = procgen_itself(1, test_seed, **(changed if side == "test" else {}))
    assert_plays_like(games, train_env, test_env)


def test_train_on_easy_and_test_on_held_out_hard_levels_with_trainings_other_options():
    flags = "--env-id coinrun --distribution-mode easy --num-levels 9 --env-options USE-backgrounds=false"
    games = make_agent(ppo, f"{flags} --test-env-options distribution_mode=HARD start_level=2e9").envs.games
    train_seed, test_seed = seeds(games)
    train_env = procgen_itself(2, train_seed, distribution_mode="easy", num_levels=9, use_backgrounds=False)
    held_out = {"start_level": 2_000_000_000, "num_levels": 147_483_647}
    assert_plays_like(games, train_env, procgen_itself(1, test_seed, use_backgrounds=False, **held_out))


@pytest.mark.slow
def test_a_keyword_of_make_games_changes_every_group_and_is_stored(tmp_path):
    copy = edited(ppo, tmp_path, IN_CODE)
    games = make_agent(copy, "--env-id coinrun").envs.games
    train_seed, test_seed = seeds(games)
    options = {"distribution_mode": "easy", "use_backgrounds": False}
    train_env = procgen_itself(2, train_seed, num_levels=500, **options)
    assert_plays_like(games, train_env, procgen_itself(1, test_seed, **options))

    train(copy, tmp_path / "run")
    tasks = json.loads((tmp_path / "run/config.json").read_text())["tasks"]
    assert [task["distribution_mode"] for task in tasks.values()] == ["easy", "easy"]
    with pytest.raises(Exception, match="holds a run with other tasks"):
        train(edited(ppo, tmp_path), tmp_path / "run", "--total-timesteps 48")


@pytest.mark.slow
def test_a_run_stores_both_tasks_and_resumes_exactly(tmp_path):
    flags = "--env-id fruitbot --env-options use_backgrounds=False --test-env-options use_backgrounds=True num_levels=7"
    train(dual, tmp_path / "parts", f"{flags} --total-timesteps 16")
    dual.train(dual.parse_args(["--resume", str(tmp_path / "parts"), "--total-timesteps", "32"]))
    assert read_rows(tmp_path / "parts") == train(dual, tmp_path / "whole", flags)

    parts = dual.read_run(tmp_path / "parts")
    whole = dual.read_run(tmp_path / "whole")
    for ours, theirs in zip(parts["agents"][0]["envs"]["games"], whole["agents"][0]["envs"]["games"], strict=True):
        assert ours.equal(theirs)
    tasks = parts["config"]["tasks"]
    assert (tasks["train"]["options"], tasks["train"]["num_levels"]) == ({"use_backgrounds": False}, 500)
    assert (tasks["test"]["options"], tasks["test"]["num_levels"]) == ({}, 7)
    with pytest.raises(dual.RunError, match="test_env_options was"):
        train(dual, tmp_path / "parts", f"{flags} num_levels=8")


def test_a_second_use_of_the_flag_adds_to_the_first():
    args = ppo.parse_args("--env-options a=1 b=x --env-options b=(1,2) c=TRUE d=1e-3 e=4x4".split())
    assert args.env_options == {"a": 1, "b": (1, 2), "c": True, "d": 0.001, "e": "4x4"}


def test_a_gymnasium_env_gets_each_sides_keywords(tmp_path):
    flags = "--env-id Paying-v0 --env-options reward=2 --test-env-options reward=-5 max_episode_steps=2"
    row = train(ppo, tmp_path, flags)[0]
    assert (row["train_return"], row["test_return"]) == ("6.0", "-10.0")


@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_an_env_gets_its_options_as_they_were_typed_also_on_resuming(script, tmp_path):
    toy_envs.Optioned.given.clear()
    train(script, tmp_path, "--env-id Optioned-v0 --env-options goal=(3,4) pay={0:1} most=1e999 rows=['ab'] name=(x")
    script.train(script.parse_args(["--resume", str(tmp_path), "--total-timesteps", "48"]))
    expected = {"goal": (3, 4), "pay": {0: 1}, "most": math.inf, "rows": ["ab"], "name": "(x"}
    assert len(toy_envs.Optioned.given) > 4
    assert all(given == expected for given in toy_envs.Optioned.given)


def test_an_option_that_cannot_be_stored_is_refused():
    with pytest.raises(ppo.RunError, match="must be a Python literal, not array"):
        ppo.validate(ppo.Args(env_id="Optioned-v0", env_options={"goal": np.zeros(2)}))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env-options rewrad=2", "rewrad.*It takes: reward, size, max_episode_steps"),
        ("--test-env-options distribution_mode=easy", "It takes: reward"),
        ("--env-options size=big", "refuses the options {'size': 'big'}"),
        ("--test-env-options size=9", r"the test env Paying-v0 has .*\(9, 8, 3\).*training has .*\(8, 8, 3\)"),
    ],
)
def test_keywords_that_a_gymnasium_env_cannot_take_are_refused(tmp_path, flags, message):
    with pytest.raises(ppo.RunError, match=message):
        train(ppo, tmp_path / "run", f"--env-id Paying-v0 {flags}")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_one_args_serves_two_envs_and_is_left_as_it_was(tmp_path):
    sizes = {"num_envs": 2, "num_test_envs": 0, "num_steps": 8, "total_timesteps": 16, "num_minibatches": 1}
    args = ppo.Args(cuda=False, **sizes)
    for env_id, actions in (("Lamp-v0", 3), ("bigfish", 15)):
        args.env_id = env_id
        args.run_dir = str(tmp_path / env_id)
        before = dict(vars(args))
        ppo.train(args)
        assert vars(args) == before
        assert ppo.load_policy(args.run_dir).network.actor.out_features == actions
