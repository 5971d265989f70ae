"""The report's page, files and figures, on runs with made-up returns."""

import itertools
import json
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from fake_runs import add_run, edit_config, edit_log
from matplotlib.colors import to_rgb
from report_helpers import HARD, compared, last_values, legend, openai_bands, read, write

from benchmark import report
from benchmark.analysis import aggregates, colours, evaluations, figures, latex, markup, tables
from benchmark.analysis.output import Output

BASELINES = ("ppo", "daac", "dualadv", "drac", "ucb-drac", "mixreg", "plr", "ppg", "idaac", "dualadv-daac")


def add_two_methods(folder, **settings):
    for seed in (1, 2):
        add_run(folder, "ppo", "bigfish", seed, [8.0 * seed], **settings)
        add_run(folder, "ppo", "coinrun", seed, [10.0], **settings)
        add_run(folder, "dualadv", "bigfish", seed, [20.0, 40.0], **settings)
        add_run(folder, "dualadv", "coinrun", seed, [5.0, 5.0], **settings)


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    folder = tmp_path_factory.mktemp("usual")
    add_two_methods(folder)
    return write(folder)


@pytest.mark.slow
def test_the_page_leads_with_final_test_return_train_return_and_gap(usual):
    first_table = re.search(r"(?m)(^\|.*\n)+", usual.page)[0].splitlines()
    assert first_table[0] == "| method | test return | train return | gap (train − test) |"
    assert first_table[2] == "| ppo | 0.075 [0.050, 0.100] | 0.650 [0.600, 0.700] | 0.575 [0.550, 0.600] |"


def test_the_gap_on_a_game_is_train_less_test_for_each_seed(usual):
    assert "| bigfish | 6.00 ± 2.83 | 10.00 ± 0.00 | 20.00 ± 0.00 |" in usual.page.partition("Final gap")[2]


def test_names_say_what_they_show(usual):
    assert set(usual.figures) == {"test_curves", "train_curves", "normalised_curves", "intervals", "profiles"}
    assert not re.search(r"(?i)figure ?\d|table ?1|\(s\)", usual.page)


def test_each_curve_plots_its_own_split_game_and_method(usual):
    test, train = usual.figures["test_curves"].axes, usual.figures["train_curves"].axes
    assert [ax.get_title() for ax in test] == ["bigfish", "coinrun"]
    assert last_values(test[0]) == {"ppo": 6, "dualadv (agent 1)": 10, "dualadv (agent 2)": 20}
    assert last_values(train[1]) == {"ppo": 10, "dualadv (agent 1)": 5, "dualadv (agent 2)": 5}
    normalised = [last_values(ax)["ppo"] for ax in usual.figures["normalised_curves"].axes]
    assert normalised == [(12 / 40 + 1) / 2, (6 / 40 + 0) / 2]


def test_intervals_and_profiles_plot_their_scores(usual):
    test_mean, *_, train_optimality_gap = usual.figures["intervals"].axes
    assert test_mean.lines[0].get_xdata() == pytest.approx([0.075])
    assert test_mean.patches[0].get_bbox().intervalx == pytest.approx([0.05, 0.1])
    assert train_optimality_gap.lines[0].get_xdata() == pytest.approx([0.35])
    thresholds, shares = usual.figures["profiles"].axes[1].lines[0].get_data()
    assert np.interp([0.1, 0.3, 0.9], thresholds, shares).tolist() == [1, 0.75, 0.5]


@pytest.mark.slow
def test_the_papers_report_has_its_names_and_keeps_its_numbers_apart(tmp_path):
    add_two_methods(tmp_path, **HARD)
    written = write(tmp_path, paper=True)
    assert {"figure1", "figure5", "figure6"} < set(written.figures)
    assert last_values(written.figures["figure5"].axes[0])["ppo"] == 6
    assert len(openai_bands(written.figures["figure1"])) == 2
    assert re.search("(?m)^## .*", written.page)[0] == "## Table 1: whole-run returns"
    assert "No run is missing, and all have the same length and task." in written.page

    row = "| bigfish | 6.00 ± 2.83 | 10.00 ± 0.00 | 20.00 ± 0.00 | 0.485 | 1.193 | 7.904 | 8.117 |"
    assert row in written.page
    assert row in read(tmp_path / "table1.md")
    assert r"10.00 $\pm$ 0.00 & \textbf{\boldmath 20.00 $\pm$ 0.00} & 0.485" in read(tmp_path / "table1.tex")
    table = pd.read_csv(tmp_path / "table1.csv").query("game == 'bigfish' and split == 'test' and agent != 2")
    assert table.groupby("source")["mean"].agg(set).to_dict() == {
        "measured": {6, 10},
        "published": {0.485, 1.193, 7.904, 8.117},
    }


