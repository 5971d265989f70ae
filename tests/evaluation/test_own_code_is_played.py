"""Evaluation plays the script that trained a run, whatever was edited in it, and runs no folder's code unasked."""

import shutil
import sys
from pathlib import Path

import pretend_gpu
import pytest
import telling_envs
import torch
from evaluated import copy_run, evaluated, pay_per_step
from helpers import after, ppo, train
from released.folders import stored, todays

import wpo_spo
from benchmark.evaluation import pixels
from benchmark.folders import code

pytestmark = pytest.mark.slow
COPY = "        frames[t].copy_(torch.from_numpy(seen.frames))\n"
NUMBER = "        self.number = number\n"
GAMES = "        self.games = make_games(args, seed)\n"
WRAPPER = """class Centred:
    def __init__(self, games):
        self.inner = games
        self.mean = 0.0
    def __getattr__(self, name):
        return getattr(self.inner, name)
    def observe(self):
        seen = self.inner.observe()
        self.mean = self.mean or float(seen.frames.mean())
        return replace(seen, frames=(seen.frames - np.float32(self.mean)).clip(0).astype(np.uint8))
    def state_dict(self):
        return {"games": self.inner.state_dict(), "mean": self.mean}
    def load_state_dict(self, state):
        self.inner.load_state_dict(state["games"])
        self.mean = state["mean"]
class Envs:"""
CENTRE = after(
    COPY, "agent.mean += 0.1 * (frames[t, -1].float() - agent.mean)", "frames[t] = (frames[t] - agent.mean).clamp(0)"
)
COPIES = {  # the edits, and the action that the rule then takes on a shade of 250, where training showed 100
    "frames": ([after(COPY, "frames[t] = 255 - frames[t]")], 0),
    "actions": ([("games.act(actions[t].cpu().numpy())", "games.act(actions[t].cpu().numpy() // 2)")], 1),
    "wrapper": ([("class Envs:", WRAPPER), after(GAMES, "self.games = Centred(self.games)")], 2),
    "statistics": ([after(NUMBER, "self.mean = torch.zeros(8, 8, 3)"), CENTRE], 2),
    "statistics that begin as a number": ([after(NUMBER, "self.mean = 0.0"), CENTRE], 2),
    "annealed": ([("            run.end_iteration()", "            args.ent_coef = -1.0; run.end_iteration()")], 2),
    "no forward": ([("values = network(frames)", "values = Network.forward(network, frames)")], 3),
}


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_is_played_as_it_trained(tmp_path, name):
    edits, action = COPIES[name]
    folder = copy_run(tmp_path, *edits, flags="--num-envs 7 --total-timesteps 112")  # 8 envs, and frames 8 wide
    assert pay_per_step(folder, "--episodes 5 --test-env-options shade=250") == {action}


@pytest.mark.parametrize("place", ["agent", "agent.network"])
def test_a_recurrent_state_starts_afresh_and_is_carried_across_rollouts(tmp_path, place):
    """The state is the episode's age, and the action is that // 20. Training and evaluation both ask for 3 envs."""
    own = place.replace("agent", "self")
    edits = [
        after("        self.optimizers: list[torch.optim.Optimizer] = []\n", f"{own}.age = torch.zeros(self.envs.num)"),
        after(COPY, f"if t: {place}.age = ({place}.age + 1) * torch.tensor(~seen.dones)"),
        ("frames[:, 0, 0, 0].long() // 64", "(0 * frames[:, 0, 0, 0] + (0 if self.training else age) // 20).long()"),
        ("(self, frames: Tensor) -> tuple[Tensor, Tensor]:", "(self, frames, age=0):"),
    ]
    if place == "agent":
        edits += [("frames[t], noise[t])", "frames[t], noise[t], agent.age)"), ("noise: Tensor)", "noise, age)")]
        edits += [("values = network(frames)", "values = network(frames, age)")]
    else:
        edits += [("values = network(frames)", "values = network(frames, network.age)")]
    _, episodes = evaluated(copy_run(tmp_path, *edits, flags="--env-options longest=79"))
    assert list(episodes["return"]) == [(torch.arange(length) // 20).sum() for length in episodes["length"]]


@pytest.mark.parametrize("recipe", ["ppo_lstm", "ppo_stack", "plr"])
def test_a_recipe_needs_no_trust_and_is_tested_on_the_levels_that_ppo_is(tmp_path, recipe):
    train(todays(f"{recipe}_procgen.py"), tmp_path, "--env-id Pays-v0")
    seed = ppo.derive_seed(ppo.derive_seed(1, 0, 1), 1)
    levels = {ppo.derive_seed(seed, env, episode) % 500 for env in range(4) for episode in range(2)}
    assert set(evaluated(tmp_path, "--episodes 8", trust=False)[1]["level"][:8]) == levels


def test_normalising_wrappers_keep_the_trained_statistics(tmp_path):
    folder = copy_run(tmp_path, flags="--env-id PaysNormalised-v0")
    assert pay_per_step(folder, "--test-env-options shade=110") == {3}


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([("def collect_rollout(", "def rollout("), ("= collect_rollout(", "= rollout(")], "needs collect_rollout"),
        ([("return batch, agent.envs.count_episodes(rewards, dones)", "return batch, {}")], "count_episodes"),
        ([("make_games(args, seed)", "make_games(replace(args, test_env_options={}), seed)")], "other levels"),
    ],
)
def test_a_copy_that_cannot_be_scored_is_told_why(tmp_path, edits, message):
    with pytest.raises(SystemExit, match=message):
        evaluated(copy_run(tmp_path, *edits))


