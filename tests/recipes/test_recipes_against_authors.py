"""Each recipe beside its authors' code, whose results on fixed_inputs.py are in authors.json.

The encoder is a stand-in of one layer, on both sides. A gradient, a change of weights or a picture is compared by
its projection on a fixed random direction.
"""

import inspect
import json
import math
from pathlib import Path

import fixed_inputs as fixed
import numpy as np
import pytest
import torch
from helpers import CPU, dual, flat, make_args, ppo
from recipe_scripts import recipe
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax
from scipy.stats import entropy
from torch import nn

pytestmark = pytest.mark.slow
AUTHORS = json.loads(Path(__file__).with_name("authors.json").read_text())
ONE_MINIBATCH = f"--num-steps {fixed.STEPS} --num-envs {fixed.ENVS} --num-minibatches 1"


class StandIn(nn.Linear):
    def __init__(self, args, spaces):
        super().__init__(math.prod(fixed.FRAME), 256)

    def forward(self, frames):
        return super().forward(frames.flatten(1) / 255).tanh()


def weights_of(agent):
    weights = dict(agent.network.named_parameters())
    if hasattr(agent, "classifier"):
        weights |= dict(agent.classifier.named_parameters("classifier"))
    return weights


def fixed_agent(script, flags, monkeypatch, prefix=""):
    monkeypatch.setattr(script, "Encoder", StandIn)
    agent = script.Agent(make_args(script, f"{ONE_MINIBATCH} --encoder-init pytorch {flags}"), 1, CPU)
    for name, weight in weights_of(agent).items():
        weight.detach().copy_(torch.tensor(fixed.weight(prefix + name, *weight.shape)))
    return agent


def fixed_batch():
    return {name: torch.tensor(array) for name, array in fixed.rollout().items()}


def fixed_minibatch():
    return {name: tensor.flatten(0, 1) for name, tensor in fixed_batch().items()}


def check_losses(terms, expected):
    assert {name: float(terms[name]) for name in expected} == pytest.approx(expected, rel=1e-3)


def check_gradients(agent, expected):
    ours = {name: fixed.projection(name, weight.grad.numpy()) for name, weight in weights_of(agent).items()}
    assert ours == pytest.approx(expected, rel=1e-3, abs=1e-4)


def check_changes(agent, expected):
    ours = {}
    for name in expected:
        weight = weights_of(agent)[name].detach().numpy()
        ours[name] = fixed.projection(name, weight - fixed.weight(name, *weight.shape))
    assert ours == pytest.approx(expected, rel=2e-3, abs=2e-5)


def draws(*values):
    """A stand-in for a random function, which gives these in turn."""
    remaining = list(values)
    return lambda *args, **options: remaining.pop(0)


# ------------------------------------------------------------------------------------------------ DrAC and UCB-DrAC


@pytest.mark.parametrize("method", ["drac", "ucb-drac"])
def test_drac_has_the_mean_of_the_authors_sampled_gradient(method, monkeypatch):
    script = recipe(method)
    agent = fixed_agent(script, "--no-norm-adv", monkeypatch)
    augmented = torch.tensor(fixed.frames("augmented", 12, *fixed.FRAME))

    loss, terms = script.agent_loss(agent.network, fixed_minibatch() | {"augmented": augmented}, agent.args)
    loss.backward()
    check_losses(terms, AUTHORS[method]["losses"])
    check_gradients(agent, AUTHORS[method]["gradients"])


@pytest.mark.parametrize("method", ["drac", "ucb-drac"])
@pytest.mark.parametrize(("height", "width", "pad"), [(64, 64, 12), (16, 24, 3)])
def test_a_crop_is_any_window_of_the_frame_padded_with_its_edges(method, height, width, pad):
    script = recipe(method)
    frame = np.indices((height, width), np.uint8).transpose(1, 2, 0)  # each pixel holds its own place
    padded = np.pad(frame, ((pad, pad), (pad, pad), (0, 0)), mode="edge")
    torch.manual_seed(0)
    crops = script.random_crop(torch.tensor(frame).expand(300, -1, -1, -1), script.Args()).numpy()

    corners = crops[:, pad, pad]
    for crop, (top, left) in zip(crops, corners):
        assert np.array_equal(crop, padded[top : top + height, left : left + width])
    assert set(corners[:, 0]) == set(corners[:, 1]) == set(range(2 * pad + 1))
    assert (corners[:, 0] != corners[:, 1]).any()


