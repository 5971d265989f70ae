"""Which edits make a script another script, and which of them touch its envs or its network."""

import json

import pytest
from helpers import ROOT, ppo
from released.folders import edit_source, stored, unpacked
from released.make import COMMANDS, NAMES

from benchmark.folders.code import code_id, run_code, script_code, stock_name
from benchmark.folders.syntax import line_that_swaps_envs, part_ids, sha256
from tools.record_release import todays_sources

SAMPLE = '''
"""A docstring."""
class Args:
    rate: float = 1e-3
    """a flag's"""
def show(x, *, width=3):
    return f"{x!r:>{width}} and {x:.2f}" "!", u"é", b"", None, ...
'''
ADD_OPTIMIZER = "    agent.add_optimizer(agent.network)\n"


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def test_todays_scripts_and_recipes_are_recorded():
    """If this fails, run: python tools/record_release.py"""
    assert [name for name, source in todays_sources() if stock_name(source) != name] == []


def test_an_id_is_the_same_on_every_python():
    """The value was computed on 3.10, 3.11 and 3.12."""
    assert code_id(SAMPLE) == "a44aa828a1921340"


@pytest.mark.parametrize(
    "edit",
    [("A docstring", "Other words"), ("a flag's", "other"), ("= 1e-3", "=0.001  # note"), ("\n", "\r\n")],
)
def test_words_and_layout_do_not_count(edit):
    assert code_id("\ufeff" + edit_source(SAMPLE, edit)) == code_id(SAMPLE)


@pytest.mark.parametrize(
    "edit",
    [("1e-3", "-1e-3"), ("=3", "=3.0"), ("!r", ""), (".2f", ".3f"), ("None", "0"), ("*, ", ""), ("def", "de f")],
)
def test_any_other_edit_counts(edit):
    assert code_id(edit_source(SAMPLE, edit)) != code_id(SAMPLE)


def test_a_reworded_script_is_ours_and_one_with_a_flipped_sign_is_not():
    source = (unpacked(1) / "ppo/script.py").read_text(encoding="utf-8")
    assert stock_name(source + "# a note\n") == "ppo_procgen.py"
    assert stock_name(edit_source(source, ("-torch.minimum(", "torch.minimum("))) is None


@pytest.mark.slow
@pytest.mark.parametrize("version", NAMES)
def test_every_released_run_is_current(version):
    for name in NAMES[version]:
        folder = unpacked(version) / name
        assert run_code(folder, config_of(folder)) == {script_code(ROOT / f"{COMMANDS[name][0]}.py")}


def test_a_run_that_two_losses_trained_has_two_codes(tmp_path):
    folder = stored(2, "table", tmp_path / "run")
    (folder / "script.1.py").write_text(SAMPLE, encoding="utf-8")
    config = config_of(folder)
    config["script_versions"].append(sha256(SAMPLE))
    assert run_code(folder, config) == {"wpo_spo.py", code_id(SAMPLE)}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "parts"),
    [
        (("-torch.minimum(", "torch.minimum("), set()),
        (("scaled.clip(-10, 10)", "scaled"), set()),
        (("import ast\n", "import ast\nimport copy\n"), set()),
        (("num_levels: NonNegativeInt = 500", "num_levels: NonNegativeInt = 200"), set()),
        ((ADD_OPTIMIZER, ADD_OPTIMIZER + "    print(agent.envs.games.spaces)\n"), set()),
        (("make_games(train, test)", "make_games(train, test, use_backgrounds=False)"), {"envs"}),
        (('"use_backgrounds": True', '"use_backgrounds": False'), {"envs"}),
        (("**task.options}", '**task.options, "restrict_themes": True}'), {"envs"}),
        (("from procgen.env import", "from mine import"), {"envs"}),
        (("\ndef main()", "\nProcgenGames.observe = print\n\ndef main()"), {"envs"}),
        (("\ndef main()", "\ngym.register('Mine-v0', print)\n\ndef main()"), {"envs"}),
        (("from_numpy(seen.frames)", "from_numpy(255 - seen.frames)"), {"envs"}),
        ((ADD_OPTIMIZER, ADD_OPTIMIZER + "    agent.envs.games = Grey(agent.envs.games)\n"), {"envs"}),
        (("x + self.conv1(", "x - self.conv1("), {"network"}),
        ((ADD_OPTIMIZER, ADD_OPTIMIZER + "    agent.network.encoder = Mine()\n"), {"network"}),
    ],
)
def test_an_edit_changes_just_the_parts_that_it_touches(edit, parts):
    before = vars(part_ids(ppo.SOURCE))
    after = vars(part_ids(edit_source(ppo.SOURCE, edit)))
    assert {part for part in before if before[part] != after[part]} == parts


def test_envs_that_are_wrapped_after_they_are_made_are_found():
    assert line_that_swaps_envs("def train():\n    agent.envs.games = Grey(agent.envs.games)") == 2
    assert line_that_swaps_envs("def train():\n    env = Normalise(make_env(args))") == 2
    assert line_that_swaps_envs("def env_of():\n    return Normalise(make_env(args))") is None
