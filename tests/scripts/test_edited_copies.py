"""Ordinary edits to a copy of a script work, or say why not."""

import json
import re

import pandas as pd
import pytest
import torch
from helpers import (
    ROOT,
    after,
    command_line,
    edited,
    forked,
    ppo,
    read_rows,
    train,
    wpo_spo,
)

from benchmark.common.scripts import import_script
from tools.copy_support import halves

ARGS = '    """the name of this experiment"""\n'


def on_agent(script, *lines):
    if script is wpo_spo:
        return after("        self.network: Any = make_network(env, args).to(self.device)\n", *lines)
    return after("        self.network = Network(args, self.envs.games.spaces).to(device)\n", *lines)


def before_log(script, *lines):
    """In the lines, `metrics` is a dict that is about to be logged."""
    anchor = re.search(r"( +)run\.log\(.*?(episodes(\[agent\])?)", script.SOURCE)
    added = [anchor[1] + line.replace("metrics", anchor[2]) + "\n" for line in lines]
    return anchor[0], "".join(added) + anchor[0]


def assert_resumes_exactly(copy, folder, flags=""):
    whole = train(copy, folder / "whole", f"{flags} --total-timesteps 64")
    train(copy, folder / "parts", flags)
    copy.train(copy.parse_args(["--resume", str(folder / "parts"), "--total-timesteps", "64"]))
    assert read_rows(folder / "parts") == whole
    return whole


@pytest.mark.slow
def test_the_edits_on_the_docs_page(tmp_path):
    page = (ROOT / "docs/changing_a_script.md").read_text(encoding="utf-8")
    edits = []
    for block in re.findall(r"```diff\n(.*?)```", page, re.DOTALL):
        lines = block.splitlines(keepends=True)
        old = "".join(line[1:] for line in lines if line[0] != "+")
        new = "".join(line[1:] for line in lines if line[0] != "-")
        edits.append((old, new))
    rows = assert_resumes_exactly(edited(ppo, tmp_path, *edits), tmp_path)
    assert all(float(row["probe_error"]) > 0 for row in rows)


@pytest.mark.slow
def test_a_copy_may_delete_any_of_the_algorithms_flags(script, tmp_path):
    """Each flag gives way to its value, so only the support could still miss it."""
    algorithm, support = halves(script.SOURCE)
    own_flags = algorithm[algorithm.index("class Args:\n") : algorithm.index("    # --- task")]
    names = [name for name in re.findall(r"(?m)^    (\w+):", own_flags) if "cost" not in name]
    algorithm = re.sub(r"(?s)(    def check\(self\) -> None:\n).*?\n\n\n", r"\1        pass\n\n\n", algorithm)
    for name in names:
        algorithm = re.sub(rf'(?m)^    {name}: .* = .*\n    """.*"""\n', "", algorithm, count=1)
        algorithm = re.sub(rf"(self\.)?\bargs\.{name}\b", f"DEFAULTS.{name}", algorithm)
    algorithm = algorithm.replace(
        "ALGORITHM = ", f"import {script.__name__}\nDEFAULTS = {script.__name__}.Args()\nALGORITHM = "
    )
    (tmp_path / "bare.py").write_text(algorithm + support, encoding="utf-8")
    copy = import_script(tmp_path / "bare.py")
    assert not vars(copy.Args()).keys() & set(names)

    flags = "--no-cuda --env-id benchmark.maze.env:Maze-v0 --num-envs 2 --num-test-envs 1 --num-steps 8"
    for steps in ("16", "32"):
        copy.train(copy.parse_args([*flags.split(), "--total-timesteps", steps, "--run-dir", str(tmp_path / "run")]))
    assert read_rows(tmp_path / "run")[-1]["global_step"] == "32"
    assert copy.load_policy(tmp_path / "run").spaces.num_actions == 4


