"""What the figures plot, aggregate scores, published numbers and LaTeX, on runs with made-up returns."""

import itertools
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, add_run, ppo, train

from benchmark import report
from benchmark.analysis import aggregates, figures, intervals, markup, openai
from benchmark.analysis.comparison import compare
from benchmark.analysis.curves import whole_run_mean
from benchmark.analysis.published import DAAC_EASY, RANGES
from benchmark.analysis.runs import find_runs
from benchmark.analysis.tables import write_tables

EASY = {"distribution_mode": "easy", "num_levels": 200, "num_envs": 2500, "num_steps": 1000}  # 25M in ten iterations
NAMES = ["Δ ≥ 1", "Щит-я", "lr--3", "naïve 中", r'_a&b%#{\x}^~"|<']
SCORES = np.random.default_rng(0).gamma(2, 0.3, (5, 7))  # games, seeds


@pytest.fixture
def drawn(monkeypatch):
    """The figures that a report saves, by name."""
    saved = {}
    for module in (figures, aggregates):
        monkeypatch.setattr(module, "save_figure", lambda figure, path: saved.update({path.name: figure}))
    return saved


def last_values(ax):
    return {line.get_label(): pytest.approx(line.get_ydata()[-1]) for line in ax.lines}


def bands(figure):
    return [band for ax in figure.axes for band in ax.collections if band.get_label() == openai.LABEL]


def test_each_figure_plots_its_own_split_game_and_method(tmp_path, drawn):
    for seed in (1, 2):
        add_run(tmp_path, "ppo", "bigfish", seed, [8.0 * seed])
        add_run(tmp_path, "ppo", "coinrun", seed, [10.0])
        add_run(tmp_path, "dualadv", "bigfish", seed, [20.0, 40.0])
        add_run(tmp_path, "dualadv", "coinrun", seed, [5.0, 5.0])
    report.main(report.Args(tmp_path))
    assert [ax.get_title() for ax in drawn["figure5"].axes] == ["bigfish", "coinrun"]
    assert last_values(drawn["figure5"].axes[0]) == {"ppo": 6, "dualadv (agent 1)": 10, "dualadv (agent 2)": 20}
    assert last_values(drawn["figure6"].axes[1]) == {"ppo": 10, "dualadv (agent 1)": 5, "dualadv (agent 2)": 5}
    assert [last_values(ax)["ppo"] for ax in drawn["figure1"].axes] == [(12 / 40 + 1) / 2, (6 / 40 + 0) / 2]
    test_mean, *_, train_gap = drawn["intervals"].axes
    assert [test_mean.lines[1].get_xdata()[0], train_gap.lines[1].get_xdata()[0]] == pytest.approx([0.075, 0.35])
    thresholds, shares = drawn["profiles"].axes[1].lines[0].get_data()
    assert np.interp([0.1, 0.3, 0.9], thresholds, shares).tolist() == [1, 0.75, 0.5]


@pytest.mark.parametrize(
    ("settings", "band", "numbers"),
    [
        (EASY, (25e6, "easy"), False),
        ({"num_envs": 5000, "num_steps": 1000}, (50e6, "hard"), True),
        ({"num_envs": 800, "num_steps": 1000}, (8e6, "hard"), False),
        (EASY | {"num_levels": 500}, None, False),
    ],
)
def test_published_figures_stand_only_beside_runs_of_their_protocol(tmp_path, drawn, settings, band, numbers):
    add_run(tmp_path, **settings)
    report.main(report.Args(tmp_path))
    for name in ("report.md", "table1.csv", "table1.tex"):
        assert ("published" in (tmp_path / name).read_text(encoding="utf-8").replace("published range", "")) == numbers
    table = pd.read_csv(ROOT / "benchmark/analysis/data/openai_ppo_returns.csv")
    for name, split in (("figure5", "test"), ("figure6", "train")):
        assert len(bands(drawn[name])) == bool(band) and len(bands(drawn["figure1"])) == 2 * bool(band)
        if band:
            rows = table[(table.env_id == "bigfish") & (table.distribution_mode == band[1]) & (table.split == split)]
            theirs, points = (
                rows[str(int(band[0] / rows.bin_steps.max()))],
                bands(drawn[name])[0].get_paths()[0].vertices,
            )
            assert set(points[points[:, 0] == band[0], 1]) == {theirs.min(), theirs.max()}
            assert drawn[name].legends[0].texts[-1].get_text().startswith("published")


def test_the_easy_protocol_gets_its_published_scores_and_daac_stays_one_method(tmp_path, drawn):
    for game in RANGES:
        add_run(tmp_path, "daac", game, level=[2 * RANGES[game]["easy"][1]], **EASY, **DAAC_EASY.get(game, {}))
    report.main(report.Args(tmp_path))
    page = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "| daac | 1.000 | 1.000 | 1.000 | 0.000 |" in page and "| published: IDAAC | 0.539 | – | 0.603 | – |" in page
    assert "No run is missing or unequal" in page and "| value_freq | 1, 32, 8 (by game) |" in page
    assert "easy mode, 200 training levels, 25,000,000 steps" in (tmp_path / "aggregates.tex").read_text(
        encoding="utf-8"
    )
    assert pd.read_csv(tmp_path / "aggregates.csv").value_counts("source").to_dict() == {"published": 12, "measured": 8}
    shutil.rmtree(next(tmp_path.glob("daacmaze*")))
    report.main(report.Args(tmp_path))
    assert "IDAAC" not in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_aggregates_by_hand():
    games = [np.array([0.0, 1]), np.array([0.2, 0.4]), np.array([2.0, 4])]
    values = {name: estimate.value for name, estimate in intervals.aggregates(games).items()}
    assert values == pytest.approx({"mean": 3.8 / 3, "median": 0.5, "IQM": 0.9, "optimality gap": 2.4 / 6})
    profile = intervals.performance_profile(games, np.array([0.4, 3]))
    np.testing.assert_allclose(profile, [[1 / 2, 1 / 6], [1 / 3, 0], [2 / 3, 1 / 3]])
    assert whole_run_mean(np.array([np.nan, 2, np.nan, np.nan, 8])) == (2 + 2 + 4 + 6 + 8) / 5


