"""The Procgen scripts on a user's own Gymnasium env."""

import imageio.v3 as imageio
import numpy as np
import pytest
from helpers import make_agent, ppo, resume, train

from gymnasium_games import RunError, Spaces


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "shape"), [("lamp", (9, 17)), ("Lamp", (4, 8, 9)), ("Lamp", (2, 8, 9, 3)), ("NormalisedLamp", (8, 8, 3))]
)
def test_any_image_trains_resumes_exactly_and_gives_a_policy(env, shape, tmp_path, light_encoder):
    flags = f"--env-id {env}-v0 --no-bf16 --capture-video"
    if env != "NormalisedLamp":
        flags += f" --env-options shape={shape}".replace(", ", ",")
    train(ppo, tmp_path / "parts", f"{flags} --total-timesteps 16")
    assert resume(ppo, tmp_path / "parts", "--total-timesteps 32") == train(ppo, tmp_path / "whole", flags)
    assert len(imageio.imread(tmp_path / "parts/agent1-step32.gif")) == 8
    policy = ppo.load_policy(tmp_path / "parts")
    policy.network.actor.bias[2] = 0.5
    assert set(policy(np.zeros((99, *shape), np.uint8))) == {-1, 0, 1}
    assert policy(np.zeros(shape, np.uint8), greedy=True) == 1


def test_a_level_is_the_seed_of_reset_and_test_levels_follow_the_training_levels():
    flags = "--env-id Lamp-v0 --start-level 5 --num-levels 3 --test-env-options num_levels=2 --max-episode-steps 1"
    games = make_agent(ppo, flags).envs.games
    levels = []
    for _ in range(18):
        levels.append(games.observe().levels)
        np.testing.assert_array_equal(games.observe().frames[:, 0, 0, 0], levels[-1])
        games.act(np.zeros(3, int))
    assert [set(column) for column in np.transpose(levels)] == [{5, 6, 7}, {5, 6, 7}, {8, 9}]


def test_frames_are_scaled_by_their_space_and_each_of_a_stack_stays_whole():
    stack = np.random.default_rng(0).integers(6, size=(2, 8, 9, 3), dtype=np.uint8)
    np.testing.assert_array_equal(Spaces(stack.shape, 5, 3, 0).as_pixels(stack)[..., 3:], 51 * stack[1])
    np.testing.assert_array_equal(Spaces((2, 8, 9), 255, 3, 0).as_pixels(stack[..., 0])[..., 1], stack[1, ..., 0])


@pytest.mark.slow
def test_an_env_that_misbehaves_never_gives_a_wrong_result_in_silence(tmp_path, capsys, light_encoder):
    flags = "--env-id Lamp-v0 --no-bf16 --num-levels 0 --env-options"
    assert train(ppo, tmp_path / "seeds", f"{flags} seeds_torch=True") == train(ppo, tmp_path / "plain", flags)
    with pytest.raises(RunError, match="the test env Lamp-v0 gave a reward of inf"):
        train(ppo, tmp_path / "infinite", f"{flags} --test-env-options reward=inf")
    train(ppo, tmp_path / "unseeded", f"{flags} follows_seed=False")
    resume(ppo, tmp_path / "unseeded")
    assert "resuming is not exact" in capsys.readouterr().out
