"""Each env plays its own task: Procgen's options and levels, several games at once, and a fork of Procgen."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import make_agent, make_args, ppo, resume, train
from procgen import ProcgenGym3Env

pytestmark = pytest.mark.usefixtures("light_encoder")


@pytest.mark.parametrize(
    ("flags", "train_options", "test_options"),
    [
        ("--env-options restrict_themes=True", {"restrict_themes": True}, {"restrict_themes": True}),
        ("--env-options use_backgrounds=false --test-env-options use_backgrounds=True", {"use_backgrounds": False}, {}),
        ("--test-env-options distribution_mode=EASY", {}, {"distribution_mode": "easy"}),
        ("--start-level 9 --test-env-options num_levels=3", {"start_level": 9}, {"start_level": 509, "num_levels": 3}),
        ("--test-env-options num_levels=3 start_level=0", {}, {"num_levels": 3}),
        ("--test-env-options start_level=2e9", {}, {"start_level": 2_000_000_000, "num_levels": 147_483_647}),
    ],
)
def test_each_side_gets_the_frames_that_procgen_gives_for_its_task(flags, train_options, test_options):
    games = ppo.make_games(make_args(ppo, f"--env-id coinrun {flags}"), seed=0)
    train_env = ProcgenGym3Env(2, "coinrun", rand_seed=ppo.derive_seed(0, 0), num_levels=500, **train_options)
    test_env = ProcgenGym3Env(1, "coinrun", rand_seed=ppo.derive_seed(0, 1), **test_options)
    for actions in np.array([[7, 8, 5], [7, 1, 7], [-1, -1, -1]] * 3):  # -1 jumps to the next level
        expected = np.concatenate([env.observe()[1]["rgb"] for env in (train_env, test_env)])
        np.testing.assert_array_equal(games.observe().frames, expected)
        games.act(actions)
        train_env.act(actions[:2])
        test_env.act(actions[2:])


@pytest.mark.slow
@pytest.mark.parametrize("options", ["num_levels=9", "use_backgrounds=False"])  # one instance of Procgen, and two
def test_joint_games_log_each_games_own_episodes_and_resume(options, tmp_path, monkeypatch):
    """The count tells the games apart by the name in each env's saved state."""
    flags = f"--env-id FruitBot,bossfight --num-envs 4 --num-test-envs 2 --num-steps 50 --test-env-options {options}"
    train(ppo, tmp_path / "parts", f"{flags} --total-timesteps 200")
    rows = resume(ppo, tmp_path / "parts", "--total-timesteps 400")
    returns = {f"{split}_return_{game}": [] for split in ("train", "test") for game in ("fruitbot", "bossfight")}
    running = np.zeros(6)

    def act(games, actions, original=ppo.ProcgenGames.act):
        original(games, actions)
        seen = games.observe()
        running[:] += seen.rewards
        for env in np.flatnonzero(seen.dones):
            game = "fruitbot" if b"fruitbot" in games.state_dict()[env].numpy().tobytes() else "bossfight"
            returns[f"{'train' if env < 4 else 'test'}_return_{game}"].append(running[env])
            running[env] = 0

    monkeypatch.setattr(ppo.ProcgenGames, "act", act)
    assert rows == train(ppo, tmp_path / "whole", f"{flags} --total-timesteps 400")
    for name, counted in returns.items():
        episodes = [int(row[name.replace("return", "episodes")]) for row in rows]
        assert sum(episodes) == len(counted) > 0
        assert np.dot(episodes, [float(row[name] or 0) for row in rows]) == pytest.approx(sum(counted))


@pytest.mark.slow
def test_all_is_the_16_games_on_both_sides(tmp_path):
    [row] = train(ppo, tmp_path, "--env-id ALL --num-envs 16 --num-test-envs 16 --num-steps 2")
    assert [name for name in row if "test_return_" in name] == [f"test_return_{game}" for game in ppo.ENV_NAMES]
    states = ppo.read_checkpoint(tmp_path)["agents"][0]["envs"]["games"]
    assert all(game.encode() in state.numpy().tobytes() for game, state in zip(ppo.ENV_NAMES * 2, states, strict=True))


class Fork(ProcgenGym3Env):
    """With an option of its own, which enlarges the frames, and nine actions."""

    def __init__(self, num, env_name, zoom=1, **kwargs):
        super().__init__(num, env_name, **kwargs)
        self.zoom = zoom
        self.ac_space = SimpleNamespace(eltype=SimpleNamespace(n=9))

    def observe(self):
        rewards, observation, firsts = super().observe()
        return rewards, {"rgb": observation["rgb"].repeat(self.zoom, 1).repeat(self.zoom, 2)}, firsts


@pytest.mark.slow
def test_a_fork_with_its_own_option_frames_and_actions_trains_resumes_and_gives_a_policy(tmp_path, monkeypatch):
    monkeypatch.setattr(ppo, "ProcgenGym3Env", Fork)
    flags = "--env-options zoom=2 use_backgrounds=False"
    train(ppo, tmp_path / "parts", f"{flags} --total-timesteps 16")
    assert resume(ppo, tmp_path / "parts", "--total-timesteps 32") == train(ppo, tmp_path / "whole", flags)
    assert set(ppo.load_policy(tmp_path / "parts")(np.zeros((99, 128, 128, 3), np.uint8))) == set(range(9))
    for mistake, message in {"zom=2": "zom is not.*zoom", "zoom=big": "zoom big"}.items():
        with pytest.raises(ppo.RunError, match=message):
            make_agent(ppo, f"--env-options {mistake}")