def test_aggregates_agree_with_rliable():
    library, metrics = pytest.importorskip("rliable.library"), pytest.importorskip("rliable.metrics")
    theirs = (metrics.aggregate_mean, metrics.aggregate_median, metrics.aggregate_iqm, metrics.aggregate_optimality_gap)
    np.random.seed(0)
    values, bounds = library.get_interval_estimates(
        {"x": SCORES.T}, lambda x: np.array([f(x) for f in theirs]), reps=3000
    )
    ours = np.array(list(intervals.aggregates(list(SCORES)).values()))
    np.testing.assert_allclose(ours[:, 0], values["x"], rtol=1e-12)
    np.testing.assert_allclose(ours[:, 1:], bounds["x"].T, atol=0.02)
    profile, band = library.create_performance_profile({"x": SCORES.T}, thresholds := np.linspace(0, 2, 9), reps=1000)
    ours = intervals.performance_profile(list(SCORES), thresholds)
    np.testing.assert_allclose(ours[0], profile["x"], rtol=1e-12)
    np.testing.assert_allclose(ours[1:], band["x"], atol=0.03)  # one run in 35


def test_methods_are_chosen_ordered_and_renamed(tmp_path, drawn):
    for method in ("ppo", "daac", "distill"):
        add_run(tmp_path, method)
    report.main(report.Args(tmp_path, methods=("DAAC", "ppo"), rename={"ppo": "Plain"}, baseline="ppo", titles=False))
    page = (tmp_path / "report.md").read_text(encoding="utf-8")
    assert "| game | daac | Plain |\n" in page and "P(better than Plain)" in page and "| distill" not in page
    assert [figure.get_suptitle() for figure in drawn.values()] == [""] * 5
    for options, message in (({"methods": ("sac",)}, "not one of"), ({"rename": {"ppo": "daac"}}, "one name")):
        with pytest.raises(SystemExit, match=message):
            report.main(report.Args(tmp_path, **options))


def test_a_grid_is_ordered_by_number_and_plotted_and_its_lines_differ(tmp_path, drawn):
    values = ["-1", "1e-3", "0.3", "0.25", "1", "2", "3", "10", "20", "30", "100"]
    for value in values:
        add_run(tmp_path, exp_name=f"ppo coef={value}", level=[float(value)])
    add_run(tmp_path, "daac")
    report.main(report.Args(tmp_path))
    ax, ordered = drawn["grid"].axes[1], sorted(values, key=float)
    assert [label.get_text() for label in ax.get_xticklabels()] == ordered
    assert ax.lines[0].get_ydata() == pytest.approx([float(value) / 40 for value in ordered])
    lines = drawn["figure5"].axes[0].lines
    assert [line.get_label() for line in lines] == [*(f"ppo coef={value}" for value in ordered), "daac"]
    assert len({line.get_color() for line in lines}) == len({line.get_marker() for line in lines}) == 12


def test_any_name_stays_text_in_latex():
    assert [markup.latex(name) for name in ("Δ ≥ 1", "lr--3", "naïve 中")] == [
        r"$\Delta$ $\geq$ 1",
        "lr-{}-3",
        r"na\"{i}ve {[}U+4E2D{]}",
    ]
    assert markup.latex("Щя") == r"{\font\x=wncyr10 at 1em\x\char87}{\font\x=wncyr10 at 1em\x\char31}"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_the_tables_compile(tmp_path, drawn):
    for (level, name), seed in itertools.product(enumerate(NAMES), (1, 2)):
        add_run(tmp_path, seed=seed, level=[level - seed], exp_name=name)
    write_tables(comparison := compare(find_runs(tmp_path)[0]), tmp_path)
    aggregates.write_aggregates(comparison, tmp_path)
    body = r"\input{table1}\input{aggregates}" + " ".join(map(markup.latex, markup.LATEX))
    document = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0 and b"Missing character" not in (tmp_path / "paper.log").read_bytes(), done.stdout


def test_linked_runs_are_read_once_each(tmp_path):
    for name in ("elsewhere", "runs"):
        (tmp_path / name).mkdir()
    outside, inside = add_run(tmp_path / "elsewhere", seed=1), add_run(tmp_path / "runs", seed=2)
    for name, target in dict(a=outside, b=outside, c=inside, loop=tmp_path / "runs", lost=tmp_path / "gone").items():
        (tmp_path / "runs" / name).symlink_to(target)
    runs, [error] = find_runs(tmp_path / "runs")
    assert sorted(run.seed for run in runs) == [1, 2] and "lost is a link to a folder that is gone" in error


def test_a_log_that_was_cut_short_does_not_shorten_the_report(tmp_path):
    train(ppo, tmp_path)
    (log := tmp_path / "metrics.csv").write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    comparison = compare(find_runs(tmp_path)[0])
    assert comparison.steps == 32 and "is cut short, so its checkpoint's log is used" in comparison.warnings[0]
