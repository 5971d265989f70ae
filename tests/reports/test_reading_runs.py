"""Finding run folders, and reading their logs and settings in every format."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from fake_runs import add_run, edit_config
from helpers import ppo, train
from released.make import NAMES, unpack
from report_helpers import compared, read, write

from benchmark.analysis.curves import read_metrics
from benchmark.analysis.runs import find_runs, read_run

CSV = "global_step,agent,train_return,train_episodes,sps\n16,1,,0,5\n32,1,1.5,2,6\n"


@pytest.mark.parametrize(
    "text",
    [
        CSV + "48,1,7",
        "\ufeff" + CSV.replace("\n", "\r\n").strip(),
        CSV.replace("32,", "3.2E+01,") + ",,,,\n\n",
        re.sub(r"[\w.]+", r'"\g<0>"', CSV),
        "\n".join(CSV.splitlines()[i] for i in (0, 2, 1)),
    ],
)
def test_a_cut_or_resaved_log_reads_the_same(tmp_path, text):
    (tmp_path / "metrics.csv").write_bytes(text.encode())
    np.testing.assert_equal(read_metrics(tmp_path / "metrics.csv").values, [[16, 1, np.nan, 0, 5], [32, 1, 1.5, 2, 6]])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CSV.replace(",", ";").encode(), "separated by commas"),
        (CSV.encode("utf-16"), "UTF-8"),
        (CSV.replace("1.5", '"1,5"').encode(), "line 3: train_return is '1,5'"),
        (CSV.replace(",,0", "").encode(), "line 2: 3 fields"),
        (CSV.replace("32", "16").encode(), "line 3: an earlier row"),
    ],
)
def test_any_other_log_gets_the_cause(tmp_path, data, message):
    (tmp_path / "metrics.csv").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        read_metrics(tmp_path / "metrics.csv")


def test_an_unreadable_run_is_named_and_the_rest_are_reported(tmp_path):
    add_run(tmp_path)
    (add_run(tmp_path, seed=2) / "config.json").write_text("{")
    with pytest.raises(SystemExit, match="leaves out 1 unreadable run,"):
        write(tmp_path)
    assert re.search("A run is left out: .*config.json", read(tmp_path / "report.md"))


def test_linked_runs_are_read_once_each(tmp_path):
    for name in ("elsewhere", "runs"):
        (tmp_path / name).mkdir()
    outside = add_run(tmp_path / "elsewhere", seed=1)
    inside = add_run(tmp_path / "runs", seed=2)
    for name, target in dict(a=outside, b=outside, c=inside, loop=tmp_path / "runs", lost=tmp_path / "gone").items():
        (tmp_path / "runs" / name).symlink_to(target)

    runs, [error] = find_runs(tmp_path / "runs")
    assert sorted(run.seed for run in runs) == [1, 2]
    assert "lost is a link to a folder that is gone" in error


@pytest.mark.slow
def test_a_log_that_was_cut_short_does_not_shorten_the_report(tmp_path):
    train(ppo, tmp_path)
    log = tmp_path / "metrics.csv"
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    comparison = compared(tmp_path)
    assert comparison.steps == 32
    assert "is cut short, so its checkpoint's log is used" in comparison.warnings[0]


def contents(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2, 3])
def test_released_formats_are_reported_as_they_are(tmp_path, version):
    unpack(version, tmp_path / "runs")
    before = contents(tmp_path / "runs")
    runs, errors = find_runs(tmp_path / "runs")
    assert errors == []
    assert sorted(run.name for run in runs) == sorted(NAMES[version])

    page = write(tmp_path / "runs", out=tmp_path / "out", steps=32, games=("fruitbot",)).page
    assert "32 steps, trained on 500 hard levels, tested on all hard levels" in page
    assert "P(better than ppo_procgen" in page
    assert "different versions" not in page
    assert ("keep its defaults: attack_coef 0.0, attack_divergence kl" in page) == (version < 3)
    assert len(pd.read_csv(tmp_path / "out" / "wpo_spo.csv")) == 2
    assert contents(tmp_path / "runs") == before

    if version == 3:
        stopped = read_run(tmp_path / "runs" / "stopped", "stopped")
        assert (stopped.steps, stopped.planned_steps) == (240, 640)


def with_costs(run, algorithm, flag, path, matrix):
    settings = json.loads(read(run / "config.json"))["settings"]
    edit_config(run, algorithm=algorithm, settings=settings | {flag: path, "file_costs": {path: matrix}})


@pytest.mark.parametrize(("algorithm", "flag"), [("wpo_spo_procgen", "cost"), ("wpo_spo", "cost_matrix")])
def test_a_cost_file_counts_by_its_numbers_and_not_by_its_name(tmp_path, algorithm, flag):
    with_costs(add_run(tmp_path, "wpo", seed=1), algorithm, flag, "costs.csv", [[0, 1], [1, 0]])
    with_costs(add_run(tmp_path, "wpo", seed=2), algorithm, flag, "moved.csv", [[0, 1], [1, 0]])
    with_costs(add_run(tmp_path, "wpo", seed=3), algorithm, flag, "costs.csv", [[0, 2], [2, 0]])
    first, second, third = compared(tmp_path).scores.sort_values("seed").groupby("seed")["method"].first()
    assert first == second
    assert first != third
