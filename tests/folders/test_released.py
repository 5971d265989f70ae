"""Run folders of every released format open. Each holds the script that wrote it, which serves as the reference."""

import importlib
import json
from functools import cache

import pytest
import torch
from helpers import daac, dual, make_minibatch, ppo, read_rows, train
from released.folders import stored, unpacked
from released.make import COMMANDS, COSTS, NAMES, RUNS

from benchmark import evaluate, report
from benchmark.common.scripts import import_script
from benchmark.evaluation.saved import load_policies
from benchmark.folders.upgrade import upgrade

pytestmark = pytest.mark.slow
DISTANCES = {"common_distance", "realised_distance"}  # which are only logged, and have been mended since


@pytest.fixture(autouse=True)
def beside_the_cost_file(tmp_path, monkeypatch):
    (tmp_path / "costs.csv").write_text(COSTS)
    monkeypatch.chdir(tmp_path)


@cache
def released(version, name):
    return import_script(unpacked(version) / name / "script.py")


def todays(name):
    return importlib.import_module(COMMANDS[name][0])


def run(script, name, folder, steps, flags=""):
    """The run's own command, for more steps."""
    argv = f"{COMMANDS[name][1]} {flags} --total-timesteps {steps}".split()
    script.train(script.parse_args([*argv, "--run-dir", str(folder)]))
    return [without_distances(row) for row in read_rows(folder)]


def without_distances(row):
    return {name: value for name, value in row.items() if name not in DISTANCES}


def upgraded(version, name, to):
    folder = stored(version, name, to)
    upgrade(folder)
    return folder


RESUMED = {
    1: ["ppo", "daac", "table", "gaussian"],
    2: ["daac", "distill", "table", "gaussian"],
    3: ["dualadv", "daac", "maze", "wpo", "costs", "resumed", "table", "gaussian"],
}


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in RESUMED for name in RESUMED[version]])
def test_a_run_resumes_under_its_old_command_as_it_would_have(tmp_path, version, name):
    ours = upgraded(version, name, tmp_path / "ours")
    theirs = stored(version, name, tmp_path / "theirs")
    script = (theirs / "script.py").read_bytes()
    steps = 64 if name == "resumed" else 48

    assert run(todays(name), name, ours, steps) == run(released(version, name), name, theirs, steps)
    assert script in [path.read_bytes() for path in ours.glob("script.*.py")]


def test_a_run_keeps_its_old_loss_however_often_it_resumes(tmp_path, capsys):
    ours = upgraded(1, "dualadv", tmp_path / "ours")
    dual.train(dual.parse_args(["--resume", str(ours), "--total-timesteps", "48"]))
    assert "keeps the loss" in capsys.readouterr().out

    theirs = stored(1, "dualadv", tmp_path / "theirs")
    assert run(dual, "dualadv", ours, 64) == run(released(1, "dualadv"), "dualadv", theirs, 64)


def test_a_maze_run_of_format_2_resumes_where_it_was(tmp_path):
    """Its own release took a time limit for an end. So the reference is 453f439, resuming the same run."""
    folder = upgraded(2, "maze", tmp_path / "run")
    before = read_rows(folder)
    rows = run(ppo, "maze", folder, 48)
    assert rows[:2] == before

    theirs = stored(2, "maze", tmp_path / "theirs")
    assert rows == run(released(3, "maze"), "maze", theirs, 48)


def test_a_run_that_the_old_collapse_rule_stopped_simply_resumes(tmp_path):
    ours = stored(3, "stopped", tmp_path / "ours")
    ppo.train(ppo.parse_args(["--resume", str(ours), "--total-timesteps", "272"]))

    theirs = stored(3, "stopped", tmp_path / "theirs")
    assert read_rows(ours) == run(released(3, "stopped"), "stopped", theirs, 272, "--no-stop-on-collapse")


@pytest.mark.parametrize("name", [*RUNS, "maze", "wpo", "costs"])
def test_a_new_run_logs_the_losses_of_453f439(tmp_path, name):
    assert run(todays(name), name, tmp_path / "ours", 32) == run(released(3, name), name, tmp_path / "theirs", 32)


