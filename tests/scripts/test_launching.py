"""The ways that people start a script, and their mistakes, which are refused before any folder is made."""

import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from helpers import TINY, make_args, ppo, read_rows

MISTAKES = {
    "--env-id friutbot": "friutbot.*fruitbot",
    "--env-id starpilot,bigfish --distribution-mode extreme": "extreme.*chaser",
    "--env-id bigfish,maze": "multiples of the 2 games",
    "--start-level 2147483000 --num-levels 1000": "below 2.31",
    "--num-minibatches 9": "--num-minibatches",
    "--total-timesteps 15": "--total-timesteps is less than one iteration",
    "--total-timesteps 100.5": "--total-timesteps 100.5",
    "--gamma nan": "--gamma nan",
    "--max-episode-steps 9": "--max-episode-steps",
    "--env-options use_background=False": "use_background is not.*use_backgrounds",
    "--env-options use_backgrounds=nope": "use_backgrounds nope",
    "--env-options use_generated_assets=True": "use_generated_assets is not",
    "--env-options num_levels=3": "use --num-levels",
    "--test-env-options distribution_mode=memory": "memory.*caveflyer",
    "--test-env-options num_levels=-1": "-1",
    "--run-dir s3://bucket/run": "not a local folder",
    "--resume nowhere": "nowhere/checkpoint.pt is missing",
    "--env-id Lanp-v0": "Did you mean: `Lamp`",
    "--env-id CartPole-v1": "Wrap it to give uint8 images",
    "--env-id Lamp-v0 --env-options rewrad=2": "rewrad.*It takes: shape, reward",
    "--env-id Lamp-v0 --env-options follows_seed=False": "ignores the seed.*--num-levels 0",
    "--env-id Lamp-v0 --test-env-options shape=9,9": "the test env .*9, 9.*but training has",
    "--env-id Lamp-v0 --frame-max 9": "whole numbers from 0 to 9",
}


@pytest.fixture
def assert_refused(tmp_path, monkeypatch):
    def run(flags, message):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["script.py", *TINY.split(), *flags.split()])
        with pytest.raises(SystemExit, match=f"^error: .*{message}"):
            ppo.main()
        assert not list(tmp_path.iterdir())

    return run


@pytest.mark.parametrize("flags", MISTAKES)
def test_mistakes(assert_refused, flags):
    assert_refused(flags, MISTAKES[flags])


@pytest.mark.parametrize("variable", ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])
def test_several_ranks_of_torchrun_or_mpiexec_are_refused(assert_refused, variable, monkeypatch):
    monkeypatch.setenv(variable, "4")
    assert_refused("", "each rank would train the same run")


def test_a_missing_gymnasium_games_is_named(assert_refused, monkeypatch):
    monkeypatch.setitem(sys.modules, "gymnasium_games", None)
    assert_refused("--env-id Lamp-v0", "needs gymnasium_games.py")


def test_ordinary_spellings():
    args = make_args(ppo, "--env_id CoinRun --distribution-mode EASY --total-timesteps 50e6")
    assert (args.env_id, args.distribution_mode, args.total_timesteps) == ("coinrun", "easy", 50_000_000)
    args = ppo.parse_args("--track True --norm_adv=False --env-options a=1 b=x --env-options b=(1,2) c=TRUE".split())
    assert (args.track, args.norm_adv, args.env_options) == (True, False, {"a": 1, "b": (1, 2), "c": True})


@pytest.mark.slow
def test_python_may_give_a_path_and_a_float_count_and_train_in_a_thread_as_wandbs_agent_does(tmp_path):
    args = replace(make_args(ppo, "--env-id Lamp-v0"), run_dir=tmp_path, total_timesteps=4.8e1)
    ThreadPoolExecutor().submit(ppo.train, args).result()
    assert len(read_rows(tmp_path)) == 3


@pytest.mark.slow
def test_a_run_that_a_wandb_sweep_starts_again_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_SWEEP_ID", "s1")
    monkeypatch.setenv("WANDB_RUN_ID", "abc")
    for steps in (16, 32):
        ppo.train(replace(make_args(ppo, "--env-id Lamp-v0"), run_dir=None, total_timesteps=steps))
    assert [path.name for path in tmp_path.glob("runs/*")] == ["Lamp-v0__ppo_procgen__1__abc"]
