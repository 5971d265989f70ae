"""Which runs a sweep counts as finished, which it resumes, and for which it stops."""

import json
import shlex
import shutil

import filelock
import pytest
from helpers import TINY, ppo
from released.make import COMMANDS, COSTS, STEPS, unpack
from sweeps.sweep_helpers import train_here

from benchmark import reproduce
from benchmark.common.scripts import ROOT
from benchmark.sweeps import methods
from benchmark.sweeps.folders import Status, examine
from benchmark.sweeps.jobs import Request
from benchmark.sweeps.presets import MAZE

pytestmark = pytest.mark.slow
FLIPPED_LOSS = ('"policy_loss": -torch.minimum', '"policy_loss": torch.minimum')
RUN = "runs/benchmark.maze.env%3AMaze-v0__mine__1"


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Runs a tiny sweep of tmp_path/mine.py, a copy of PPO, and returns the number of runs that it trained."""
    trained = train_here(monkeypatch)
    monkeypatch.setattr(reproduce.report, "main", lambda *_: None)
    shutil.copy(ppo.__file__, tmp_path / "mine.py")

    def run(own="", overrides="", method=tmp_path / "mine.py"):
        trained.clear()
        flags = f"--preset smoke --games {MAZE} --seeds 1 {own} -- {TINY} --update-epochs 1 {overrides}"
        reproduce.main(["--out", str(tmp_path), "--methods", str(method), *flags.split()])
        return len(trained)

    return run


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A folder for each format, with the runs that its release wrote. Tests only read them."""
    folders = {version: tmp_path_factory.mktemp(f"format_{version}") for version in (1, 2, 3)}
    for version, folder in folders.items():
        unpack(version, folder)
    return folders


def edit(script, old, new):
    source = script.read_text(encoding="utf-8")
    assert old in source
    script.write_text(source.replace(old, new), encoding="utf-8")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def released_request(folder, name, flags=""):
    module, own = COMMANDS[name]
    words = f"{own} --total-timesteps {STEPS.get(name, 32)} {flags}".split()
    return Request(name, name, ROOT / f"{module}.py", tuple(words), folder / name)


def test_comments_and_docstrings_keep_a_finished_run(sweep, tmp_path):
    edit(tmp_path / "mine.py", *FLIPPED_LOSS)
    assert sweep() == 1
    edit(tmp_path / "mine.py", '"""the discount factor"""', '"""γ"""  # reworded')
    assert sweep() == 0


def test_a_longer_run_resumes_and_a_damaged_file_is_restored(sweep, tmp_path):
    sweep()
    assert sweep(overrides="--total-timesteps 48") == 1
    (tmp_path / RUN / "config.json").write_text("{")
    assert sweep(overrides="--total-timesteps 48") == 1
    assert json.loads((tmp_path / RUN / "config.json").read_text())["settings"]["total_timesteps"] == 48


def test_after_an_edit_the_sweep_touches_nothing_until_the_user_chooses(sweep, tmp_path):
    sweep()
    edit(tmp_path / "mine.py", *FLIPPED_LOSS)
    before = contents(tmp_path)
    with pytest.raises(SystemExit, match=r"(?s)mine on .*Maze-v0, seed 1: .*--changed keep.*--changed retrain"):
        sweep("--seeds 1 2")
    assert sweep("--changed keep") == 0
    assert sweep("--changed retrain --dry-run") == 0
    assert contents(tmp_path) == before

    assert sweep("--changed retrain") == 1
    assert FLIPPED_LOSS[1] in (tmp_path / RUN / "script.py").read_text(encoding="utf-8")
    [earlier] = tmp_path.glob("replaced/*/1/script.py")
    assert earlier.read_text(encoding="utf-8") == ppo.SOURCE
    assert sweep() == 0


def test_a_run_that_two_codes_trained_is_current_under_neither(sweep, tmp_path):
    sweep()
    edit(tmp_path / "mine.py", *FLIPPED_LOSS)
    assert sweep("--changed keep", "--total-timesteps 64") == 1
    with pytest.raises(SystemExit, match="part of it was trained by other code"):
        sweep()
    shutil.copy(ppo.__file__, tmp_path / "mine.py")
    with pytest.raises(SystemExit, match="part of it was trained by other code"):
        sweep()


