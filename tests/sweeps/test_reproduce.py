"""reproduce.sh from end to end, and the path that plans, trains and reports."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
from helpers import ROOT, TINY, ppo, read_rows
from sweeps.sweep_helpers import planned, train_here

from benchmark import reproduce
from benchmark.common.scripts import import_script
from benchmark.sweeps import sweep
from benchmark.sweeps.jobs import Request


@pytest.mark.slow
def test_a_recipe_trains_and_is_reported_from_any_folder_beside_a_script_that_fails(tmp_path):
    (tmp_path / "broken.py").write_text("raise SystemExit('out of luck')")
    command = ["bash", str(ROOT / "benchmark/reproduce.sh"), "--preset", "smoke", "--seeds", "1", "--out", "my results"]
    command += [
        "--methods",
        "broken.py",
        "plr",
        "--",
        "--update-epochs",
        "1",
        "--num-steps",
        "8",
        "--total-timesteps",
        "64",
    ]
    env = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    out = tmp_path / "my results"
    log = out / "runs/starpilot__broken__1/log.txt"
    assert done.returncode == 1
    assert str(log) in done.stderr
    assert "out of luck" in log.read_text()
    assert len(read_rows(out / "runs/starpilot__plr__1")) == 2
    assert "broken on starpilot" in (out / "report.md").read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_users_copy_joins_a_sweep_and_trains_as_ppo_does(tmp_path, monkeypatch):
    trained = train_here(monkeypatch)
    monkeypatch.setattr(reproduce.report, "main", Mock())
    (tmp_path / "my ppo.py").write_text(ppo.SOURCE, encoding="utf-8")
    flags = ["--preset", "smoke", "--seeds", "1", "--out", str(tmp_path), "--methods", "ppo"]
    reproduce.main([*flags, "--", *TINY.split()])
    reproduce.main([*flags, "--add", str(tmp_path / "my ppo.py"), "--", *TINY.split()])

    ours, copy = trained
    assert read_rows(copy.run_dir) == read_rows(ours.run_dir)


@pytest.mark.slow
def test_the_blind_control_gives_every_frame_the_same_logits(tmp_path):
    [request] = planned(tmp_path, f"--preset verify --games starpilot --methods blind -- {TINY}")
    blind = import_script(request.script).ppo
    blind.train(blind.parse_args(request.command[2:]))
    first, second = ppo.read_run(request.run_dir)["fingerprints"][0]
    assert first.equal(second)
    assert sweep.examine(request).status is sweep.Status.FINISHED


@pytest.mark.parametrize("preset", ["paper", "easy"])
def test_the_report_learns_of_the_preset_the_published_files_and_the_runs(tmp_path, monkeypatch, preset):
    report = Mock()
    monkeypatch.setattr(reproduce.report, "main", report)
    (tmp_path / "runs").mkdir()
    scores = tmp_path / "my.csv"
    scores.write_text("method,game,score\ntheirs,maze,7\n")
    flags = f"--preset {preset} --methods ppo --games maze --seeds 4 --report-only"
    reproduce.main([*flags.split(), "--out", str(tmp_path), "--published", str(scores)])

    args, expected = report.call_args.args
    assert args.paper == (preset == "paper")
    assert args.published == (scores,)
    assert expected == {("ppo", "maze", 4)}


def request_for(folder, name):
    """Of a script that is not like ours, which a sweep always runs."""
    (folder / "other.py").touch()
    return Request(name, name, folder / "other.py", (), folder / "runs" / name)


def test_runs_that_a_search_makes_known_train_before_the_report(tmp_path, monkeypatch):
    events = []

    def run_locally(jobs, *_):
        events.append([job.name for job in jobs])
        return []

    def requests():
        names = ["search", "seeds"] if events else ["search"]
        return [request_for(tmp_path, name) for name in names]

    def report():
        events.append("report")
        return False

    monkeypatch.setattr(sweep, "run_locally", run_locally)
    with pytest.raises(SystemExit, match="1"):  # the report's check was not passed
        sweep.run_sweep(sweep.Sweep(tmp_path, requests, report), sweep.Options())
    assert events == [["search"], ["seeds"], "report"]


@pytest.mark.parametrize(("minutes", "slices"), [(1e-9, 3), (60, 1)])
def test_each_slice_ends_with_a_report_until_the_runs_have_finished(tmp_path, monkeypatch, minutes, slices):
    calls = Mock()
    calls.train.return_value = []
    monkeypatch.setattr(sweep, "run_locally", calls.train)
    requests = [request_for(tmp_path, "run")]
    sweep.run_sweep(sweep.Sweep(tmp_path, lambda: requests, calls.report, minutes=minutes, slices=3), sweep.Options())
    assert [call[0] for call in calls.method_calls] == ["train", "report"] * slices
