"""What train() feeds to the losses and the optimizers, and that the scripts learn."""

import pytest
import torch
import torch.nn.functional as F
from helpers import daac, dual, make_args, make_minibatch, ppo, train
from torch.optim.optimizer import register_optimizer_step_pre_hook

pytestmark = pytest.mark.slow


def test_a_script_gains_return_on_a_task_that_needs_the_image(script, tmp_path, light_encoder):
    flags = "--env-id Colour-v0 --num-envs 16 --num-steps 4 --num-test-envs 0 --update-epochs 3 --learning-rate 2e-3"
    rows = train(script, tmp_path, f"{flags} --no-bf16 --total-timesteps {64 * 16}")
    for agent in range(1 + (script is dual)):
        returns = [float(row["train_return"]) for row in rows if int(row["agent"]) == agent + 1]
        assert returns[0] < 0.55
        assert sum(returns[-3:]) / 3 > 0.8  # a policy that ignores the frame gets 1 / 3


@pytest.mark.parametrize(("script", "flags"), [(ppo, ""), (daac, ""), (dual, ""), (dual, "--update-order alternate")])
def test_an_agent_learns_from_its_own_play_on_its_training_envs(script, flags, tmp_path, monkeypatch):
    name = "actor_loss" if script is daac else "agent_loss"
    loss = getattr(script, name)
    learners = []

    def spy(network, *rest):
        minibatch = rest[-2]
        logits, values = network(minibatch["frames"])
        taken = logits.log_softmax(-1)[range(16), minibatch["actions"]]
        torch.testing.assert_close([minibatch["logprobs"], minibatch["values"]], [taken, values], atol=1e-5, rtol=0)
        assert minibatch["frames"][:, 0, 0, 0].eq(7).all()  # the training level
        assert network.training
        learners.append(network)
        return loss(network, *rest)

    monkeypatch.setattr(script, name, spy)
    train(script, tmp_path, f"--env-id Lamp-v0 --start-level 7 --num-levels 1 --no-bf16 --num-minibatches 1 {flags}")
    assert len(set(learners)) == len(learners) / 2 == (2 if script is dual else 1)


def test_test_envs_leave_training_as_it_was(tmp_path):
    flags = "--env-id Lamp-v0 --no-bf16 --test-env-options reward=99 --num-test-envs"
    alone = train(ppo, tmp_path / "alone", f"{flags} 0")[-1]
    beside = train(ppo, tmp_path / "beside", f"{flags} 3")[-1]
    for name in ("value_loss", "grad_norm", "train_return"):
        assert float(beside[name]) == pytest.approx(float(alone[name]), rel=1e-3)


@pytest.mark.parametrize(
    ("flags", "shares"),
    [("--anneal-lr", [1, 2 / 3, 1 / 3]), ("--update-epochs 3 --target-kl 1e-30", [1] * 6)],  # 2 of 3 epochs
)
def test_the_rate_that_the_optimizer_holds_at_each_step(script, tmp_path, flags, shares, light_encoder):
    rates = {}
    with register_optimizer_step_pre_hook(lambda o, *_: rates.setdefault(o, []).append(o.param_groups[0]["lr"])):
        train(script, tmp_path, f"--env-id Lamp-v0 --no-bf16 {flags} --total-timesteps 48 --num-minibatches 1")
    assert next(iter(rates.values())) == pytest.approx([5e-4 * share for share in shares])


@pytest.mark.parametrize(("script", "encoder"), [(ppo, "impala"), (ppo, "impoola"), (daac, "impala")])
def test_the_encoder_is_impalas_and_daacs_has_its_authors_relu_in_place(script, encoder):
    network = script.Encoder(make_args(script, f"--encoder {encoder} --encoder-init pytorch"), script.Spaces())
    frames = make_minibatch(3)["frames"]
    weights = iter(network.parameters())

    def conv(x):
        return F.conv2d(x, next(weights), next(weights), padding=1)

    x = frames.permute(0, 3, 1, 2) / 255
    for _ in range(3):
        x = F.max_pool2d(conv(x), 3, stride=2, padding=1)
        for _ in range(2):
            change = conv(F.relu(conv(F.relu(x, inplace=script is daac))))
            x = x + change
    x = F.relu(x).mean((2, 3)) if encoder == "impoola" else F.relu(x).flatten(1)
    torch.testing.assert_close(network(frames), F.relu(F.linear(x, *weights)))
