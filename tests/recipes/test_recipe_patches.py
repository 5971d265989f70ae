"""Writing a recipe's script, and `make sync`."""

import shutil

import pytest

from benchmark.recipes import build
from tools import sync


@pytest.mark.parametrize("method", build.RECIPES)
def test_a_recipe_names_itself_and_leaves_the_support_alone(method):
    algorithm, support = sync.halves(build.script_source(method))
    assert support == sync.halves(sync.read(build.ROOT / build.RECIPES[method]))[1]
    assert f'\nALGORITHM = "{method.replace("-", "_")}"\n' in algorithm


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """A repository with the scripts and the patches, as the current folder."""
    shutil.copytree(build.ROOT / "benchmark/recipes", tmp_path / "benchmark/recipes")
    for path in build.ROOT.glob("*.py"):
        shutil.copy(path, tmp_path)
    monkeypatch.setattr(build, "ROOT", tmp_path)
    monkeypatch.setattr(sync, "ROOT", tmp_path)
    monkeypatch.chdir(tmp_path)
    for command in ("init -q", "add .", "-c user.name=a -c user.email=a@b -c commit.gpgsign=false commit -qm first"):
        sync.git(*command.split())
    return tmp_path


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize("old", ["Adam's learning rate", "A problem that the user can fix"])
def test_a_change_on_either_side_of_the_divider_reaches_the_scripts_and_the_recipes(old, clone):
    edit(clone / "ppo_procgen.py", old, "a new text")
    sync.main([])
    assert all("a new text" in sync.read(clone / name) for name in sync.COPIES)
    assert all("a new text" in build.script_source(method) for method in build.RECIPES)
    assert ("a new text" in sync.read(clone / "wpo_spo.py")) == ("problem" in old)


@pytest.mark.slow
def test_a_conflict_is_settled_in_the_recipes_script_which_building_never_overwrites(clone):
    edit(clone / "daac_procgen.py", "def update_actor(", "def train_actor(")
    with pytest.raises(SystemExit, match="make sync EDITED=idaac_procgen.py"):
        sync.main([])
    assert sync.CONFLICT in sync.read(clone / "idaac_procgen.py")

    sync.git("checkout", "daac_procgen.py")
    with pytest.raises(SystemExit, match="idaac_procgen.py differs from the recipe"):
        build.main(["IDAAC"])


@pytest.mark.slow
def test_an_edited_script_becomes_the_recipe_unless_its_support_is_edited(clone):
    build.main(["UCB_DrAC"])
    path = clone / "ucb_drac_procgen.py"
    edit(path, "drac_coef: NonNegative = 0.1", "drac_coef: NonNegative = 0.3")
    sync.main([path.name])
    assert "drac_coef: NonNegative = 0.3" in build.script_source("ucb-drac")

    edit(path, "def parse_args(", "def parse(")
    with pytest.raises(SystemExit, match="other support"):
        sync.main([path.name])
