"""What train() really feeds to the losses and the optimizers, and how the networks start."""

import math

import pytest
import torch
import torch.nn.functional as F
from helpers import daac, dual, edited, flat, make_args, make_minibatch, make_network, pixel_wpo, ppo, train
from scipy import stats
from torch.optim.optimizer import register_optimizer_step_pre_hook


def spy_on_losses(script, monkeypatch):
    """Collects (name, network, its weights, minibatch) for each call of a loss."""
    calls = []
    originals = dict(vars(script))
    for name in vars(script).keys() & {"agent_loss", "actor_loss", "critic_loss"}:

        def spy(network, *rest, name=name, loss=originals[name]):
            with torch.no_grad():
                calls.append((name, network, network(rest[-2]["frames"]), rest[-2]))
            return loss(network, *rest)

        monkeypatch.setattr(script, name, spy)
    return calls


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags"), [(ppo, ""), (daac, ""), (dual, ""), (dual, "--update-order alternate"), (pixel_wpo, "")]
)
def test_an_agent_learns_from_its_own_play_on_its_own_training_envs(script, flags, tmp_path, monkeypatch):
    """Every frame is stamped with its agent and its env."""
    calls = spy_on_losses(script, monkeypatch)
    owners = {}

    def make_agent(agent, args, number, device, original=script.Agent.__init__):
        original(agent, args, number, device)
        env, owners[agent.network] = agent.envs.games, number

        def observe(original=env.observe):
            seen = original()
            seen.frames[:, 0, 0, 0] = number
            seen.frames[:, 0, 0, 1] = range(len(seen.frames))
            return seen

        env.observe = observe

    monkeypatch.setattr(script.Agent, "__init__", make_agent)
    train(script, tmp_path, f"--no-bf16 --num-test-envs 2 --num-minibatches 1 {flags}")
    assert len(calls) == (4 if script in (daac, dual) else 2)
    assert {owners[call[1]] for call in calls} == set(owners.values())
    for name, network, (logits, values, *scores), minibatch in calls:
        agents, envs = minibatch["frames"][:, 0, 0, :2].T
        assert set(agents.tolist()) == {owners[network]} and envs.bincount().tolist() == [8, 8]
        torch.testing.assert_close(minibatch["values"], values, atol=1e-4, rtol=0)
        if script is pixel_wpo:
            torch.testing.assert_close([minibatch["logprobs"], minibatch["scores"]], [logits.log_softmax(-1), *scores])
        elif name != "critic_loss":  # which runs after the policy has moved
            taken = logits.log_softmax(-1).gather(1, minibatch["actions"][:, None])[:, 0]
            torch.testing.assert_close(minibatch["logprobs"], taken, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_test_envs_leave_training_as_it_was(tmp_path):
    """Fruitbot pays early, so the test envs' rewards would show in the reward scale."""
    flags = "--no-bf16 --env-id fruitbot --num-steps 48 --total-timesteps 96 --num-minibatches 1 --num-test-envs"
    [alone] = train(ppo, tmp_path / "alone", f"{flags} 0")
    [beside] = train(ppo, tmp_path / "beside", f"{flags} 3")
    for name in ("value_loss", "grad_norm", "train_episodes"):
        assert float(beside[name]) == pytest.approx(float(alone[name]), rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "shares"), [("--anneal-lr", [1, 2 / 3, 1 / 3]), ("", [1, 1, 1])])
def test_the_rate_that_each_optimizer_holds(script, tmp_path, flags, shares):
    rates = {}
    hook = register_optimizer_step_pre_hook(lambda o, *_: rates.setdefault(o, []).append(o.param_groups[0]["lr"]))
    with hook:
        train(script, tmp_path, f"{flags} --learning-rate 0.003 --total-timesteps 48 --num-minibatches 1")
    assert list(rates.values()) == [pytest.approx([0.003 * share for share in shares])] * (1 + (script in (daac, dual)))


def test_every_epoch_is_shuffled_afresh_and_rows_stay_together():
    args = make_args(ppo, "--num-steps 500 --total-timesteps 1000")
    steps = torch.arange(1000).view(500, 2)
    torch.manual_seed(0)
    epochs = [list(ppo.minibatches({"frames": steps, "returns": -steps}, args)) for _ in range(2)]
    first = torch.cat([part["frames"] for part in epochs[0]])
    second = torch.cat([part["frames"] for part in epochs[1]])
    assert all(part["returns"].equal(-part["frames"]) for part in epochs[0])
    for a, b in ((first, steps.flatten()), (first, second), (first[1:], first[:-1])):
        assert abs(stats.spearmanr(a, b).statistic) < 0.12