@pytest.mark.parametrize(
    ("name", "flags"), [("daac", "--no-relu-skip"), ("dualadv", "--update-order alternate --attack-coef 0")]
)
def test_flags_still_give_the_defaults_of_format_2(tmp_path, name, flags):
    ours = run(todays(name), name, tmp_path / "ours", 16, flags)
    assert ours == run(released(2, name), name, tmp_path / "theirs", 16)


def test_a_value_that_a_run_never_had_is_refused(tmp_path):
    with pytest.raises(ppo.RunError, match="reward_gamma was 1.0, not 0.99"):
        run(ppo, "ppo", upgraded(1, "ppo", tmp_path / "run"), 48, "--reward-gamma 0.99")


def test_an_old_daac_network_starts_no_run_with_the_newer_block(tmp_path):
    with pytest.raises(daac.RunError, match="does not fit"):
        train(daac, tmp_path / "new", f"--init-from {upgraded(2, 'daac', tmp_path / 'old')}")


def test_a_run_from_a_cpu_is_free_to_compile_on_a_gpu(tmp_path):
    args = ppo.parse_args(["--resume", str(upgraded(2, "ppo", tmp_path / "run"))])
    assert args.compile is None
    assert args.bf16 is False


@pytest.mark.parametrize("version", NAMES)
def test_every_run_gives_the_weights_that_it_had(version):
    for name in NAMES[version]:
        state = torch.load(unpacked(version) / name / "checkpoint.pt")
        saved = [agent["network"] for agent in state["agents"]] if "agents" in state else [state["agent"]]
        loaded = [dict(policy.network.state_dict()) for policy in load_policies(unpacked(version) / name)]
        torch.testing.assert_close(loaded, saved)


def test_an_old_daac_run_gives_the_logits_that_it_had():
    [policy] = load_policies(unpacked(2) / "daac")
    script = released(2, "daac")
    theirs = script.Network(script.Args())
    theirs.load_state_dict(policy.network.state_dict())
    frames = make_minibatch(2)["frames"]
    torch.testing.assert_close(policy.network(frames), theirs(frames))


def figures(result):
    """Each number of an evaluation, by its path."""
    if isinstance(result, list):
        result = dict(enumerate(result))
    if isinstance(result, str):
        return {}
    if not isinstance(result, dict):
        return {(): result}
    return {(key, *path): value for key, part in result.items() for path, value in figures(part).items()}


@pytest.mark.parametrize("name", ["wpo", "gaussian"])
def test_an_evaluation_gives_the_figures_of_453f439(tmp_path, monkeypatch, name):
    monkeypatch.setattr("benchmark.evaluation.vectors.make_gifs", lambda *_: {})
    monkeypatch.setattr("benchmark.evaluation.pixels.make_gif", lambda *_: b"")
    folder = stored(3, name, tmp_path / "run")
    evaluate.main(evaluate.Args(folder, episodes=2))
    ours = figures(json.loads((folder / "evaluation.json").read_text()))
    theirs = figures(json.loads((folder / "evaluation-released.json").read_text()))
    assert {path: ours[path] for path in theirs} == pytest.approx(theirs, rel=1e-3, abs=1e-5)


@pytest.mark.filterwarnings("error:constrained_layout not applied")  # these methods have long names
def test_runs_of_all_formats_are_evaluated_and_reported_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr("benchmark.evaluation.pixels.make_gif", lambda *_: b"")
    runs = [(1, "ppo"), (1, "table"), (2, "maze"), (2, "table"), (3, "costs")]
    folders = [stored(version, name, tmp_path / "runs" / f"{name}{version}") for version, name in runs]
    before = [(folder / "checkpoint.pt").read_bytes() for folder in folders]
    for folder in folders:
        evaluate.main(evaluate.Args(folder, episodes=2))
    report.main(report.Args(tmp_path / "runs"))

    evaluations = (tmp_path / "runs/report.md").read_text(encoding="utf-8").partition("## Evaluations")[2]
    for folder in (folders[0], folders[2], folders[4]):
        [agent] = json.loads((folder / "evaluation.json").read_text())["agents"]
        assert f"{agent['entropy']['value']:.2f} [" in evaluations
    assert [(folder / "checkpoint.pt").read_bytes() for folder in folders] == before
