"""What is read from an older folder, and that upgrade_run.py loses nothing and passes no edit off as ours."""

import json
import os

import filelock
import pytest
from released.folders import stored, unpacked, upgrade
from released.make import EDITS, edit_source, read_columns, train

from benchmark import upgrade_run
from benchmark.cli import UserError
from benchmark.folders.checkpoints import read_state
from benchmark.folders.code import (
    OURS,
    RELEASES,
    code_id,
    import_script,
    read_source,
    run_codes,
    sha256,
    todays_source,
)
from benchmark.folders.formats import read_config

SAMPLE = '"""A docstring."""\nclass Args:\n    rate: float = 1e-3\n    """a flag\'s"""\n    name = "é"\n'


def contents(folder):
    files = [path for path in folder.rglob("*") if path.is_file() and path.name != ".lock"]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_todays_scripts_and_recipes_are_recorded():
    """If this fails, run: make release"""
    assert [name for name in OURS if RELEASES.get(sha256(todays_source(name))) != name] == []


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [("A docstring", "Other", True), ("a flag's", "", True), ("= 1e-3", "=0.001  # note", True), ("\n", "\r\n", True)]
    + [("1e-3", "-1e-3", False), ("é", "e", False), ("class", "cl ass", False)],
)
def test_only_comments_docstrings_and_layout_leave_a_code_id_as_it_is(old, new, same):
    assert (code_id("\ufeff" + SAMPLE.replace(old, new)) == code_id(SAMPLE)) == same


@pytest.mark.parametrize(
    ("version", "name", "setting", "value"),
    [(1, "ppo", "reward_gamma", 1.0), (4, "maze", "test_env_options", {"backgrounds": ()})],
)
def test_a_setting_is_read_as_the_run_had_it(version, name, setting, value):
    assert read_state(unpacked(version) / name)["config"]["settings"][setting] == value


def test_an_old_run_names_its_parent():
    parent = read_config(unpacked(4) / "child")["parent"]
    assert parent == read_config(unpacked(4) / "maze") | {"global_step": 32}


@pytest.mark.parametrize(("later", "step"), [("Slurm job 7 failed.\n", 48), ("Run folder: run (resuming)\n", None)])
def test_a_sweeps_log_says_whether_the_last_attempt_diverged(tmp_path, later, step):
    folder = stored(4, "table", tmp_path / "run")
    (folder / "log.txt").write_text(f"Run folder: run\nerror: training diverged: a non-finite loss\n{later}")
    assert read_config(folder).get("diverged") == step


@pytest.mark.parametrize(("version", "name"), [(1, "table"), (3, "resumed")])
def test_originals_are_kept_and_each_script_has_its_number(tmp_path, version, name):
    folder = stored(version, name, tmp_path / "my run")
    before = contents(folder)
    codes = run_codes(folder, read_config(folder)["script_versions"])
    upgrade(folder)
    after = contents(folder)
    assert after[f"checkpoint.format{version}.pt"] == before["checkpoint.pt"]
    assert set(before.values()) <= set(after.values())

    config = read_config(folder)
    scripts = [*sorted(folder.glob("script.?.py")), folder / "script.py"]
    assert [sha256(read_source(path)) for path in scripts] == config["script_versions"]
    assert run_codes(folder, config["script_versions"]) > codes


@pytest.mark.slow
@pytest.mark.parametrize(("version", "name"), [(1, "table"), (4, "lake")])
def test_an_upgrade_that_is_interrupted_after_each_write_ends_like_any_other(tmp_path, monkeypatch, version, name):
    whole = stored(version, name, tmp_path / "whole")
    upgrade(whole)
    folder = stored(version, name, tmp_path / "run")
    for writes in range(len(list(folder.glob("networks/*"))) + 4):
        left = iter(range(writes))
        monkeypatch.setattr(os, "fsync", lambda _, left=left: next(left))
        with pytest.raises(StopIteration):
            upgrade(folder)
    monkeypatch.undo()
    upgrade(folder, folder)
    assert contents(folder) == contents(whole)


def test_an_original_that_was_put_back_and_trained_on_does_not_replace_the_first(tmp_path):
    folder = stored(4, "table", tmp_path / "run")
    upgrade(folder)
    first = (folder / "checkpoint.format4.pt").read_bytes()
    (folder / "checkpoint.pt").write_bytes(first)
    train(import_script(folder / "script.1.py"), f"--resume {folder}", folder, 48)
    second = (folder / "checkpoint.pt").read_bytes()
    upgrade(folder)
    assert {first, second} <= set(contents(folder).values())


def test_what_is_refused_stays_as_it_was_and_the_other_folders_are_done(tmp_path, capsys):
    live, damaged, mine = [stored(4, name, tmp_path / "runs" / name) for name in ("table", "lake", "edited")]
    (damaged / "networks/32.pt").write_bytes(b"half a file")
    before = contents(tmp_path / "runs")
    idle = stored(4, "table", tmp_path / "idle")
    with filelock.FileLock(live / ".lock"), pytest.raises(UserError, match="4 of 5"):
        upgrade(live, damaged, mine, tmp_path / "missing", idle)

    causes = ["in use by a live run", "32.pt is damaged", "--edited COPY.py", "has no checkpoint.pt"]
    for cause, line in zip(causes, capsys.readouterr().err.splitlines(), strict=True):
        assert cause in line
    assert contents(tmp_path / "runs") == before
    assert json.loads((idle / "config.json").read_text())["format_version"] == 5


def test_a_script_that_was_edited_in_place_takes_over_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(upgrade_run, "todays_source", lambda name: todays_source(name) + "SIGN = -1\n")
    with pytest.raises(UserError, match="add --edited wpo_spo.py"):
        upgrade_run.upgrade(stored(4, "table", tmp_path / "run"), None, False)


@pytest.mark.slow
def test_a_run_of_an_edited_copy_goes_on_alike_with_its_own_script_and_with_a_new_copy(tmp_path):
    theirs = stored(4, "edited", tmp_path / "theirs")
    train(import_script(theirs / "script.py"), f"--resume {theirs}", theirs, 64)

    copy = tmp_path / "mine.py"
    copy.write_text("from collections import Counter\n" + edit_source(todays_source("ppo_procgen.py"), EDITS))
    ours = stored(4, "edited", tmp_path / "ours")
    stock = stored(4, "child", tmp_path / "stock")
    upgrade(ours, stock, edited=copy)
    assert read_config(stock)["script"] == "ppo_procgen.py"

    train(import_script(copy), f"--resume {ours}", ours, 64)
    assert read_columns(ours) == read_columns(theirs)