def per_frame(*numbers):
    return torch.tensor(numbers).view(4, 1, 1, 1)


@pytest.mark.parametrize("name", AUTHORS["ucb-drac"]["augmentations"])
def test_an_augmentation_gives_the_authors_pictures_for_the_same_draws(name, monkeypatch):
    script = recipe("ucb-drac")
    sides = [per_frame(7, 21, 10, 15) - 7, per_frame(21, 7, 12, 20) - 7]
    colours = torch.tensor(fixed.frames("colours", 4, 1, 1, 3)).long()
    integers = {"flip": [per_frame(1, 0, 0, 1)], "rotate": [per_frame(0, 1, 2, 3)]}.get(name, [*sides, colours])
    quantiles = per_frame(0.0, 0.3, 0.8, 1.0)
    monkeypatch.setattr(script, "random_integers", draws(*integers))
    monkeypatch.setattr(script, "random_uniform", lambda frames, low, high: low + (high - low) * quantiles)
    monkeypatch.setattr(torch, "randn", draws(torch.tensor(fixed.normal("kernels", 12, 3, 3, 3))))
    monkeypatch.setattr(script.random, "random", draws(0.7 if name.endswith("first") else 0.2))

    augment = getattr(script, name.partition(",")[0])
    pictures = augment(torch.tensor(fixed.frames("pictures", 4, 64, 64, 3)).float(), script.Args())
    ours = [fixed.projection("picture", picture) for picture in pictures.numpy()]
    assert ours == pytest.approx(AUTHORS["ucb-drac"]["augmentations"][name], abs=0.5)  # one pixel's 1 / 255 is about 1


def test_the_bandit_makes_the_authors_choices():
    script = recipe("ucb-drac")
    bandit = script.Bandit(script.Args())
    choices = [bandit.choose(mean_return=99.0)]  # no augmentation led to the first rollout
    for update in range(1, 120):
        choices.append(bandit.choose(fixed.bandit_return(update, choices[-1])))
    assert "".join(map(str, choices)) == AUTHORS["ucb-drac"]["choices"]
    assert bandit.bounds() == pytest.approx(AUTHORS["ucb-drac"]["bounds"])


# ----------------------------------------------------------------------------------------------------------- MixReg


def test_mixreg_has_the_authors_loss_and_gradient(monkeypatch):
    script = recipe("mixreg")
    agent = fixed_agent(script, "", monkeypatch)
    minibatch = fixed_minibatch() | {"weights": torch.tensor(fixed.generator("weights").uniform(size=12)).float()}
    repeated = {name: torch.cat([tensor] * 500) for name, tensor in minibatch.items()}  # they divide by n, not n - 1

    loss, terms = script.agent_loss(agent.network, repeated, agent.args)
    loss.backward()
    check_losses(terms, AUTHORS["mixreg"]["losses"])
    check_gradients(agent, AUTHORS["mixreg"]["gradients"])


def test_mixreg_draws_its_weights_from_the_authors_beta():
    script = recipe("mixreg")
    np.random.seed(0)
    weights = script.mixing_weights(CPU, script.Args())
    assert weights.mean() == pytest.approx(0.5, abs=0.01)
    assert weights.var() == pytest.approx(1 / (4 * (2 * 0.2 + 1)), rel=0.02)


# -------------------------------------------------------------------------------------------------------------- PLR


@pytest.mark.parametrize(("temperature", "key"), [(0.1, "probabilities"), (1.0, "probabilities_at_temperature_1")])
def test_the_level_sampler_has_the_authors_scores_and_probabilities(temperature, key, monkeypatch):
    script = recipe("plr")
    sampler = script.LevelSampler(script.Args(start_level=100, num_levels=12, temperature=temperature))
    for expected in AUTHORS["plr"]:
        sampler.score(*fixed.level_rollout(expected["rollout"], 100, 12))
        assert sampler.scores == pytest.approx(expected["scores"], rel=1e-5)

        monkeypatch.setattr(np.random, "choice", draws(*[level - 100 for level in expected["draws"]]))
        assert [sampler.draw() for _ in expected["draws"]] == expected["draws"]
        assert sampler.staleness.tolist() == expected["staleness"]
        assert sampler.replay_probabilities() == pytest.approx(np.array(expected[key])[sampler.seen])


