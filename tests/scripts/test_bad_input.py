"""Mistakes are refused before any folder is made, with the flag named."""

import subprocess
import sys
import typing

import pytest
from helpers import command_line, daac, dual, ppo, train


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    def run(script, flags):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["script.py", *command_line(script, "", flags)[:-2]])
        with pytest.raises(SystemExit) as stop:
            script.main()
        assert stop.value.code == 2 or stop.value.code.startswith("error: ")  # a message exits with 1
        assert not list(tmp_path.iterdir())
        return f"{stop.value.code} {capsys.readouterr().err}"

    return run


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--env-id friutbot", "dodgeball, fruitbot, heist"),
        ("--env-id bigfish --distribution-mode extreme", "extreme: chaser, dodgeball, leaper, starpilot"),
        ("--distribution-mode memory", "'starpilot' is neither"),
        ("--start-level 2147483000 --num-levels 1000", "--start-level + --num-levels"),
        ("--num-minibatches 9", "cannot fill that --num-minibatches"),
        ("--total-timesteps 15", "--total-timesteps is less than one iteration"),
        ("--total-timesteps 100.5", "--total-timesteps"),
        ("--total-timesteps inf", "--total-timesteps"),
        ("--num-envs 1e6 --num-steps 1e6 --total-timesteps 1e12", "at most 16,384"),
        ("--encoder-width 1e6", "--encoder-width"),
        ("--encoder resnet", "'impala' or 'impoola'"),
        ("--exp-name a/b", "--exp-name"),
        ("--gamma 1.5", "--gamma 1.5: Input should be less than or equal to 1"),
        ("--num-envs 0", "--num-envs 0: Input should be greater than 0"),
        ("--max-episode-steps 9", "not for Procgen"),
        ("--learnin-rate 1", "--learnin-rate"),
        ("--cuda maybe", "maybe"),
        ("--env-options use_background=False", "no option 'use_background'. Choose from: use_backgrounds, "),
        ("--env-options use_generated_assets=True", "cannot save a game with use_generated_assets"),
        ("--env-options use_backgrounds=perhaps", "must be True or False, not 'perhaps'"),
        ("--env-options use_backgrounds", "write KEY=VALUE"),
        ("--env-options distribution_mode=easy", "use --distribution-mode"),
        ("--env-options num_levels=3", "use --num-levels"),
        ("--test-env-options distribution_mode=tough", "easy, hard, extreme, memory"),
        ("--test-env-options distribution_mode=memory", "memory: caveflyer, "),
        ("--test-env-options num_levels=-1", "num_levels must be a whole number"),
        ("--test-env-options start_level=1.5", "start_level must be a whole number"),
        ("--test-env-options start_level=3e9", "below 2^31"),
        ("--test-env-options num_threads=9", "no option 'num_threads'"),
        ("--frame-max 9", "not for Procgen"),
        ("--run-dir=", "not a local folder"),
        ("--run-dir s3://bucket/run", "not a local folder"),
        ("--resume nowhere", "nowhere/checkpoint.pt does not exist"),
        ("--init-from nowhere", "nowhere/checkpoint.pt does not exist"),
    ],
)
def test_mistakes(refusal, flags, message):
    """test_single_file.py holds the checks identical in the Procgen scripts."""
    assert message in refusal(ppo, flags)


def test_ordinary_spellings():
    flags = "--env_id procgen:procgen-CoinRun-v0 --distribution-mode EASY --total-timesteps 5e7 --num-levels 1_000"
    args = ppo.validate(ppo.parse_args(flags.split()))
    assert (args.env_id, args.distribution_mode, args.total_timesteps, args.num_levels) == ("coinrun", "easy", 5e7, 1e3)


@pytest.mark.parametrize("value", [-1, float("nan"), float("inf")])
def test_none_of_our_numbers_may_be_negative_or_not_finite(any_script, value):
    kinds = [float, float | None]
    if value == -1:
        kinds += [int, int | None]
    names = {name for name, kind in typing.get_type_hints(any_script.Args).items() if kind in kinds}
    for name in names:
        with pytest.raises(any_script.RunError, match=f"--{name.replace('_', '-')} "):
            any_script.validate(any_script.Args(**{name: value}))


@pytest.mark.parametrize(("script", "flags"), [(dual, "--update-order random"), (daac, "--value-freq 0")])
def test_mistakes_in_one_scripts_flags(script, refusal, flags):
    assert flags.split()[0] in refusal(script, flags)


def test_mdpo_in_turns_is_refused(refusal):
    assert "MDPO needs --update-order simultaneous" in refusal(dual, "--distill-coef 1 --update-order alternate")


@pytest.mark.parametrize("flags", [[], ["--run-dir", "runs/mine"]])
def test_a_link_to_a_purged_folder_is_named(any_script, flags, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").symlink_to(tmp_path / "scratch")
    with pytest.raises(any_script.RunError, match="runs is a link to a folder that is gone"):
        any_script.train(any_script.parse_args([*command_line(any_script, "")[:-2], *flags]))


def test_procgen_always_gets_a_seed_or_it_would_import_mpi4py(tmp_path, monkeypatch):
    monkeypatch.setattr("procgen.env.create_random_seed", lambda: 1 / 0)
    assert len(train(ppo, tmp_path)) == 2


def test_a_missing_system_library_gets_its_fix(script, refusal, monkeypatch):
    def cannot_load(*args, **options):
        raise OSError("libGL.so.1: cannot open shared object file")

    monkeypatch.setattr(script, "ProcgenGym3Env", cannot_load)
    assert "apt-get install libgl1 libglib2.0-0" in refusal(script, "")


@pytest.mark.parametrize("version", [(3, 9), (3, 13)])
def test_another_python_is_told_what_to_do(script, version):
    code = f"import runpy, sys; sys.version_info = {version}; runpy.run_path({script.__file__!r})"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("error: Procgen needs Python 3.10 to 3.12")


@pytest.mark.parametrize("mode", ppo.GAMES_WITH_MODE)
def test_procgen_has_every_mode_that_we_accept(mode):
    for game in ppo.GAMES_WITH_MODE[mode]:
        games = ppo.make_games(ppo.Group("train", ppo.Task(game, mode), 1, 0))
        assert games.observe().frames.any()