@pytest.mark.slow
def test_every_figure_on_the_page_is_written_even_with_awkward_methods(tmp_path):
    for method in ("ppo", "plr", "daac", "ppg"):
        add_run(tmp_path, method)
    add_run(tmp_path, exp_name=r"_a $\x^{2$")
    report.main(report.Args(tmp_path))
    names = re.findall(r"\]\((\w+)\.png\)", read(tmp_path / "report.md"))
    assert len(names) == 5
    assert {(tmp_path / f"{name}.png").read_bytes()[1:4] for name in names} == {b"PNG"}
    assert {(tmp_path / f"{name}.pdf").read_bytes()[1:4] for name in names} == {b"PDF"}


@pytest.mark.slow
def test_plrs_train_return_and_gap_are_shown_nowhere(tmp_path):
    add_run(tmp_path, "ppo")
    edit_log(add_run(tmp_path, "plr"), train_return=34.5, test_return=3)
    written = write(tmp_path)
    assert "| plr | 3.00 | not comparable | not comparable |" in written.page
    assert "PLR's train return is over the levels that it chose" in written.page
    for path in [*tmp_path.glob("*.md"), *tmp_path.glob("*.csv"), *tmp_path.glob("*.tex")]:
        assert not re.search(r"34\.5|31\.5|0\.86[23]", read(path)), path
    assert last_values(written.figures["train_curves"].axes[0]) == {"ppo": 4, "plr": np.nan}


@pytest.mark.slow
def test_a_missing_number_is_explained(tmp_path):
    add_run(tmp_path, "ppo", "bigfish")
    add_run(tmp_path, "ppo", "maze")
    edit_log(add_run(tmp_path, "daac", "bigfish"), test_return=np.nan, test_episodes=0)
    page = write(tmp_path).page
    assert "| bigfish | 2.00 | no episodes |\n| maze | 2.00 | no runs |" in page
    assert "No episodes: no episode ended in the steps that are scored." in page
    assert not re.search(r"\| (–|n/a|nan) \|", page)


@pytest.mark.slow
def test_methods_are_chosen_ordered_and_renamed(tmp_path):
    for method in ("ppo", "daac", "distill"):
        add_run(tmp_path, method)
    written = write(tmp_path, methods=("DAAC", "ppo"), rename={"ppo": "Plain"}, baseline="ppo", titles=False)
    assert "| game | daac | Plain |\n" in written.page
    assert "P(better than Plain)" in written.page
    assert "| distill" not in written.page
    assert {figure.get_suptitle() for figure in written.figures.values()} == {""}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ("sac",)}, "--methods 'sac' is not one of the methods: ppo, daac"),
        ({"games": ("pong",)}, "--games 'pong' is not one of the runs' games: bigfish"),
        ({"baseline": "sac"}, "--baseline 'sac' is not one of"),
        ({"rename": {"ppo": "daac"}}, "one name"),
        ({"steps": 0}, "1 or more"),
        ({"steps": 5}, "less than one iteration"),
        ({"steps": 10**9}, "more than the longest run has"),
    ],
)
def test_a_bad_option_gets_the_cause(tmp_path, options, message):
    add_run(tmp_path, "ppo")
    add_run(tmp_path, "daac")
    with pytest.raises(SystemExit, match=message):
        write(tmp_path, **options)


@pytest.mark.slow
def test_a_grid_is_ordered_by_number_and_plotted(tmp_path):
    values = ["-1", "1e-3", "0.3", "0.25", "2", "10"]
    for value in values:
        add_run(tmp_path, exp_name=f"ppo coef={value}", level=[float(value)])
    add_run(tmp_path, "daac")
    ax = write(tmp_path).figures["grid"].axes[1]
    ordered = sorted(values, key=float)
    assert [label.get_text() for label in ax.get_xticklabels()] == ordered
    assert ax.lines[0].get_ydata() == pytest.approx([float(value) / 40 for value in ordered])


@pytest.mark.parametrize("gap", [None, {"value": None, "low": None, "high": None}])
def test_an_evaluation_may_have_no_gap(tmp_path, gap):
    number = {"value": 2, "low": 1, "high": 3}
    agent = {"agent": 1, "gap": gap, "policy_shift": {}}
    agent |= dict.fromkeys(("train_return", "unseen_return", "entropy"), number)
    evaluation = {"global_step": 1000, "episodes": 5, "agents": [agent]}
    (add_run(tmp_path) / "evaluation.json").write_text(json.dumps(evaluation))
    comparison = compared(tmp_path)
    section = evaluations.evaluations_section(comparison.runs, comparison.labels)
    assert "| 1,000 | 5 | 2.00 [1.00, 3.00] | 2.00 [1.00, 3.00] | no gap |" in section[-1]


