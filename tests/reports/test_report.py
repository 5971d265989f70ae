"""The report, on runs with made-up returns."""

import itertools
import json
import re

import numpy as np
import pandas as pd
import pytest
from helpers import add_run

from benchmark import report
from benchmark.analysis import intervals, markup
from benchmark.analysis.comparison import compare
from benchmark.analysis.curves import read_metrics
from benchmark.analysis.page import scores_table
from benchmark.analysis.runs import find_runs

SIZE = 64 * 256
PAPER = {"num_envs": 5000, "num_steps": 1000}  # ten iterations make 50M steps
CSV = "global_step,agent,train_return,train_episodes,sps\n16,1,,0,5\n32,1,1.5,2,6\n"


def test_the_report_writes_every_file_and_keeps_published_numbers_apart(tmp_path):
    for game, seed in itertools.product(("bigfish", "fruitbot"), (1, 2)):
        add_run(tmp_path, "ppo", game, seed, [2.0 * seed], **PAPER)
        add_run(tmp_path, "dualadv", game, seed, [8.0, 12.0], **PAPER)
    report.main(report.Args(tmp_path))
    for number in "156":
        assert (tmp_path / f"figure{number}.png").read_bytes()[1:4] == b"PNG"
        assert (tmp_path / f"figure{number}.pdf").read_bytes()[1:4] == b"PDF"
    page = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "No run is missing or unequal" in page and "simultaneous updates, with the attack" in page
    row = "| bigfish | 1.50 ± 0.71 | 4.00 ± 0.00 | 6.00 ± 0.00 | 0.485 | 1.193 | 7.904 | 8.117 |"
    assert row in page and row in (tmp_path / "table1.md").read_text(encoding="utf-8") and "published: PPO" in page
    assert r"bigfish & 1.50 $\pm$ 0.71 & 4.00 $\pm$ 0.00 & \textbf{\boldmath 6.00 $\pm$ 0.00} & 0.485" in (
        tmp_path / "table1.tex"
    ).read_text(encoding="utf-8")
    table = pd.read_csv(tmp_path / "table1.csv").query("game == 'bigfish' and method in ('ppo', 'PPO')")
    assert table.groupby("source")["mean"].agg(sorted).to_dict() == {"measured": [1.5, 1.5, 3, 3], "published": [0.485]}


def test_short_episodes_do_not_weigh_more_in_the_whole_run_mean(tmp_path):
    path = add_run(tmp_path, iterations=20) / "metrics.csv"
    columns = {"train_return": [0] * 10 + [10] * 9 + [20], "train_episodes": [1000] * 10 + [3] * 9 + [1]}
    pd.read_csv(path).assign(**columns).to_csv(path, index=False)
    [score] = compare(find_runs(tmp_path)[0]).select(split="train").itertuples()
    assert (score.whole_run, score.final) == (110 / 20, (3 * 10 + 20) / 4)


def test_the_agents_of_a_run_count_as_one_seed(tmp_path):
    add_run(tmp_path, "dualadv", level=[8.0, 24.0])
    add_run(tmp_path, "ppo")
    assert "| dualadv | 0.200 | 0.400 | 1.00 | 1.00 |" in scores_table(compare(find_runs(tmp_path)[0]), "final", "ppo")


@pytest.mark.parametrize(
    ("odd_one", "warning", "steps"),
    [
        (dict(seed=2, iterations=7), "cut to 114,688", 7),
        (dict(seed=2, iterations=2), "left out: it is unfinished or too short", 10),
        (dict(seed=2, total_timesteps=20 * SIZE), "unfinished: 163,840 of 327,680", 10),
        (dict(seed=1), "repeats the seed", 10),
        (dict(seed=2, gamma=0.9), "differ in gamma, so they are shown apart", 10),
        (dict(method="daac", seed=2), "Missing: ppo on bigfish, seed 2", 10),
        (dict(method="daac", num_levels=0), "played different levels", 10),
        (dict(method="daac", game="maze"), "Normalised scores leave out", 10),
    ],
)
def test_missing_and_unequal_runs_are_flagged(tmp_path, odd_one, warning, steps):
    add_run(tmp_path)
    assert compare(find_runs(tmp_path)[0]).warnings == []
    add_run(tmp_path, **odd_one)
    comparison = compare(find_runs(tmp_path)[0])
    assert warning in " ".join(comparison.warnings) and comparison.steps == steps * SIZE


@pytest.mark.parametrize("newer", [0, 1])
def test_of_two_equal_runs_the_newer_counts(tmp_path, newer):
    for number, level in enumerate((1.0, 9.0)):
        path = add_run(tmp_path, level=[level]) / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | {"started": 1000 + (number == newer)}))
    comparison = compare(find_runs(tmp_path)[0])
    assert comparison.select(split="train")["final"].tolist() == [(1, 9)[newer]]
    assert "which is newer" in comparison.warnings[0]


def test_an_unreadable_run_is_named_and_the_rest_are_reported(tmp_path):
    add_run(tmp_path)
    (add_run(tmp_path, seed=2) / "config.json").write_text("{")
    with pytest.raises(SystemExit, match="leaves out 1 unreadable"):
        report.main(report.Args(tmp_path))
    assert re.search("A run is left out: .*config.json", (tmp_path / "report.md").read_text(encoding="utf-8"))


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


def test_a_method_name_stays_text(tmp_path):
    add_run(tmp_path, exp_name=r"=a|b_c & $\x^{2}$ <i>")
    report.main(report.Args(tmp_path))
    assert r"| =a\|b_c &amp; \$\\x^{2}\$ &lt;i&gt; |" in (tmp_path / "report.md").read_text(encoding="utf-8")
    latex = r"=a\textbar{}b\_c \& \$\textbackslash{}x\textasciicircum{}\{2\}\$ \textless{}i\textgreater{}"
    assert latex in (tmp_path / "table1.tex").read_text(encoding="utf-8")
    assert pd.read_csv(tmp_path / "table1.csv")["method"][0].startswith("'=a|b_c")
    assert markup.latex("α=1, λ=2") == r"$\alpha$=1, $\lambda$=2"
    assert markup.markdown("_a_ *b* [c](d)") == r"\_a\_ \*b\* [c]\(d)"


def test_iqm_and_probability_of_improvement():
    games = [np.array([0.0, 1, 2, 100]), np.array([3.0, 4, 5, -50])]
    assert intervals.interquartile_mean(games).value == (1 + 2 + 3 + 4) / 4
    baseline = [np.array([1.0, 50]), np.array([9.0, 9])]
    assert intervals.probability_of_improvement(games, baseline).value == (3.5 / 8 + 0) / 2


def test_the_bootstrap_is_stratified_and_has_the_textbook_width():
    assert intervals.interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)
    sample = np.random.default_rng(0).normal(size=400)
    _, low, high = intervals.mean(sample)
    assert high - low == pytest.approx(2 * 1.96 * sample.std() / 20, rel=0.05)
    assert intervals.mean(sample[:1]).low is None
