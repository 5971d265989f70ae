"""Mistakes are refused before any folder is made, with the flag named."""

import signal
import subprocess
import sys
import threading
import typing

import pytest
from helpers import command_line, daac, dual, ppo


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    def run(script, flags):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(threading, "excepthook", threading.excepthook)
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
        ("--env-id friutbot", "Did you mean fruitbot?"),
        ("--env-id bigfish --distribution-mode extreme", "bigfish has no --distribution-mode extreme"),
        ("--distribution-mode memory", "starpilot has no --distribution-mode memory"),
        ("--start-level 2147483000 --num-levels 1000", "--start-level + --num-levels"),
        ("--num-minibatches 9", "--num-minibatches 9"),
        ("--total-timesteps 15", "--total-timesteps 15 is less than one iteration"),
        ("--total-timesteps 100.5", "--total-timesteps"),
        ("--total-timesteps inf", "--total-timesteps"),
        ("--num-envs 1e6 --num-steps 1e6 --total-timesteps 1e12", "Lower --num-envs"),
        ("--encoder-width 1e6", "--encoder-width"),
        ("--encoder resnet", "Choose from: impala, impoola"),
        ("--env-groups 4", "--env-groups 4"),
        ("--exp-name a/b", "--exp-name"),
        ("--cuda-graphs", "--cuda-graphs needs a GPU"),
        ("--gamma 1.5", "--gamma must be at most 1"),
        ("--num-envs 0", "--num-envs must be finite and above 0"),
        ("--learnin-rate 1", "--learnin-rate"),
        ("--cuda False", "--no-cuda"),
        ("--anneal_lr=true", "--no-anneal-lr"),
        ("--run-dir=", "--run-dir must name a folder on this machine"),
        ("--run-dir s3://bucket/run", "--run-dir must name a folder on this machine"),
        ("--resume nowhere", "nowhere/checkpoint.pt does not exist"),
        ("--init-from nowhere", "nowhere/checkpoint.pt does not exist"),
    ],
)
def test_mistakes(refusal, flags, message):
    """test_single_file.py holds the checks identical in the three scripts."""
    assert message in refusal(ppo, flags)


def test_a_games_name_in_gym_is_taken_and_an_ignored_start_gets_a_warning(capsys):
    ppo.validate(args := ppo.parse_args("--env-id procgen:procgen-coinrun-v0 --start-level 5 --num-levels 0".split()))
    assert args.env_id == "coinrun" and "--start-level 5 is ignored" in capsys.readouterr().out


@pytest.mark.parametrize("value", ["-1", "nan", "inf"])
def test_none_of_our_numbers_may_be_negative_or_not_finite(any_script, value):
    kinds = typing.get_type_hints(any_script.Args)
    for name in (name for name, kind in kinds.items() if kind in (int, float, int | None, float | None)):
        with pytest.raises(any_script.RunError, match=f"{any_script.flag(name)} must be finite"):
            any_script.validate(any_script.Args(**{name: float(value)}))


@pytest.mark.parametrize(("script", "flags"), [(dual, "--update-order random"), (daac, "--value-freq 0")])
def test_mistakes_in_one_scripts_flags(script, refusal, flags):
    assert flags.split()[0] in refusal(script, flags)


def test_compiling_from_a_path_that_pytorch_cannot_link_is_refused(script, refusal, monkeypatch):
    monkeypatch.setenv("CXX", sys.executable)
    monkeypatch.setattr(script.torch, "__file__", "/my projects/torch/__init__.py")
    assert "--compile fails on a CPU when PyTorch's path has a space" in refusal(script, "--compile")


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


@pytest.mark.parametrize(("mode", "games"), ppo.GAMES_WITH_MODE.items())
def test_procgen_has_every_mode_that_we_accept(mode, games):
    for game in games:
        env = ppo.make_env(ppo.Args(env_id=game, distribution_mode=mode), 1)
        assert env.observe()[1]["rgb"].any()