def test_runs_of_wpo_spo_get_their_own_page(tmp_path):
    for seed in (1, 2, 3):
        run = add_run(tmp_path, "wpo_spo", seed=seed, level=[seed**2])
        settings = {"exp_name": "wpo_spo", "algo": "spo", "env_id": "Taxi-v4", "seed": seed}
        settings |= {"total_timesteps": 163_840, "num_envs": 64, "num_steps": 256}
        edit_config(run, algorithm="wpo_spo", settings=settings)
    written = write(tmp_path)
    assert "| Taxi-v4 | SPO | 163,840 | 3 | 4.0 (1.0 to 9.0) | 4.7 ± 2.3 | 4.7 ± 2.3 |" in written.page
    assert last_values(written.figures["wpo_spo"].axes[0]) == {"SPO": 14 / 3}


# ---------------------------------------------------------------------------------------------------------- colours


def test_a_method_keeps_its_colour_whatever_else_is_shown(tmp_path):
    names = [f"mine{number}" for number in range(8)]  # so many that two want one colour
    for started, name in enumerate(names, 1):
        edit_config(add_run(tmp_path, name), started=started)
    before = compared(tmp_path).colours

    for name in ("ppo", "another"):
        edit_config(add_run(tmp_path, name), started=100)
    assert before.items() < compared(tmp_path).colours.items()
    assert compared(tmp_path, methods=("mine7",), rename={"mine7": "Ours"}).colours == {"Ours": before["mine7"]}


def test_one_method_has_one_colour_in_all_its_spellings():
    for spellings in (("ucb-drac", "ucb_drac_procgen", "UCB-DrAC"), ("dualadv", "ppo_dualadv_procgen")):
        assert len({colours.assign_colours([name])[name] for name in spellings}) == 1


@pytest.mark.parametrize("names", [BASELINES, [f"mine{number}" for number in range(10)]], ids=["ours", "a user's"])
def test_ten_methods_and_three_agents_can_be_told_apart(tmp_path, names):
    for name in names[1:]:
        add_run(tmp_path, name)
    add_run(tmp_path, names[0], level=[1.0, 2.0, 3.0])
    lines = figures.games_figure(compared(tmp_path), "test").axes[0].lines
    assert len({line.get_linestyle() for line in lines[:3]}) == 3
    assert len({line.get_marker() for line in lines}) == 10

    shades = np.array([to_rgb(line.get_color()) for line in lines[2:]])
    assert min(np.linalg.norm(first - second) for first, second in itertools.combinations(shades, 2)) > 0.2


# ----------------------------------------------------------------------------------------------------- a user's text


@pytest.mark.slow
def test_a_method_name_stays_text(tmp_path):
    name = r"=a|b_c & $\x^{2}$ <i>"
    add_run(tmp_path, exp_name=name)
    add_run(tmp_path, exp_name="_hidden")
    written = write(tmp_path)
    assert r"| =a\|b_c &amp; \$\\x^{2}\$ &lt;i&gt; |" in written.page
    spelled = r"=a\textbar{}b\_c \& \$\textbackslash{}x\textasciicircum{}\{2\}\$ \textless{}i\textgreater{}"
    assert spelled in read(tmp_path / "returns.tex")
    assert pd.read_csv(tmp_path / "returns.csv")["method"][0] == f"'{name}"
    assert pd.read_csv(tmp_path / "aggregates.csv")["method"][0] == f"'{name}"
    assert legend(written.figures["test_curves"]) == [name, "_hidden"]


def test_markdowns_signs_stay_text():
    assert markup.markdown("_a_ *b* [c](d)\n# e") == r"\_a\_ \*b\* [c]\(d) \# e"


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("α=1, λ=2", r"$\alpha$=1, $\lambda$=2"),
        ("Δ ≥ 1", r"$\Delta$ $\geq$ 1"),
        ("lr--3", "lr-{}-3"),
        ("naïve 中", r"na\"{i}ve {[}U+4E2D{]}"),
        ("Щя", r"{\font\x=wncyr10 at 1em\x\char87}{\font\x=wncyr10 at 1em\x\char31}"),
    ],
)
def test_any_name_stays_text_in_latex(text, spelled):
    assert latex.latex(text) == spelled


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_the_tables_compile(tmp_path, monkeypatch):
    names = ["Δ ≥ 1", "Щит-я", "lr--3", "naïve 中", r'_a&b%#{\x}^~"|<']
    for (level, name), seed in itertools.product(enumerate(names), (1, 2)):
        add_run(tmp_path, seed=seed, level=[level - seed], exp_name=name)
    monkeypatch.setattr(Output, "save", lambda *_: "")
    tables.write_returns(compared(tmp_path), Output(tmp_path))
    aggregates.write_aggregates(compared(tmp_path), Output(tmp_path))

    body = r"\input{returns}\input{aggregates}" + " ".join(map(latex.latex, latex.SPELLINGS))
    document = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document)
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0, done.stdout
    assert b"Missing character" not in (tmp_path / "paper.log").read_bytes()
