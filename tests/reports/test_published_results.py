"""Published numbers appear beside runs of their own protocol, and beside no others."""

import pandas as pd
import pytest
from fake_runs import add_run, edit_log
from report_helpers import EASY, HARD, legend, write

pytestmark = pytest.mark.slow


def test_easy_runs_stand_beside_rliables_and_a_files(tmp_path):
    add_run(tmp_path, level=[21.0], **EASY)
    (tmp_path / "mine.csv").write_text("Game,Theirs\nBigFish,20.5 ± 1\n")
    page = write(tmp_path, published=(tmp_path / "mine.csv",)).page
    values = pd.read_csv(tmp_path / "beside_published.csv").set_index(["method", "metric"])["value"]
    assert values["ppo", "P(better than published: PPG)"] == 0.2  # two of its ten runs are below 10.5
    assert values["published: PPG", "normalised mean"] == pytest.approx((11.286 - 1) / 39, abs=1e-4)
    assert values["published: Theirs", "final test return"] == 20.5
    assert "| published: Theirs | 0.500 | 0.500 | only means | only means |" in page


@pytest.mark.parametrize("other", [{"iterations": 8}, {"num_levels": 500}, {"init_from": "a"}])
def test_no_other_runs_do(tmp_path, other):
    add_run(tmp_path, **EASY | other)
    assert "published:" not in write(tmp_path).page


def test_the_papers_layout_has_its_names_and_numbers_and_says_what_differs(tmp_path):
    add_run(tmp_path, "dualadv", level=[8.0, 4.0], **HARD)
    figure = write(tmp_path, paper=True, titles=False).figures["figure5"]
    table = (tmp_path / "table1.tex").read_text()
    assert "game & PPO + Adv. (Agent 1) & PPO + Adv. (Agent 2) & published: PPO &" in table
    assert r"bigfish & 4.00 & 2.00 & 0.485 & 1.193 & 7.904 & 8.117" in table
    assert "bounded, simultaneous" in table
    assert "bounded, simultaneous" in figure.legends[0].get_title().get_text()
    assert "256 envs to our 64" in legend(figure)[-1]


def test_a_joint_run_is_scored_by_game_and_apart_from_all_others(tmp_path):
    add_run(tmp_path, "ppo", "bigfish", **EASY)
    add_run(tmp_path, "ppo", "maze", **EASY)
    run = add_run(tmp_path, "ppo", "bigfish,maze", **EASY)
    edit_log(run, test_return_bigfish=20.5, test_episodes_bigfish=1, test_return_maze=10, test_episodes_maze=1)
    written = write(tmp_path)
    assert "| ppo (trained jointly on 2 games) | 0.750 | no episodes |" in written.page
    assert "jointly" not in (tmp_path / "beside_published.csv").read_text()
    assert legend(written.figures["test_curves"]) == ["ppo", "ppo (trained jointly on 2 games)"]
