"""A run goes on only with its own script and its own network."""

import json
import shutil

import pytest
from helpers import after, daac, edited, ppo, train, wpo_spo

from benchmark import evaluate
from benchmark.analysis.runs import find_runs
from benchmark.common.scripts import import_script

FLAG = after('    """the name of this experiment"""\n', "extra_coef: float = 0.25")
COMMENT = after('    """the name of this experiment"""\n', "# an edit")
OTHER_NETWORK = {
    ppo: ("return x + self.conv1(", "return x + 0.5 * self.conv1("),
    wpo_spo: ("x.shape[-1:]).relu_()", "x.shape[-1:]).tanh()"),
}
RECURRENT = [
    ("def forward(self, frames: Tensor) -> tuple", "def forward(self, frames: Tensor, memory: Tensor) -> tuple"),
    ("logits, values = network(frames)", "logits, values = network(frames, noise)"),
    ('network(minibatch["frames"])', 'network(minibatch["frames"], minibatch["dones"])'),
]
both = pytest.mark.parametrize("script", [ppo, wpo_spo], ids=lambda module: module.ALGORITHM)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def assert_not_resumed(script, folder, message):
    before = contents(folder)
    with pytest.raises(script.RunError, match=message):
        script.train(script.parse_args(["--resume", str(folder), "--total-timesteps", "64"]))
    assert contents(folder) == before


@both
def test_a_copys_run_is_not_resumed_by_the_original(script, tmp_path):
    train(edited(script, tmp_path, COMMENT), tmp_path / "run")
    assert_not_resumed(script, tmp_path / "run", "holds a run of mine.py, not of .*script.py is a copy")


@pytest.mark.slow
@both
def test_not_even_if_it_failed_before_its_first_checkpoint(script, tmp_path):
    copy = edited(script, tmp_path, FLAG)
    with pytest.raises(copy.RunError, match="diverged"):
        train(copy, tmp_path / "run", "--learning-rate 1e29")
    assert_not_resumed(script, tmp_path / "run", "holds a run of mine.py")


@both
def test_nor_by_a_script_of_the_same_name_that_lacks_its_flag(script, tmp_path):
    train(edited(script, tmp_path, FLAG, name=f"{script.__name__}.py"), tmp_path / "run")
    assert_not_resumed(script, tmp_path / "run", "settings that this script lacks: extra_coef")


@pytest.mark.slow
@both
def test_the_folders_own_copy_resumes_it_and_the_run_keeps_its_scripts_name(script, tmp_path):
    folder = tmp_path / "run"
    train(edited(script, tmp_path, FLAG), folder)
    own = import_script(folder / "script.py")
    own.train(own.parse_args(["--resume", str(folder), "--total-timesteps", "48"]))
    config = json.loads((folder / "config.json").read_text())
    assert (config["script"], config["settings"]["exp_name"]) == ("mine.py", "mine")
    assert len(config["script_versions"]) == 1


@pytest.mark.slow
@both
def test_a_later_version_of_the_script_resumes_it_and_both_versions_are_kept(script, tmp_path, capsys):
    first = edited(script, tmp_path)
    later = edited(script, tmp_path, FLAG)
    train(first, tmp_path / "run")
    assert len(train(later, tmp_path / "run", "--total-timesteps 48")) == 3
    assert "Another version of this script trained part of this run" in capsys.readouterr().out
    assert later.read_run(tmp_path / "run")["config"]["script_versions"] == [first.VERSION, later.VERSION]
    assert (tmp_path / "run/script.1.py").read_text(encoding="utf-8") == first.SOURCE


