"""Writing a recipe's script, and refreshing its patch."""

import shutil

import pytest

from benchmark.recipes import build
from benchmark.recipes.patches import PatchError, apply_patch, make_patch
from tools import refresh_recipes
from tools.copy_support import halves

OLD = "a\nb\nc\nd\ne\nf\ng\n"
PATCH = make_patch(OLD, OLD.replace("d", "D"), "old", "new")


@pytest.mark.parametrize(
    "text", [OLD, "first\n" + OLD, OLD.replace("c", "C"), OLD.replace("e\n", ""), "d\n" + OLD, OLD.replace("c", "cd")]
)
def test_a_patch_survives_other_edits(text):
    head, _, tail = text.rpartition("\nd\n")
    assert apply_patch(text, PATCH) == f"{head}\nD\n{tail}"


@pytest.mark.parametrize("text", [OLD.replace("d", "dd"), OLD + OLD, ""])
def test_a_change_with_no_place_or_two_is_refused(text):
    with pytest.raises(PatchError, match="-d\n\\+D"):
        apply_patch(text, PATCH)


def test_a_patch_survives_an_editor_that_strips_spaces():
    patch = make_patch("a\n\nb\n", "A\n\nB\n", "old", "new")
    assert apply_patch("a\n\nb\n", patch.replace("\n \n", "\n\n")) == "A\n\nB\n"


@pytest.mark.parametrize("method", build.RECIPES)
def test_a_recipe_names_itself_and_leaves_the_support_alone(method):
    algorithm, support = halves(build.script_source(method))
    assert support == halves(build.base_source(method))[1]
    assert f'\nALGORITHM = "{method.replace("-", "_")}"\n' in algorithm
    assert f"    python {build.script_name(method)} " in algorithm
    assert "class Args:\n    # --- method\n" in algorithm


def test_the_command_writes_to_the_current_folder_and_may_be_repeated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build.main(["UCB_DrAC"])
    build.main(["ucb-drac"])
    assert (tmp_path / "ucb_drac_procgen.py").read_text() == build.script_source("ucb-drac")


def test_an_edited_copy_is_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plr_procgen.py").write_text("mine")
    with pytest.raises(SystemExit, match="plr_procgen.py differs from the recipe"):
        build.main(["plr"])
    assert (tmp_path / "plr_procgen.py").read_text() == "mine"


def test_an_unknown_name_is_refused_with_the_choices(capsys):
    with pytest.raises(SystemExit):
        build.main(["rainbow"])
    message = capsys.readouterr().err.partition("rainbow")[2]
    assert all(method in message for method in build.RECIPES)


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A copy of DrAC's patch and its script, which the tools then work on."""
    shutil.copy(build.patch_path("drac"), tmp_path)
    shutil.copy(build.ROOT / "ppo_procgen.py", tmp_path)
    monkeypatch.setattr(build, "RECIPES", {"drac": "ppo_procgen.py"})
    monkeypatch.setattr(build, "FOLDER", tmp_path)
    monkeypatch.setattr(build, "ROOT", tmp_path)
    return tmp_path


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_refreshing_takes_up_a_change_to_the_script(clone):
    edit(clone / "ppo_procgen.py", "Adam's learning rate", "the step size")
    source = build.script_source("drac")
    refresh_recipes.main([])
    assert "the step size" in (clone / "drac.patch").read_text()
    assert build.script_source("drac") == source


def test_refreshing_takes_an_edited_copy_as_the_recipe(clone):
    path = build.write_script("drac", clone)
    edit(path, "drac_coef: NonNegative = 0.1", "drac_coef: NonNegative = 0.3")
    refresh_recipes.main([str(path)])
    assert build.script_source("drac") == path.read_text()


def test_refreshing_refuses_an_edit_below_the_divider(clone):
    path = build.write_script("drac", clone)
    edit(path, "def main()", "def start()")
    before = (clone / "drac.patch").read_text()
    with pytest.raises(SystemExit, match="other support"):
        refresh_recipes.main([str(path)])
    assert (clone / "drac.patch").read_text() == before