@pytest.mark.slow
def test_a_module_with_its_own_optimizer_and_other_state_resumes(any_script, tmp_path, capsys):
    own = "self.extra, self.count, self.seen = nn.Linear(2, 1), 0, np.zeros(2)"
    step = "error = (agent.extra(torch.ones(2)) - 3).square().sum(); agent.sgd.zero_grad(); error.backward()"
    log = 'agent.sgd.step(); agent.count += 1; agent.seen += 1; metrics["error"] = error + agent.count + agent.seen[0]'
    optimizer = "self.sgd = torch.optim.SGD(self.extra.parameters(), lr=0.01, momentum=0.9)"
    clear = "agent.sgd.zero_grad()"
    copy = edited(any_script, tmp_path, on_agent(any_script, own, optimizer), before_log(any_script, step, log, clear))
    assert len({row["error"] for row in assert_resumes_exactly(copy, tmp_path)}) >= 4
    assert "warning" not in capsys.readouterr().out


@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_what_cannot_be_saved_is_refused_unless_its_name_says_to_leave_it_out(script, tmp_path):
    copy = edited(script, tmp_path, on_agent(script, "self.thing = object()"))
    with pytest.raises(copy.RunError, match="cannot hold a object"):
        train(copy, tmp_path / "run")
    assert len(train(edited(script, tmp_path, on_agent(script, "self._thing = object()")), tmp_path / "run")) == 2


@pytest.mark.slow
@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_a_growing_history_and_an_annealed_setting_resume(script, tmp_path):
    lines = (
        "agent.past.append(np.ones(2) * iteration); args.gamma *= 0.5",
        'metrics["all"] = sum(agent.past).tolist()[0]',
    )
    check = "assert all(type(x) is np.ndarray for x in agent.past)"
    copy = edited(script, tmp_path, on_agent(script, "self.past = []"), before_log(script, *lines, check))
    assert [float(row["all"]) for row in assert_resumes_exactly(copy, tmp_path)] == [1, 3, 6, 10]


@pytest.mark.slow
@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_a_sampler_with_a_generator_and_counts_resumes_exactly(script, tmp_path):
    own = "self.rng, self.seen, self.visits = np.random.default_rng(0), set(), defaultdict(lambda: deque(maxlen=2))"
    draw = "level = agent.rng.integers(4); agent.seen.add(level); agent.visits[level].append(iteration)"
    log = 'metrics["sampled"] = 1000 * level + 100 * len(agent.seen) + sum(agent.visits[level])'
    assert_resumes_exactly(edited(script, tmp_path, on_agent(script, own), before_log(script, draw, log)), tmp_path)


@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_a_module_that_is_made_too_late_to_be_resumed_is_refused(script, tmp_path):
    late = before_log(script, "agent.past.append(nn.Linear(1, 1))")
    copy = edited(script, tmp_path, on_agent(script, "self.past = []"), late)
    with pytest.raises(copy.RunError, match="Create it in Agent.__init__"):
        train(copy, tmp_path / "run")


@pytest.mark.slow
def test_an_annealed_learning_rate_reaches_the_optimizer(tmp_path):
    line = 'metrics["held"] = agent.optimizers[0].param_groups[0]["lr"]; args.learning_rate /= 2'
    rows = train(edited(ppo, tmp_path, before_log(ppo, line)), tmp_path / "run")
    assert [float(row["held"]) for row in rows] == [5e-4, 2.5e-4]


def test_an_optimizer_keeps_its_own_rates_and_anneals_them_in_proportion():
    args = ppo.Args(anneal_lr=True, total_timesteps=4 * 64 * 256)
    weights = [torch.ones(1, requires_grad=True) for _ in "ab"]
    optimizer = torch.optim.SGD([{"params": weights[:1], "lr": 0.4}, {"params": weights[1:]}], lr=0.04)
    for iteration, share in enumerate((1, 0.75, 0.5), 1):
        ppo.optimizer_step(optimizer, iteration, args)
        assert [group["lr"] for group in optimizer.param_groups] == pytest.approx([0.4 * share, 0.04 * share])


@pytest.mark.slow
@pytest.mark.parametrize(("script", "kind"), [(ppo, "RMSprop"), (ppo, "SGD"), (wpo_spo, "RMSprop")])
def test_another_optimizer_resumes_exactly(script, kind, tmp_path):
    old = re.search(r"torch\.optim\.Adam\((.*?),.*?True\)", open(script.__file__, encoding="utf-8").read())
    assert_resumes_exactly(
        edited(script, tmp_path, (old[0], f"torch.optim.{kind}({old[1]}, 1e-5, momentum=0.9)")), tmp_path
    )


