"""The ways that people start a script: wandb sweeps, CleanRL's old commands, torchrun, notebooks and --help."""

import re
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields, replace
from unittest import mock

import numpy as np
import pytest
from helpers import command_line, daac, dual, pixel_wpo, ppo, read_rows, train, wpo_spo

both = pytest.mark.parametrize("script", [ppo, wpo_spo], ids=lambda module: module.ALGORITHM)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--anneal_lr=True --norm_adv=False", {"anneal_lr": True, "norm_adv": False}),
        ("--track True --cuda false --seed 1", {"track": True, "cuda": False, "seed": 1}),
        ("--bf16=0 --compile yes --track", {"bf16": False, "compile": True, "track": True}),
        ("--track t --cuda off --bf16=None --compile None", {"track": True, "cuda": False, "bf16": None}),
        ("--track --no-track --exp-name True", {"track": False, "exp_name": "True"}),
        ("--track --exp-name=no --target_kl=None", {"track": True, "exp_name": "no", "target_kl": None}),
        ("--track --env-options a=False", {"track": True, "env_options": {"a": False}}),
    ],
)
def test_a_switch_may_have_a_value(flags, expected):
    assert vars(ppo.parse_args(flags.split())).items() >= expected.items()


def test_every_switch_of_every_script_may(any_script):
    switches = [name for name, value in vars(any_script.Args()).items() if isinstance(value, bool)]
    for value in (True, False):
        args = any_script.parse_args([f"--{name}={value}" for name in switches])
        assert {getattr(args, name) for name in switches} == {value}


@pytest.fixture
def wandb(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", mock.Mock())
    return sys.modules["wandb"]


@both
def test_wandb_groups_the_seeds_of_an_experiment(script, wandb, tmp_path):
    train(script, tmp_path, "--track --exp-name mine")
    assert wandb.init.call_args.kwargs["group"] == f"{script.Args().env_id}__mine"


@pytest.mark.slow
@both
def test_a_sweeps_run_resumes_under_the_id_that_the_sweep_gave_it(script, wandb, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    argv = command_line(script, "", "--track")[:-2]
    with monkeypatch.context() as sweep:
        for name, value in {"SWEEP_ID": "s1", "RUN_ID": "abc123", "PROJECT": "tuning"}.items():
            sweep.setenv(f"WANDB_{name}", value)
        script.train(script.parse_args(argv))
        script.train(script.parse_args([*argv, "--total-timesteps", "48"]))  # as when the sweep starts it again
    [folder] = (tmp_path / "runs").iterdir()
    script.train(script.parse_args(["--resume", str(folder), "--total-timesteps", "64"]))

    assert [row["global_step"] for row in read_rows(folder)] == ["16", "32", "48", "64"]
    started = [(call.kwargs["id"], call.kwargs["project"]) for call in wandb.init.call_args_list]
    assert started == [("abc123", "tuning")] * 3


def test_several_ranks_are_refused(any_script, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(any_script.RunError, match="4 ranks would repeat one run"):
        train(any_script, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@both
def test_a_notebook_may_give_floats_for_counts_and_a_path_and_resume(script, tmp_path):
    args = script.parse_args(command_line(script, "")[:-2])
    handler = signal.getsignal(signal.SIGINT)
    script.train(replace(args, total_timesteps=3.2e1, seed=np.int64(1), run_dir=tmp_path))
    script.train(replace(args, total_timesteps=4.8e1, resume=tmp_path))
    assert len(read_rows(tmp_path)) == 3
    assert signal.getsignal(signal.SIGINT) is handler


@both
def test_train_works_in_a_thread_as_wandbs_agent_calls_it(script, tmp_path):
    with ThreadPoolExecutor() as pool:
        assert len(pool.submit(train, script, tmp_path).result()) == 2


def help_of(script, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with pytest.raises(SystemExit) as stop:
        script.parse_args(["--help"])
    assert stop.value.code == 0
    _, boxes = capsys.readouterr().out.split("show this help")
    return re.sub(r"(?m)^(│|\|| {0,2}(?=--)) ?", "│ ", boxes)  # tyro draws boxes only in UTF-8


def test_help_shows_each_flag_once_with_one_default(any_script, capsys, monkeypatch):
    text = help_of(any_script, capsys, monkeypatch)
    entries = re.split(r"(?m)^│ --(?=\w)", text)[1:]
    shown = [re.match(r"[\w-]+", entry)[0].replace("-", "_") for entry in entries]
    hidden = {flag.name for flag in fields(any_script.Args) if "Suppress" in repr(flag.type)}
    assert shown == [flag.name for flag in fields(any_script.Args) if flag.name not in hidden]
    assert [entry for entry in entries if entry.count("(default") > 1] == []


@pytest.mark.parametrize(("script", "first"), [(dual, "alpha"), (daac, "value-epochs"), (pixel_wpo, "algo")])
def test_help_opens_on_the_methods_flags_and_lists_the_games(script, first, capsys, monkeypatch):
    text = help_of(script, capsys, monkeypatch)
    assert re.findall(r"(?m)^\W*(\w+) options\W*$", text) == ["method", "PPO", "network", "task", "run"]
    assert re.search(r"(?m)^│ --(\w[\w-]*)", text)[1] == first
    assert [game for game in ppo.ENV_NAMES if game not in text] == []
