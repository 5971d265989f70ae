"""Ordinary edits to a copy of a script work, or say why not."""

import json
import re
import time

import pytest
from helpers import after, command_line, edited, forked, ppo, resume, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

pytestmark = pytest.mark.slow
LAMP = "--env-id Lamp-v0 --no-bf16"
FLAGS = '    """the name of this experiment"""\n'
AGENT = "        self.optimizers: list[torch.optim.Optimizer] = []\n"
LOOP = "            losses = update(agent, batch, loss_fn, iteration, args)\n"
OWN_OPTIMIZER = "self.x = torch.ones((), requires_grad=True); self.sgd = torch.optim.SGD([self.x], 0.5, momentum=1)"


@pytest.mark.parametrize(
    ("attribute", "change", "metric", "expected"),
    [
        (OWN_OPTIMIZER, "agent.x.backward(); optimizer_step(agent.sgd, 1, args)", "agent.x", [0.75, 0.25, -0.5]),
        ("self.x = {'all': []}", "agent.x['all'].append(np.ones(2))", "sum(agent.x['all'])[0]", [1, 2, 3]),
        ("self.x = deque([torch.ones(())] * 2, 2)", "agent.x.append(sum(agent.x))", "agent.x[1]", [2, 3, 5]),
        ("self._x = object()", "args.clip_coef /= 2", "args.clip_coef", [0.1, 0.05, 0.025]),
    ],
)
def test_what_an_agent_holds_or_anneals_is_resumed(attribute, change, metric, expected, tmp_path):
    copy = edited(ppo, tmp_path, after(AGENT, attribute), after(LOOP, change, f"losses['mine'] = {metric}"))
    train(copy, tmp_path / "run", f"{LAMP} --total-timesteps 16")
    rows = resume(copy, tmp_path / "run", "--total-timesteps 48")
    assert [float(row["mine"]) for row in rows] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (after(LOOP, "agent.x = np.random.default_rng()"), "cannot hold .*numpy.random"),
        (after(LOOP, "losses['mine'] = batch['values']"), "the metric mine is not a scalar"),
        (("detached(loss=loss,", "detached(mine=values, loss=loss,"), "the metric mine is not a scalar"),
    ],
)
def test_what_cannot_be_saved_or_logged_is_refused_by_name_and_the_checkpoint_stays(edit, message, tmp_path):
    copy = edited(ppo, tmp_path, edit)
    with pytest.raises(copy.RunError, match=message):
        train(copy, tmp_path / "run", LAMP)
    assert copy.read_checkpoint(tmp_path / "run")["global_step"] == 0


def test_a_copys_own_flags_resume_and_a_late_metric_becomes_a_column(tmp_path):
    flags = after(FLAGS, "data: Path | None = None", "sizes: tuple[int, ...] = ()", "style: Literal['a', 'b_c'] = 'a'")
    copy = edited(ppo, tmp_path, flags, after(LOOP, "losses |= {'late': 7} if iteration == 2 else {}"))
    train(copy, tmp_path / "run", f"{LAMP} --data a/b --sizes 3 -4 --style b_c")
    assert [row["late"] for row in resume(copy, tmp_path / "run", "--total-timesteps 48")] == ["", "7", ""]
    args = copy.load_policy(tmp_path / "run").network.args
    assert (args.data.name, args.sizes, args.style) == ("b", (3, -4), "b_c")


def test_the_support_reads_none_of_the_algorithms_flags(script):
    names = list(vars(script.Args()))
    support = script.SOURCE.partition("= support\n")[2]
    assert not set(re.findall(r"(?:args|given)\.(\w+)", support)) & set(names[: names.index("env_id")])


def test_scalars_histograms_images_and_videos_reach_tensorboard_and_wandb(tmp_path):
    histogram = "run.writer.add_histogram('my_values', batch['values'], run.step + args.batch_size)"
    image = "run.writer.add_image('my_frame', batch['frames'][0, 0], run.step + args.batch_size, dataformats='HWC')"
    copy = edited(ppo, tmp_path, after(LOOP, histogram, image))
    folder = tmp_path / "run"
    for steps in (16, 32):
        flags = f"{LAMP} --track --capture-video --total-timesteps {steps}"
        status, output = forked(copy, command_line(copy, folder, flags))
        assert status == 0, output
        time.sleep(1)  # wandb would send an event file again if it dated from the second in which wandb restarts

    events = EventAccumulator(str(folder)).Reload()
    returns = {int(row["global_step"]): float(row["train_return"]) for row in resume(copy, folder, "--no-track")}
    assert {event.step: event.value for event in events.Scalars("charts/episodic_return")} == pytest.approx(returns)
    assert (events.Tags()["histograms"], events.Tags()["images"]) == (["my_values"], ["my_frame"])

    run_id = json.loads((folder / "config.json").read_text())["run_id"]
    logs = [path.read_bytes() for path in folder.glob(f"wandb/offline-run-*/run-{run_id}.wandb")]
    for text in (b"charts/episodic_return", b"losses/entropy", b"my_values", b"histogram", b"my_frame", b"videos/"):
        assert [text in log for log in logs] == [True, True], text
    assert len(list(folder.glob("wandb/offline-run-*/files/media/**/*.png"))) == 2
    sent = sorted(path.read_bytes() for path in folder.glob("wandb/offline-run-*/files/media/**/*.gif"))
    assert sent == sorted((folder / f"agent1-step{step}.gif").read_bytes() for step in (16, 32))
