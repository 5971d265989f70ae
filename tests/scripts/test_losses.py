"""Each loss against a calculation in NumPy and SciPy."""

import numpy as np
import pytest
from helpers import daac, dual, make_args, make_minibatch, make_network, ppo
from scipy import special, stats
from scipy.spatial.distance import jensenshannon

BATCH = make_minibatch(24)
DATA = {name: tensor.numpy() for name, tensor in BATCH.items()}


def policy(logits):
    return special.softmax(logits.detach().double().numpy(), axis=1)


def surrogate(probs, advantages):
    ratios = probs[range(len(probs)), DATA["actions"]] / np.exp(DATA["logprobs"])
    assert (ratios > 1.2).any()
    assert (ratios < 0.8).any()
    return -np.mean([a * (min(r, 1.2) if a > 0 else max(r, 0.8)) for r, a in zip(ratios, advantages)])


def squared_error(values, clip=True):
    values = values.detach().numpy()
    candidates = [values, np.clip(values, DATA["values"] - 0.2, DATA["values"] + 0.2)] if clip else [values]
    return np.max([(v - DATA["returns"]) ** 2 for v in candidates], axis=0).mean() / 2


def ppo_objective(network, normalise=True, clip=True):
    logits, values = network(BATCH["frames"])
    advantages = stats.zscore(DATA["advantages"], ddof=1) if normalise else DATA["advantages"]
    entropy = stats.entropy(policy(logits), axis=1).mean()
    return surrogate(policy(logits), advantages) - 0.01 * entropy + 0.5 * squared_error(values, clip)


@pytest.mark.parametrize("flags", ["", "--no-norm-adv", "--no-clip-vloss"])
def test_ppo_loss(flags):
    args = make_args(ppo, flags)
    network = make_network(ppo, args, 0)
    loss, terms = ppo.agent_loss(network, BATCH, args)
    assert loss.item() == pytest.approx(ppo_objective(network, args.norm_adv, args.clip_vloss), rel=1e-5)
    ratios = policy(network(BATCH["frames"])[0])[range(24), DATA["actions"]] / np.exp(DATA["logprobs"])
    assert terms["clipfrac"].item() == pytest.approx(np.mean(abs(ratios - 1) > 0.2))
    assert terms["approx_kl"].item() == pytest.approx(special.kl_div(1, ratios).mean(), rel=1e-4)


@pytest.mark.parametrize("flags", ["", "--alpha 2 --attack-coef 0.7", "--attack-divergence kl"])
def test_dual_agent_loss(flags):
    args = make_args(dual, flags)
    networks = make_network(dual, args, 0), make_network(dual, args, 1)
    pi = []  # by whose head, then by whose encoder
    for head in networks:
        pi.append([policy(head.actor(body.encoder(BATCH["frames"]))) for body in networks])
    own = stats.entropy(pi[0][0], pi[0][1], axis=1).mean()
    other = stats.entropy(pi[1][1], pi[1][0], axis=1).mean()
    attack = (jensenshannon(pi[1][1], pi[1][0], axis=1) ** 2).mean() if "kl" not in flags else other
    loss, terms = dual.agent_loss(*networks, BATCH, args)
    assert [terms["kl_own"].item(), terms["kl_other"].item()] == pytest.approx([own, other], rel=1e-4)
    expected = ppo_objective(networks[0]) + args.alpha * (own - args.attack_coef * attack)
    assert loss.item() == pytest.approx(expected, rel=1e-4)


def test_daac_losses():
    args = make_args(daac)
    network = make_network(daac, args, 0)
    logits, values = network(BATCH["frames"])
    features = network.encoder(BATCH["frames"]).detach().numpy()
    weights = network.advantage.weight[0].detach().numpy()
    error = features @ weights[:256] + weights[256 + DATA["actions"]] - DATA["advantages"]
    expected = surrogate(policy(logits), DATA["advantages"]) - 0.01 * stats.entropy(policy(logits), axis=1).mean()
    assert daac.actor_loss(network, BATCH, args)[0].item() == pytest.approx(expected + np.mean(error**2) / 4, rel=1e-5)
    assert daac.critic_loss(network, BATCH, args).item() == pytest.approx(squared_error(values), rel=1e-5)


def test_defaults_are_table_2(script):
    expected = dict(total_timesteps=50_000_000, num_envs=64, num_steps=256, num_minibatches=8, learning_rate=5e-4)
    expected |= dict(gamma=0.999, gae_lambda=0.95, clip_coef=0.2, ent_coef=0.01, num_levels=500, anneal_lr=False)
    expected |= dict(distribution_mode="hard", encoder="impala", update_epochs=3)
    if script is daac:
        expected |= dict(update_epochs=1, value_epochs=9, adv_coef=0.25)
    if script is dual:
        expected |= dict(alpha=1, attack_coef=1, attack_divergence="js", update_order="simultaneous")
    assert vars(script.Args()).items() >= expected.items()