@pytest.mark.slow
def test_a_metric_that_starts_late_becomes_a_column(any_script, tmp_path):
    copy = edited(
        any_script, tmp_path, before_log(any_script, 'metrics |= {"late": iteration} if iteration in (2, 4) else {}')
    )
    train(copy, tmp_path / "run", "--total-timesteps 80")
    table = pd.read_csv(tmp_path / "run/metrics.csv").drop_duplicates("global_step")
    assert table["late"].fillna(-1).tolist() == [-1, 2, -1, 4, -1] and table["entropy"].notna().all()


@pytest.mark.slow
@pytest.mark.parametrize("script", [ppo, wpo_spo])
def test_flags_of_any_type_and_sign(script, tmp_path):
    types = "import enum, datetime\nColour = enum.Enum('Colour', 'RED BLUE')\n"
    types += "@dataclass(frozen=True)\nclass Crop:\n    pad: int = 4\n"
    fields = [
        "data: Path | None = None",
        "alpha: float = -5",
        "sizes: tuple[int, ...] = (1,)",
        "colour: Colour = Colour.RED",
    ]
    fields += [
        "tags: frozenset[str] = frozenset()",
        "crop: Crop = Crop()",
        "day: datetime.date = datetime.date(2020, 1, 1)",
    ]
    fields += [
        "style: Literal['Plain', 'fancy'] = 'fancy'",
        "weights: dict[str, float] | None = None",
        "lax: int = None",
    ]
    copy = edited(script, tmp_path, after(ARGS, *fields), ("ALGORITHM = ", f"{types}ALGORITHM = "))
    flags = "--data a/b --sizes 3 -4 --colour BLUE --tags x y --crop.pad 2 --day 2021-02-03 --style PLAIN --weights k 2"
    folder = tmp_path / "run"
    train(copy, folder, flags)
    assert len(train(copy, folder, f"{flags} --total-timesteps 48")) == 3
    typed = copy.parse_args(command_line(copy, folder, flags))
    resumed = copy.parse_args(["--resume", str(folder)])
    names = [field.partition(":")[0] for field in fields]
    assert [getattr(resumed, name) for name in names] == [getattr(typed, name) for name in names]
    assert (resumed.style, resumed.colour.name, resumed.data.name, resumed.crop.pad) == ("Plain", "BLUE", "b", 2)
    assert json.loads((folder / "config.json").read_text())["settings"]["data"] == "a/b"
    with pytest.raises(copy.RunError, match="data was a/b, not c"):
        train(copy, folder, f"{flags} --data c")


@pytest.mark.slow
def test_a_users_own_error_keeps_its_traceback(any_script, tmp_path):
    copy = edited(any_script, tmp_path, before_log(any_script, 'iteration == 2 and open("no such file")'))
    status, output = forked(copy, command_line(copy, tmp_path / "run", "--checkpoint-interval 0"))
    assert status == 1 and "Traceback" in output and "FileNotFoundError" in output and "cannot write" not in output
    assert torch.load(tmp_path / "run/checkpoint.pt")["global_step"] == 16


@pytest.mark.parametrize(
    ("error", "make"), [("FileNotFoundError", lambda: open("no such file")), ("ValueError", lambda: int("x"))]
)
def test_so_does_an_error_in_a_users_env(tmp_path, error, make):
    argv = command_line(wpo_spo, tmp_path, "--env-id Mine-v0")
    status, output = forked(wpo_spo, argv, lambda: wpo_spo.gym.register("Mine-v0", make))
    assert status == 1 and "Traceback" in output and error in output


@pytest.mark.slow
def test_a_users_own_encoder_runs_in_bf16_and_the_heads_in_fp32(script, tmp_path):
    own = """
class Encoder(nn.Module):
    def __init__(self, args, spaces):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64 * 64 * 3, 256), nn.ReLU())

    def forward(self, frames):
        features = self.layers(frames / 255)
        SEEN.add(features.dtype if torch.is_grad_enabled() else None)
        return features


SEEN = set()
def encode("""
    copy = edited(script, tmp_path, ("def encode(", own))
    train(copy, tmp_path / "run", "--bf16")
    assert copy.SEEN == {torch.bfloat16, None}
    assert copy.Network(copy.Args(bf16=True), copy.Spaces())(torch.zeros(1, 64, 64, 3))[0].dtype == torch.float32