@pytest.mark.slow
def test_iterations_draw_new_random_numbers(tmp_path, monkeypatch):
    orders = []
    monkeypatch.setattr(
        torch, "randperm", lambda *a, draw=torch.randperm, **k: orders.append(draw(*a, **k)) or orders[-1]
    )
    train(ppo, tmp_path, "--update-epochs 2")
    assert len({tuple(order.tolist()) for order in orders}) == 4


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


def test_dropout_surrounds_the_dense_layer(script):
    network = make_network(script, make_args(script, "--dropout 0.5"), 0)
    plain = make_network(script, make_args(script), 0)
    frames = make_minibatch(8)["frames"]
    seen = []
    for encoder in (network.encoder, plain.encoder):
        encoder.layers[-2].register_forward_hook(lambda _, x, y: seen.append((x[0], y.relu())))
    features = network.encoder(frames)
    plain.encoder(frames)
    for dropped, whole in ((seen[0][0], seen[1][0]), (features, seen[0][1])):
        ratios = (dropped / whole)[whole > 0]
        assert set(ratios.tolist()) == {0, 2}
        assert ratios.mean().item() == pytest.approx(1, abs=0.12)


def test_an_agent_acts_in_eval_mode_and_learns_in_train_mode(script, tmp_path, monkeypatch):
    modes = set()

    def encode(encoder, *rest, original=script.encode):
        modes.add((torch.is_grad_enabled(), encoder.training))
        return original(encoder, *rest)

    monkeypatch.setattr(script, "encode", encode)
    train(script, tmp_path, "--env-id benchmark.maze.env:HarmlessMaze-v0 --max-episode-steps 3 --keep-every 16")
    assert modes == {(False, False), (True, True)}


@pytest.mark.slow
def test_test_envs_leave_a_batch_norms_statistics_alone(tmp_path):
    copy = edited(ppo, tmp_path, ("nn.MaxPool2d(3, 2, 1)]", "nn.BatchNorm2d(outputs), nn.MaxPool2d(3, 2, 1)]"))
    weights = []
    for count in (0, 4):
        train(copy, tmp_path / str(count), f"--no-bf16 --num-test-envs {count} --total-timesteps 16")
        weights.append(copy.load_policy(tmp_path / str(count)).network.encoder.layers[1].state_dict())
    assert weights[0]["num_batches_tracked"] == 2
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


def test_encoders_start_as_their_authors_do(script):
    torch.manual_seed(0)
    network = script.Network(script.Args(), script.Spaces())
    encoders = [part for part in network.children() if isinstance(part, script.Encoder)]
    layers = [part for encoder in encoders for part in encoder.modules() if hasattr(part, "bias")]
    assert len(layers) == 16 * len(encoders) and not any(layer.bias.any() for layer in layers)
    for layer in layers:
        weight = layer.weight.detach()
        if script is daac and weight.dim() == 2:
            torch.testing.assert_close(weight @ weight.T, 2 * torch.eye(256), atol=1e-4, rtol=0)
        else:
            bound = math.sqrt(6 / ((weight.shape[0] + weight.shape[1]) * weight[0, 0].numel()))
            assert stats.kstest(weight.flatten()[:5000], stats.uniform(-bound, 2 * bound).cdf).pvalue > 1e-4


@pytest.mark.slow
def test_a_turn_of_algorithm_2_moves_both_encoders_and_only_its_own_heads(tmp_path, monkeypatch):
    moved = []

    def update(turn, *rest, original=dual.update):
        [pair] = turn.items()
        parts = {f"{name}{agent.number}": part for agent in pair for name, part in agent.network.named_children()}
        before = {name: flat(part) for name, part in parts.items()}
        losses = original(turn, *rest)
        moved.append({name for name, part in parts.items() if not flat(part).equal(before[name])})
        return losses

    monkeypatch.setattr(dual, "update", update)
    train(dual, tmp_path, "--total-timesteps 16 --update-order alternate")
    assert moved == [{"encoder1", "encoder2", f"actor{n}", f"critic{n}"} for n in (1, 2)]


def test_explained_variance_is_of_the_returns_by_the_rollouts_values(tmp_path, monkeypatch):
    calls = spy_on_losses(ppo, monkeypatch)
    [row] = train(ppo, tmp_path, "--total-timesteps 16 --num-minibatches 1")
    returns = calls[0][-1]["returns"].numpy()
    values = calls[0][-1]["values"].numpy()
    assert float(row["explained_variance"]) == pytest.approx(1 - (returns - values).var() / returns.var(), rel=1e-3)
