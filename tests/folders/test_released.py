"""Run folders of every released format open. Each holds the script that wrote it, which serves as the reference."""

import importlib
import shutil
import tarfile

import pandas as pd
import pytest
import torch
from helpers import ROOT, daac, dual, make_minibatch, ppo, read_rows, train
from released.make import RUNS, SINCE_FORMAT_2

from benchmark import evaluate, report
from benchmark.common.scripts import import_script
from benchmark.evaluation.saved import load_policies
from benchmark.sweeps.folders import is_done, is_stale

COMMANDS = RUNS | SINCE_FORMAT_2
CASES = [(1, name) for name in RUNS] + [(2, name) for name in COMMANDS]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for version in (1, 2):
        with tarfile.open(ROOT / f"tests/released/format_{version}.tar.xz") as archive:
            archive.extractall(folder / str(version), filter="data")
    return lambda version, name, to: shutil.copytree(folder / str(version) / name, to)


def run(script, name, folder, steps, flags=""):
    argv = [*f"{COMMANDS[name][1]} {flags} --total-timesteps {steps}".split(), "--run-dir", str(folder)]
    script.train(script.parse_args(argv))
    return [{k: x for k, x in row.items() if k != "common_distance"} for row in read_rows(folder)]


@pytest.mark.parametrize(("version", "name"), [case for case in CASES if case[1] != "maze"])
def test_a_run_resumes_under_its_old_command_as_it_would_have(stored, tmp_path, capsys, version, name):
    ours, theirs = (stored(version, name, tmp_path / copy) for copy in ("ours", "theirs"))
    released, today = import_script(theirs / "script.py"), importlib.import_module(COMMANDS[name][0])
    assert not is_stale(ROOT / f"{today.__name__}.py", ours, ppo.read_run(ours))
    run(today, name, ours, 48)
    if today is dual:
        assert "alternate updates, no attack" in (output := capsys.readouterr().out) and "keeps the loss" in output
    today.train(today.parse_args(["--resume", str(ours), "--total-timesteps", "64"]))  # in today's format by now
    assert run(today, name, ours, 80) == run(released, name, theirs, 80)
    assert (ours / "script.1.py").read_bytes() == (theirs / "script.py").read_bytes()


def test_a_maze_run_resumes_where_it_was_and_keeps_its_networks(stored, tmp_path, capsys):
    """Its later losses differ from the release's, which took a time limit for an end."""
    before = read_rows(folder := stored(2, "maze", tmp_path / "run"))
    assert run(ppo, "maze", folder, 48)[:2] == before and "warning" not in capsys.readouterr().out
    assert ppo.load_policy(folder, 16).network.actor.weight.shape == (4, 256)


@pytest.mark.parametrize(
    ("name", "flags", "old_flags"),
    [
        ("ppo", "--anneal-lr", "--anneal-lr"),
        ("daac", "--no-relu-skip", ""),
        ("dualadv", "", "--update-order simultaneous --attack-coef 1 --attack-divergence js"),
        ("dualadv", "--update-order alternate --attack-coef 0", ""),
        ("table", "", ""),
        ("gaussian", "", ""),
    ],
)
def test_a_new_run_logs_what_the_release_did(stored, tmp_path, name, flags, old_flags):
    released = import_script(stored(2, name, tmp_path / "stored") / "script.py")
    today = importlib.import_module(COMMANDS[name][0])
    assert run(today, name, tmp_path / "a", 48, flags) == run(released, name, tmp_path / "b", 48, old_flags)


def test_a_value_that_a_run_never_had_is_refused(stored, tmp_path):
    with pytest.raises(ppo.RunError, match="reward_gamma was 1.0, not 0.99"):
        run(ppo, "ppo", stored(1, "ppo", tmp_path / "a"), 48, "--reward-gamma 0.99")
    with pytest.raises(daac.RunError, match="it has --no-relu-skip"):
        train(daac, tmp_path / "new", f"--init-from {stored(2, 'daac', tmp_path / 'b')}")


def test_a_finished_run_is_done_and_is_free_to_compile_on_a_gpu(stored, tmp_path):
    args = ppo.parse_args(["--resume", str(folder := stored(2, "ppo", tmp_path / "run"))])
    assert is_done(ppo, args, folder, ppo.read_run(folder)) and (args.compile, args.bf16) == (None, False)


@pytest.mark.filterwarnings("error:constrained_layout not applied")  # these methods have long names
@pytest.mark.parametrize("version", [1, 2])
def test_runs_are_evaluated_and_reported_apart_from_todays(stored, tmp_path, version):
    for name in RUNS:
        evaluate.main(evaluate.Args(stored(version, name, tmp_path / name), episodes=2))
    run(dual, "dualadv", tmp_path / "today", 32, "--seed 2")
    report.main(report.Args(tmp_path))
    page = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "keep its defaults: attack_coef 0.0, attack_divergence kl, update_order alternate" in page
    assert "named ppo_dualadv_procgen differ in" in page and page.partition("## Robustness")[2].count("fruitbot") == 4
    assert len(pd.read_csv(tmp_path / "wpo_spo.csv")) == 2


@pytest.mark.parametrize(("version", "name"), CASES)
def test_a_run_gives_the_policy_that_it_had(stored, tmp_path, version, name):
    folder, today = stored(version, name, tmp_path / "run"), importlib.import_module(COMMANDS[name][0])
    state, network = torch.load(folder / "checkpoint.pt"), today.load_policy(folder).network
    torch.testing.assert_close(dict(network.state_dict()), state.get("agent") or state["agents"][0]["network"])
    if name == "daac":
        released, frames = import_script(folder / "script.py"), make_minibatch(2)["frames"]
        (theirs := released.Network(released.Args())).load_state_dict(network.state_dict())
        torch.testing.assert_close(network(frames), theirs(frames))


@pytest.mark.parametrize("version", [1, 2])
def test_a_run_of_an_edited_copy_is_loaded_only_by_that_copy(stored, tmp_path, version):
    script = (folder := stored(version, "ppo", tmp_path / "run")) / "script.py"
    script.write_text(script.read_text("utf-8").replace("256), nn.ReLU()", "256), nn.Tanh()"), "utf-8")
    state = torch.load(folder / "checkpoint.pt")
    if version == 2:
        state["config"]["script_versions"] = [ppo.hashlib.sha256(script.read_bytes()).hexdigest()]
        torch.save(state, folder / "checkpoint.pt")
    with pytest.raises(ppo.RunError, match="Use its own script"):
        ppo.load_policy(folder)
    [policy] = load_policies(folder, ppo.read_run(folder), trust=True)
    assert type(policy.network.encoder.layers[-1]) is torch.nn.Tanh
