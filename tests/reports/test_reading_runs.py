"""Finding run folders, and reading their logs and settings in every format."""

import numpy as np
import pytest
from fake_runs import add_run
from released.folders import stored
from report_helpers import write

from benchmark.analysis.curves import read_metrics
from benchmark.analysis.runs import find_runs
from benchmark.cli import UserError

CSV = "global_step,agent,train_return,train_episodes,sps\n16,1,,0,5\n32,1,1.5,2,6\n"


@pytest.mark.parametrize("text", [CSV + "48,1,7", "\ufeff" + CSV.replace("\n", "\r\n").strip(), CSV + ",,,,\n\n"])
def test_a_cut_or_resaved_log_reads_the_same(tmp_path, text):
    (tmp_path / "metrics.csv").write_bytes(text.encode())
    columns = list(read_metrics(tmp_path / "metrics.csv").values())
    np.testing.assert_equal(np.transpose(columns), [[16, 1, np.nan, 0, 5], [32, 1, 1.5, 2, 6]])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("config.json", "{", "config.json is damaged"),
        ("metrics.csv", CSV.replace(",", ";"), "must begin with column names and commas"),
        ("metrics.csv", CSV.replace("1.5", "good"), "not a table of numbers"),
        ("metrics.csv", CSV.replace("32", "16"), "has logged a step twice"),
    ],
)
def test_an_unreadable_run_is_named_and_the_rest_are_reported(tmp_path, name, text, cause):
    add_run(tmp_path, game="Toy-v0")
    (add_run(tmp_path, seed=2) / name).write_text(text)
    with pytest.raises(UserError, match="leaves out 1 unreadable run,"):
        write(tmp_path)
    assert cause in (tmp_path / "report.md").read_text("utf-8")


def test_linked_runs_are_read_once_each(tmp_path):
    (tmp_path / "link").symlink_to(add_run(tmp_path))
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(find_runs(tmp_path)[0]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_released_formats_are_reported_as_they_are(tmp_path, version):
    for name in ("ppo", "dualadv", "daac"):
        stored(version, name, tmp_path / "runs" / name)
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "runs").rglob("*")}
    page = write(tmp_path / "runs", out=tmp_path / "out", steps=32).page
    assert "3 runs on fruitbot: 32 steps, trained on 500 hard levels, tested on all hard levels" in page
    assert "P(better than ppo_procgen)" in page
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "runs").rglob("*")} == before


def test_a_run_whose_script_cannot_be_read_is_named_and_the_others_are_kept(tmp_path):
    good = add_run(tmp_path)
    (add_run(tmp_path, seed=2) / "script.py").mkdir()
    runs, [error] = find_runs(tmp_path)
    assert [run.path for run in runs] == [good]
    assert "script.py" in error
