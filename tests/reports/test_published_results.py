"""Published numbers: where they appear, and what the report computes from them. Our own returns here are made up."""

import pandas as pd
import pytest
from fake_runs import add_run
from report_helpers import EASY, HARD, compared, legend, openai_bands, read, write

from benchmark.analysis import beside_published, figures, published, tables
from benchmark.analysis.beside_published import find_fields, rliable

RUNS = pd.read_csv(published.DATA / "rliable_easy200_test.csv", index_col=["method", "env_id"])
MEAN_AND_IQM = {  # of the normalised scores on all 16 games
    "PPO": (0.325, 0.315),
    "MixReg": (0.390, 0.414),
    "UCB-DrAC": (0.406, 0.407),
    "PLR": (0.428, 0.457),
    "PPG": (0.497, 0.532),
    "IDAAC": (0.539, 0.603),
}
OTHER_PROTOCOLS = [
    {"num_levels": 499},
    {"start_level": 1},
    {"env_options": {"use_backgrounds": False}},
    {"test_env_options": {"restrict_themes": True}},
    {"test_env_options": {"start_level": 500}},
    {"init_from": "runs/trained"},
]


def test_all_960_runs_are_read():
    assert sum(len(runs) for games in rliable().scores.values() for runs in games.values()) == 960


@pytest.mark.parametrize("method", MEAN_AND_IQM)
def test_the_published_runs_give_their_known_mean_and_iqm(method):
    field = beside_published.Field(published.EASY, [], list(published.RANGES), rliable().scores, "")
    estimates = beside_published.published_entry(field, method, "black").estimates
    assert (estimates["mean"].value, estimates["IQM"].value) == pytest.approx(MEAN_AND_IQM[method], abs=5e-4)


@pytest.mark.slow
def test_runs_on_two_of_the_games_stand_beside_the_published_runs_of_those(tmp_path):
    for seed in (1, 2):
        add_run(tmp_path, "mine", "bigfish", seed, [20.0 + 2 * seed], **EASY)  # test returns of 11 and 12
        add_run(tmp_path, "mine", "maze", seed, [20.0], **EASY)
        add_run(tmp_path, "mine", "heist", seed, **EASY)
    written = write(tmp_path, games=("BigFish", "maze"))
    table = pd.read_csv(tmp_path / "beside_published.csv").set_index(["method", "metric"]).sort_index()

    bigfish = RUNS.loc["PPG", "bigfish"]
    maze = RUNS.loc["PPG", "maze"]
    mean = ((bigfish.mean() - 1) / 39 + (maze.mean() - 5) / 5) / 2
    chance = (((bigfish < 11).mean() + (bigfish < 12).mean()) / 2 + 1) / 2
    assert table.loc[("published: PPG", "normalised mean"), "value"].item() == pytest.approx(mean, abs=1e-4)
    assert table.loc[("mine", "P(better than published: PPG)"), "value"].item() == pytest.approx(chance)
    assert set(table.loc["published: PPG", "source"]) == {"published"}
    assert set(table.loc["mine", "source"]) == {"measured"}

    assert "| bigfish | 11.50 ± 0.71 | 3.66 ± 1.32 |" in written.page
    assert "Agarwal et al. (2021)" in read(tmp_path / "beside_published.tex")
    labels = ["mine", *(f"published: {method}" for method in MEAN_AND_IQM)]
    assert legend(written.figures["beside_published_profiles"]) == labels

    panel = written.figures["beside_published_improvement"].axes[4]
    assert panel.get_title() == "P(better than published: PPG)"
    assert panel.lines[0].get_xdata() == pytest.approx([chance])


@pytest.mark.parametrize("change", [*OTHER_PROTOCOLS, {"distribution_mode": "hard"}, {"num_steps": 800}])
def test_only_a_method_of_exactly_their_protocol_stands_beside_them(tmp_path, change):
    add_run(tmp_path, "other", **EASY | change)
    assert find_fields(compared(tmp_path), [rliable()]) == []


def test_a_method_of_another_protocol_does_not_keep_the_rest_out(tmp_path):
    add_run(tmp_path, "ppo", **EASY)
    add_run(tmp_path, "other", **EASY, env_options={"use_backgrounds": False})
    [field] = find_fields(compared(tmp_path), [rliable()])
    assert field.methods == ["ppo"]


def test_a_real_run_is_rounded_down_to_whole_iterations(tmp_path):
    add_run(tmp_path, iterations=25_000_000 // (64 * 256), distribution_mode="easy", num_levels=200)
    assert len(find_fields(compared(tmp_path), [rliable()])) == 1


@pytest.mark.parametrize("change", OTHER_PROTOCOLS)
def test_the_papers_table_and_openais_curves_need_their_protocol_too(tmp_path, change):
    add_run(tmp_path, **HARD | change)
    comparison = compared(tmp_path)
    assert set(tables.long_table(comparison)["source"]) == {"measured"}
    assert figures.published_curves(comparison, "bigfish", "test") is None


@pytest.mark.parametrize(
    ("settings", "steps", "mode"), [(EASY, 25e6, "easy"), (HARD, 50e6, "hard"), (HARD | {"num_envs": 800}, 8e6, "hard")]
)
@pytest.mark.parametrize("split", ["test", "train"])
def test_openais_band_is_the_range_of_their_runs(tmp_path, settings, steps, mode, split):
    add_run(tmp_path, **settings)
    figure = figures.games_figure(compared(tmp_path), split)
    [band] = openai_bands(figure)
    points = band.get_paths()[0].vertices

    table = pd.read_csv(published.DATA / "openai_ppo_returns.csv")
    rows = table[(table.env_id == "bigfish") & (table.distribution_mode == mode) & (table.split == split)]
    theirs = rows[str(int(steps / rows.bin_steps.max()))]
    assert set(points[points[:, 0] == steps, 1]) == {theirs.min(), theirs.max()}
    assert legend(figure)[-1].startswith("published")


@pytest.mark.slow
def test_a_users_file_adds_its_methods_and_means_give_no_iqm(tmp_path):
    add_run(tmp_path, "mine", **EASY)
    (tmp_path / "theirs.csv").write_text("game,PPO,Theirs\nbigfish,4.9 ± 1,20.5 ± 2\nmaze,5,6\n", encoding="utf-8")
    page = write(tmp_path, published=(tmp_path / "theirs.csv",)).page
    assert "| published: Theirs | 0.500 | 0.500 | only means | only means |" in page
    assert "| published: PPO (theirs.csv) | 0.100 |" in page
    assert "Only means: this needs each run's score" in page


@pytest.mark.slow
def test_a_users_file_needs_runs_of_its_protocol(tmp_path):
    add_run(tmp_path, "mine", **HARD)
    files = (tmp_path / "theirs.csv",)
    files[0].write_text("game,Theirs\nbigfish,10\n")
    page = write(tmp_path, published=files).page
    assert "The scores in theirs.csv are left out" in page
    assert "published: Theirs" not in page

    page = write(tmp_path, published=files, published_protocol=("hard", 500, 50_000_000)).page
    assert "| published: Theirs | 0.250 |" in page  # by the hard range
    assert "published: IDAAC" not in page


def test_the_report_does_not_write_over_a_users_file(tmp_path):
    add_run(tmp_path)
    (tmp_path / "returns.csv").write_text("game,Theirs\nbigfish,10\n")
    with pytest.raises(SystemExit, match="would write over"):
        write(tmp_path, published=(tmp_path / "returns.csv",))
    assert read(tmp_path / "returns.csv") == "game,Theirs\nbigfish,10\n"