@pytest.mark.parametrize(
    ("replay_after", "seen", "shares"),
    [(1.0, 3, [0, 0, 0, 1]), (0.0, 3, [0, 0.75, 0, 0.25]), (1.0, 4, [0, 1, 0, 0]), (0.0, 0, [0.25] * 4)],
)
def test_replays_follow_the_codes_schedule_or_the_papers(replay_after, seen, shares):
    script = recipe("plr")
    sampler = script.LevelSampler(script.Args(num_levels=4, replay_after=replay_after, staleness_coef=0))
    sampler.seen[:seen] = True
    sampler.scores[1] = 1.0
    np.random.seed(0)
    counts = np.bincount([sampler.draw() for _ in range(1000)], minlength=4)
    assert counts / 1000 == pytest.approx(shares, abs=0.04)


# -------------------------------------------------------------------------------------------------------------- PPG


def test_both_of_ppgs_phases_move_the_weights_as_the_authors_do(monkeypatch):
    script = recipe("ppg")
    agent = fixed_agent(script, "--update-epochs 3 --no-norm-adv", monkeypatch)
    agent.add_optimizer(agent.network)
    agent.add_optimizer(agent.network)

    terms = script.update(agent, fixed_batch(), script.agent_loss, 1, agent.args)
    check_losses(terms, AUTHORS["ppg"]["policy phase"]["losses"])
    check_changes(agent, AUTHORS["ppg"]["policy phase"]["changes"])

    script.store(agent, fixed_batch())
    logits = torch.tensor(fixed.normal("stored logits", 2, 6, 15))  # at a KL of 0, Adam would enlarge mere rounding
    monkeypatch.setattr(script, "stored_logits", draws(list(logits)))
    terms = script.auxiliary_phase(agent, script.auxiliary_loss, 1, agent.args)
    check_losses(terms, AUTHORS["ppg"]["auxiliary phase"]["losses"])
    check_changes(agent, AUTHORS["ppg"]["auxiliary phase"]["changes"])