@pytest.mark.slow
@both
def test_weights_that_load_policy_refuses_are_refused_by_resume_and_init_from(script, tmp_path):
    train(edited(script, tmp_path), tmp_path / "run", "--learning-rate 0.01")
    other = edited(script, tmp_path, OTHER_NETWORK[script])
    with pytest.raises(other.RunError, match="another network"):
        other.load_policy(tmp_path / "run")
    assert_not_resumed(other, tmp_path / "run", "does not fit this script")
    with pytest.raises(other.RunError, match="--init-from .* does not fit this script"):
        train(other, tmp_path / "new", f"--init-from {tmp_path / 'run'}")
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("script", "flag"), [(ppo, "--norm-features"), (daac, "--no-relu-skip")])
def test_init_from_refuses_a_run_whose_flags_make_another_network(script, flag, tmp_path):
    train(script, tmp_path / "source", f"{flag} --total-timesteps 16")
    with pytest.raises(script.RunError, match="the network's code or flags differ"):
        train(script, tmp_path / "new", f"--init-from {tmp_path / 'source'}")
    assert train(script, tmp_path / "new", f"--init-from {tmp_path / 'source'} {flag} --dropout 0.1")


def test_init_from_refuses_weights_that_were_trained_on_normalised_observations(tmp_path):
    make = "make_env(args.env_id, limit | args.env_options | options)"
    train(edited(wpo_spo, tmp_path, (make, f"gym.wrappers.NormalizeObservation({make})")), tmp_path / "source")
    with pytest.raises(wpo_spo.RunError, match="only one of the two envs normalises"):
        train(wpo_spo, tmp_path / "new", f"--init-from {tmp_path / 'source'}")


@pytest.mark.slow
@pytest.mark.parametrize("trust", [False, True])
@pytest.mark.parametrize("call", ["network(255 - frames)", "network(frames); logits = logits - torch.arange(4)"])
def test_a_copy_whose_policy_step_acts_otherwise_than_its_network_is_not_evaluated(call, trust, tmp_path):
    copy = edited(ppo, tmp_path, ("logits, values = network(frames)", f"logits, values = {call}"))
    train(copy, tmp_path / "run", "--env-id benchmark.maze.env:Maze-v0 --total-timesteps 16")
    with pytest.raises(SystemExit, match="changes its policy in policy_step" if trust else "--trust"):
        evaluate.main(evaluate.Args(tmp_path / "run", episodes=2, trust=trust))


@pytest.mark.slow
def test_copies_that_edit_their_envs_differently_are_not_reported_as_seeds_of_one_method(tmp_path):
    for seed, wrapper in enumerate(["self.games = games", "self.games = games or None", "self.games = games"]):
        edit = ("self.games = make_games(train, test)", f"games = make_games(train, test); {wrapper}")
        train(edited(ppo, tmp_path, edit), tmp_path / "runs" / str(seed), f"--seed {seed} --total-timesteps 16")
    runs, _ = find_runs(tmp_path / "runs")
    assert runs[0].settings == runs[2].settings != runs[1].settings


@pytest.mark.slow
def test_a_recurrent_network_trains_and_resumes_and_load_policy_says_why_it_cannot_play_it(tmp_path):
    copy = edited(ppo, tmp_path, *RECURRENT)
    train(copy, tmp_path / "run")
    assert len(train(copy, tmp_path / "run", "--total-timesteps 48")) == 3
    with pytest.raises(copy.RunError, match="gets only frames, and Network.forward also takes: memory"):
        copy.load_policy(tmp_path / "run")
    with pytest.raises(ppo.RunError, match="another network"):
        ppo.load_policy(tmp_path / "run")


@both
def test_a_run_of_format_2_names_the_command_that_upgrades_it(script, tmp_path):
    folder = tmp_path / "my run"
    train(script, folder)
    state = script.read_run(folder)
    state["config"]["format_version"] = 2
    script.write_atomically(folder / "checkpoint.pt", state)
    assert_not_resumed(script, folder, f"python benchmark/upgrade_run.py '{folder}'")


@pytest.mark.slow
def test_a_script_that_was_only_renamed_resumes_its_run(tmp_path, capsys):
    train(ppo, tmp_path / "run")
    shutil.copy(ppo.__file__, tmp_path / "renamed.py")
    renamed = import_script(tmp_path / "renamed.py")
    assert len(train(renamed, tmp_path / "run", "--total-timesteps 48")) == 3
    assert "Another version" not in capsys.readouterr().out