def test_an_edit_of_our_own_script_in_place_stops_the_sweep(sweep, tmp_path, monkeypatch):
    monkeypatch.setattr(methods, "ROOT", tmp_path)
    ours = shutil.copy(ppo.__file__, tmp_path / "ppo_procgen.py")
    sweep(method="ppo")
    edit(ours, *FLIPPED_LOSS)
    with pytest.raises(SystemExit, match="other code than ppo_procgen.py"):
        sweep(method="ppo")


def test_a_finished_run_can_be_kept_after_an_edit_of_a_default_but_not_for_other_flags(sweep, tmp_path):
    sweep()
    edit(tmp_path / "mine.py", "gae_lambda: Share = 0.95", "gae_lambda: Share = 0.5")
    assert sweep("--changed keep") == 0
    with pytest.raises(SystemExit, match="gae_lambda was 0.95, not 0.5"):
        sweep("--changed keep", "--total-timesteps 48")
    with pytest.raises(SystemExit, match="gae_lambda was 0.95, not 0.7"):
        sweep("--changed keep", "--gae-lambda 0.7")


def test_other_env_options_stop_the_sweep(sweep):
    assert sweep(overrides="--test-env-options backgrounds=False") == 1
    assert sweep(overrides="--test-env-options backgrounds=false") == 0
    with pytest.raises(SystemExit, match="not the ones asked for:\n.*test_env_options was"):
        sweep()


def test_a_renamed_script_keeps_its_finished_run_but_cannot_resume_it(sweep, tmp_path):
    sweep()
    renamed = tmp_path / "other.py"
    renamed.write_text(ppo.SOURCE + "# a comment\n", encoding="utf-8")
    assert sweep(method=f"mine={renamed}") == 0
    with pytest.raises(SystemExit, match="only a script named mine.py can resume it"):
        sweep(overrides="--total-timesteps 64", method=f"mine={renamed}")


def test_a_run_that_is_training_is_not_moved(sweep, tmp_path):
    sweep()
    edit(tmp_path / "mine.py", *FLIPPED_LOSS)
    with filelock.FileLock(tmp_path / RUN / ".lock"), pytest.raises(SystemExit, match="still training"):
        sweep("--changed retrain")


def test_a_run_with_a_cost_file_is_finished_until_the_file_is_edited(sweep, tmp_path):
    costs = tmp_path / "costs.csv"
    costs.write_text(COSTS)
    assert sweep(overrides=f"--cost {costs}", method="wpo") == 1
    assert sweep(overrides=f"--cost {costs}", method="wpo") == 0
    costs.write_text(COSTS.replace("2", "3"))
    with pytest.raises(SystemExit, match="cost"):
        sweep(overrides=f"--cost {costs}", method="wpo")


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("name", ["ppo", "dualadv", "daac", "table", "gaussian"])
def test_a_finished_run_of_an_earlier_release_counts(released, version, name):
    assert examine(released_request(released[version], name)).status is Status.FINISHED


@pytest.mark.parametrize("version", [1, 2, 3])
def test_it_does_not_count_for_a_script_with_another_loss(released, tmp_path, version):
    flipped = shutil.copy(ppo.__file__, tmp_path / "ppo_procgen.py")
    edit(flipped, *FLIPPED_LOSS)
    request = released_request(released[version], "ppo")
    assert examine(Request("", "", flipped, request.flags, request.run_dir)).status is Status.OTHER_CODE


def test_it_does_not_count_for_a_flag_that_it_never_had(released):
    finding = examine(released_request(released[2], "dualadv", "--attack-coef 1"))
    assert finding.reason == "attack_coef was 0.0, not 1.0"


def test_a_run_that_the_old_rule_stopped_resumes(released):
    assert examine(released_request(released[3], "stopped")).status is Status.TO_TRAIN


def test_a_copy_of_the_last_release_still_finds_its_run_finished(released):
    request = released_request(released[3], "ppo")
    copy = Request("", "", request.run_dir / "script.py", request.flags, request.run_dir)
    assert examine(copy).status is Status.FINISHED


def test_an_unfinished_run_of_an_old_format_is_named_before_anything_starts(released, sweep, tmp_path):
    folder = shutil.copytree(released[2] / "ppo", tmp_path / "runs/fruitbot__ppo__1")
    with pytest.raises(SystemExit) as stop:
        sweep("--games fruitbot --seeds 2 1", "--total-timesteps 64", method="ppo")
    assert shlex.join(["python", "benchmark/upgrade_run.py", str(folder)]) in str(stop.value)
    assert list(folder.parent.iterdir()) == [folder]