def test_ppgs_layers_start_with_the_authors_norms():
    script = recipe("ppg")
    network = script.Network(script.Args(), script.Spaces())
    layers = [layer for layer in network.encoder.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    layers += [network.actor, network.aux_critic, network.critic]
    for layer, norm in zip(layers, AUTHORS["ppg"]["encoder norms"] + AUTHORS["ppg"]["head norms"], strict=True):
        assert layer.weight.detach().flatten(1).norm(dim=1).numpy() == pytest.approx(norm, rel=1e-4)
        assert not layer.bias.any()


# ------------------------------------------------------------------------------------------------------------ IDAAC

LEVELS = np.array([[5, 5], [5, 5], [8, 5], [8, 5], [8, 8], [5, 8]])
EPISODE_STEPS = np.array([[3, 0], [4, 1], [0, 2], [1, 3], [2, 0], [0, 1]])


@pytest.mark.parametrize("hidden", [0, 4])
def test_idaac_moves_the_policy_and_the_classifier_as_the_authors_do(hidden, monkeypatch):
    script = recipe("idaac")
    monkeypatch.setattr(script, "draw_partners", draws(np.reshape(AUTHORS["idaac"]["partners"], (6, 2))))
    pairs = script.pair_frames(LEVELS, EPISODE_STEPS, CPU)
    assert (pairs["order"] == 0).flatten().tolist() == AUTHORS["idaac"]["first_is_later"]

    agent = fixed_agent(script, f"--update-epochs 3 --order-coef 0.1 --order-hidden {hidden}", monkeypatch)
    agent.add_optimizer(agent.network.encoder, agent.network.actor, agent.network.advantage)
    agent.add_optimizer(agent.network.critic)
    agent.add_optimizer(agent.classifier)
    terms = script.update_actor(agent, fixed_batch() | pairs, script.actor_loss, script.encode, 1, agent.args)
    check_losses(terms, AUTHORS["idaac"][f"hidden {hidden}"]["losses"])
    check_changes(agent, AUTHORS["idaac"][f"hidden {hidden}"]["changes"])


def test_a_partner_is_any_frame_of_the_same_level():
    np.random.seed(0)
    partners = np.stack([recipe("idaac").draw_partners(LEVELS).ravel() for _ in range(200)])
    for frame, level in enumerate(LEVELS.flat):
        assert set(partners[:, frame]) == set(np.flatnonzero(LEVELS == level))


def test_an_episodes_steps_count_on_from_the_last_rollout():
    dones = np.zeros((6, 2), bool)
    dones[[1, 4, 3], [0, 0, 1]] = True
    assert np.array_equal(recipe("idaac").episode_steps(dones, np.array([3.0, 0.0])), EPISODE_STEPS)


# -------------------------------------------------------------- dual-agent DAAC and MDPO, which have only equations


@pytest.mark.parametrize("name", ["kl_divergence", "js_divergence", "frozen", "adversarial_loss"])
def test_dual_agent_daac_has_the_dual_scripts_loss(name):
    assert inspect.getsource(getattr(recipe("dualadv-daac"), name)) == inspect.getsource(getattr(dual, name))


def policy(encoder_of, actor_of):
    """In NumPy: the probabilities of one agent's actor on one agent's features."""
    pixels = fixed.rollout()["frames"].reshape(12, -1) / 255
    features = pixels @ fixed.weight(f"{encoder_of}encoder.weight", 256, 48).T
    features = np.tanh(features + fixed.weight(f"{encoder_of}encoder.bias", 256))
    logits = features @ fixed.weight(f"{actor_of}actor.weight", 15, 256).T
    return softmax(logits + fixed.weight(f"{actor_of}actor.bias", 15), -1)


@pytest.mark.parametrize("divergence", ["kl", "js"])
def test_dual_agent_daac_adds_equation_19_to_daacs_loss(divergence, monkeypatch):
    script = recipe("dualadv-daac")
    agent = fixed_agent(script, f"--alpha 0.5 --attack-divergence {divergence}", monkeypatch, prefix="1")
    opponent = fixed_agent(script, "", monkeypatch, prefix="2")
    loss, terms = script.actor_loss(agent.network, opponent.network, fixed_minibatch(), agent.args)

    defence = entropy(policy("1", "1"), policy("2", "1"), axis=1).mean()
    attacks = {
        "kl": entropy(policy("2", "2"), policy("1", "2"), axis=1).mean(),
        "js": (jensenshannon(policy("2", "2"), policy("1", "2"), axis=1) ** 2).mean(),
    }
    daac_loss = terms["policy_loss"] - 0.01 * terms["entropy"] + 0.25 * terms["advantage_loss"]
    assert (loss - daac_loss).item() == pytest.approx(0.5 * (defence - attacks[divergence]), abs=1e-5)

    loss.backward()
    reached = {name for name, weight in weights_of(opponent).items() if weight.grad is not None}
    assert reached == {"encoder.weight", "encoder.bias"}


@pytest.mark.parametrize(("flags", "share"), [("", 0.5), ("--no-train-peer", 1.0)])
def test_mdpo_adds_the_kl_from_the_peer_and_trains_the_peer_on_the_mean_loss(flags, share, monkeypatch):
    script = recipe("distill")
    me = fixed_agent(script, f"--distill-coef 3 {flags}", monkeypatch, prefix="1").network
    peer = fixed_agent(script, "", monkeypatch, prefix="2").network
    minibatch = fixed_minibatch()
    loss, terms = script.agent_loss(me, peer, minibatch, me.args)
    assert terms["kl_peer"].item() == pytest.approx(entropy(policy("2", "2"), policy("1", "1"), axis=1).mean())

    peer.requires_grad_(not flags)
    policies = [torch.distributions.Categorical(logits=network(minibatch["frames"])[0]) for network in (peer, me)]
    expected = ppo.agent_loss(me, minibatch, me.args)[0] + 3 * torch.distributions.kl_divergence(*policies).mean()
    difference = loss - share * expected
    peer.requires_grad_(True)
    difference.backward()
    assert flat(nn.ModuleList([me, peer]), gradients=True).abs().max() < 1e-5