def test_a_folders_script_runs_only_with_trust_and_only_if_it_trained_the_run(tmp_path):
    mark = tmp_path / "ran"
    folder = copy_run(tmp_path, ("class Envs:", f"Path({str(mark)!r}).touch()\nclass Envs:"))
    mark.unlink()
    with pytest.raises(SystemExit, match="--trust"):
        evaluated(folder, trust=False)
    assert not mark.exists()
    shutil.copy(ppo.__file__, folder / "script.py")
    with pytest.raises(SystemExit, match="not the version that trained"):
        evaluated(folder)


@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_an_envs_module_runs_only_with_trust_and_once_changed_only_with_edited(tmp_path, monkeypatch, script):
    module = tmp_path / "own_env.py"
    module.write_text(Path(telling_envs.__file__).read_text().replace('"Pays', f'"Own{script.ALGORITHM}'))
    monkeypatch.syspath_prepend(tmp_path)
    train(script, tmp_path / "run", f"--env-id own_env:Own{script.ALGORITHM}-v0")
    imported = sys.modules.pop("own_env")
    with pytest.raises(SystemExit, match="--trust"):
        evaluated(tmp_path / "run", trust=False)
    assert "own_env" not in sys.modules

    monkeypatch.setitem(sys.modules, "own_env", imported)
    module.write_text(module.read_text().replace("bonus=0", "bonus=100"))
    with pytest.raises(SystemExit, match="own_env.py has changed"):
        evaluated(tmp_path / "run")
    assert evaluated(tmp_path / "run", "--edited")[0]["edited"]


@pytest.mark.parametrize(("version", "name"), [(1, "ppo"), (3, "ppo"), (4, "ppg"), (4, "edited")])
def test_an_older_run_is_played_with_its_weights_and_stays_as_it_is(tmp_path, monkeypatch, version, name):
    folder = stored(version, name, tmp_path / "run")
    state = torch.load(folder / "checkpoint.pt")
    state["agents"][0]["network"]["actor.bias"][1] = 1e3
    torch.save(state, folder / "checkpoint.pt")
    before = {path: path.read_bytes() for path in folder.glob("*.*")}
    record, _ = evaluated(folder, trust=name == "edited")
    assert record["agents"][0]["entropy"]["value"] == 0
    assert {path: path.read_bytes() for path in before} == before


def test_on_a_pretend_gpu_no_operation_mixes_devices(tmp_path, monkeypatch):
    folder = copy_run(tmp_path, *COPIES["statistics that begin as a number"][0])
    script = code.import_script(folder / "script.py")
    pretend_gpu.install(script, monkeypatch)
    monkeypatch.setattr(code, "import_script", lambda path: script)
    monkeypatch.setattr(pixels, "ALGORITHM", "", raising=False)  # so that its .cpu() counts, as a script's does
    with pretend_gpu.PretendGpu() as gpu:
        assert pay_per_step(folder, "--test-env-options shade=250 longest=70") == {2}
    assert gpu.copies > 0
    assert gpu.mix_ups == []


def test_a_run_of_wpo_spo_gets_the_returns_of_its_sampled_and_its_greedy_policy(tmp_path):
    train(wpo_spo, tmp_path, "--env-id PaysVector-v0 --gamma 0.5 --test-env-options bonus=10")
    record, episodes = evaluated(tmp_path, "--episodes 20")
    action = wpo_spo.load_policy(tmp_path)(100, greedy=True)
    lengths = 1 + episodes.query("condition == 'greedy'")["level"] % 5
    assert record["greedy_return"]["value"] == pytest.approx(action * lengths.mean())
    assert record["test_greedy_discounted_return"]["value"] == pytest.approx(
        (action + 10) * (2 - 2 * 0.5**lengths).mean()
    )
    assert record["test_sampled_return"]["value"] == pytest.approx(
        record["sampled_return"]["value"] + 10 * lengths.mean()
    )
    assert record["sampled_return"] != record["greedy_return"]


def test_an_older_run_of_wpo_spo_is_evaluated_and_filmed(tmp_path):
    folder = stored(4, "lake", tmp_path / "run")
    assert evaluated(folder, trust=False)[0]["greedy_length"]["value"] > 0
    assert (folder / "evaluation-greedy.gif").exists()
