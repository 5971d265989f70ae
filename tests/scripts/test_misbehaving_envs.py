"""An env that gives NaN, ignores its seed or uses the global generators never gives a wrong result in silence."""

import numpy as np
import pytest
import torch
import toy_envs  # noqa: F401
from helpers import dual, make_agent, ppo, train, wpo_spo


@pytest.mark.filterwarnings("ignore")  # Gymnasium's own checker
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env-options reward=nan", "the train env Paying-v0 gave a reward of nan"),
        ("--test-env-options reward=nan", "the test env Paying-v0 gave a reward of nan"),
        ("--test-env-options reward=1e39", "the test env Paying-v0 gave a reward of 1e"),
    ],
)
def test_a_reward_that_is_not_finite_stops_the_run_and_names_the_env(tmp_path, flags, message):
    with pytest.raises(ppo.RunError, match=message):
        train(ppo, tmp_path, f"--env-id Paying-v0 {flags}")


@pytest.mark.parametrize("env_id", ["RandomLamp-v0", "GlobalDice-v0"])
@pytest.mark.parametrize("flags", ["", "--num-levels 1", "--num-levels 0 --test-env-options num_levels=5"])
def test_an_env_that_ignores_its_seed_has_no_fixed_levels(tmp_path, env_id, flags):
    with pytest.raises(ppo.RunError, match="ignores the seed given to reset.*--num-levels 0"):
        train(ppo, tmp_path / "run", f"--env-id {env_id} {flags}")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("env_id", "expected"), [("GlobalDice-v0", False), ("Reseeding-v0", True), ("Whitened-v0", True), ("maze", True)]
)
def test_games_say_whether_they_have_levels(env_id, expected):
    assert make_agent(ppo, f"--env-id {env_id} --num-levels 0").envs.games.has_levels is expected


@pytest.mark.slow
def test_an_earlier_run_of_such_an_env_resumes_once_it_gives_up_its_levels(tmp_path):
    train(ppo, tmp_path, "--env-id RandomLamp-v0 --num-levels 0")
    state = torch.load(tmp_path / "checkpoint.pt")
    state["config"]["settings"]["num_levels"] = 500  # as format 3 allowed, which stored no tasks
    del state["config"]["tasks"]
    torch.save(state, tmp_path / "checkpoint.pt")

    resume = ["--resume", str(tmp_path), "--total-timesteps", "48"]
    with pytest.raises(ppo.RunError, match="--num-levels 0"):
        ppo.train(ppo.parse_args(resume))
    ppo.train(ppo.parse_args([*resume, "--num-levels", "0"]))
    assert ppo.read_run(tmp_path)["global_step"] == 48


@pytest.mark.slow
def test_one_seed_gives_one_run_though_the_env_draws_from_the_global_generator(tmp_path):
    logs = []
    for run in (1, 2):
        np.random.seed(run)
        logs.append(train(dual, tmp_path / str(run), "--env-id GlobalDice-v0 --num-levels 0"))
    assert logs[0] == logs[1]


@pytest.mark.filterwarnings("ignore")  # Gymnasium's own checker
@pytest.mark.parametrize(("script", "flags"), [(ppo, "--num-levels 0"), (wpo_spo, "")])
def test_and_though_it_never_seeds_its_own_generator(script, flags, tmp_path):
    flags += " --env-id Unseeded-v0"
    assert train(script, tmp_path / "a", flags) == train(script, tmp_path / "b", flags)


def test_such_an_env_still_starts_each_episode_differently():
    games = make_agent(ppo, "--env-id GlobalDice-v0 --num-levels 0 --max-episode-steps 1").envs.games
    starts = set()
    for _ in range(4):
        starts |= {frame.tobytes() for frame in games.observe().frames}
        games.act(np.zeros(3, int))
    assert len(starts) == 12


@pytest.mark.slow
def test_an_env_that_seeds_the_global_generators_leaves_ours_alone(tmp_path):
    """It differs from Lamp in nothing else, so the action noise and the minibatches must be Lamp's."""
    flags = "--num-levels 1 --total-timesteps 48"
    expected = train(dual, tmp_path / "plain", f"--env-id Lamp-v0 {flags}")
    assert train(dual, tmp_path / "reseeding", f"--env-id Reseeding-v0 {flags}") == expected


@pytest.mark.slow
@pytest.mark.parametrize("env_id", ["NormalisedLamp-v0", "Whitened-v0"])
def test_a_normalising_wrapper_resumes_with_its_statistics(tmp_path, env_id):
    flags = f"--env-id {env_id} --total-timesteps"
    train(ppo, tmp_path / "parts", f"{flags} 16")
    assert train(ppo, tmp_path / "parts", f"{flags} 48") == train(ppo, tmp_path / "whole", f"{flags} 48")


@pytest.mark.slow
def test_loading_a_policy_leaves_the_callers_seed_in_force(tmp_path):
    train(ppo, tmp_path, "--env-id Lamp-v0")
    draws = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        draws.append(ppo.load_policy(tmp_path)(np.zeros((40, 8, 8, 3), np.uint8)).tolist())
    assert draws[0] != draws[1]
