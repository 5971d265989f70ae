"""Which parameters each term of a loss reaches, and which ones an update moves."""

import copy

import pytest
import torch
from helpers import daac, dual, flat, make_agent, make_args, make_minibatch, make_network, ppo, train
from torch.distributions import Categorical, kl_divergence
from torch.utils._pytree import tree_map

pytestmark = pytest.mark.slow
BATCH = make_minibatch(8)
ROLLOUT = make_minibatch(8, 2)


def parts(*networks):
    return {f"{name}{i}": part for i, network in enumerate(networks, 1) for name, part in network.named_children()}


def gradients(loss, *networks):
    for network in networks:
        network.zero_grad()
    loss.backward()
    return {name: flat(part, gradients=True) for name, part in parts(*networks).items()}


def reached(gradient):
    return {name for name, values in gradient.items() if values.abs().max() > 1e-5}


def divergence(head_p, features_p, head_q, features_q):
    return kl_divergence(Categorical(logits=head_p(features_p)), Categorical(logits=head_q(features_q))).mean()


@pytest.mark.parametrize(
    ("without", "flags", "term", "expected"),
    [
        ("--alpha 0", "--attack-coef 0", "own", {"encoder1", "encoder2", "actor1"}),
        ("--attack-coef 0", "--attack-divergence kl", "other", {"encoder1", "encoder2"}),
        ("--attack-coef 0", "", "js", {"encoder1", "encoder2"}),
    ],
)
def test_what_a_term_adds_to_the_gradient(without, flags, term, expected):
    me = make_network(dual, make_args(dual), 0)
    opponent = make_network(dual, make_args(dual), 1)
    before = gradients(dual.agent_loss(me, opponent, BATCH, make_args(dual, without))[0], me, opponent)
    after = gradients(dual.agent_loss(me, opponent, BATCH, make_args(dual, flags))[0], me, opponent)
    added = {name: after[name] - before[name] for name in after}
    assert reached(added) == expected
    assert all(p.grad is None for head in (opponent.actor, opponent.critic) for p in head.parameters())

    mine = me.encoder(BATCH["frames"])
    theirs = opponent.encoder(BATCH["frames"])
    frozen = copy.deepcopy(opponent.actor)
    pair = [Categorical(logits=frozen(features)) for features in (theirs, mine)]
    reference = {
        "own": divergence(me.actor, mine, me.actor, theirs),
        "other": -divergence(frozen, theirs, frozen, mine),
        "js": -sum(kl_divergence(p, Categorical((pair[0].probs + pair[1].probs) / 2)).mean() for p in pair) / 2,
    }[term]
    torch.testing.assert_close(added, gradients(reference, me, opponent), atol=1e-5, rtol=1e-3)


def make_pair(flags):
    agents = [make_agent(dual, flags, number) for number in (1, 2)]
    for agent in agents:
        agent.network = make_network(dual, agent.args, agent.number)
    return agents, dual.make_turns(*agents, agents[0].args), agents[0].args


@pytest.mark.parametrize("attack", [0, 1])
def test_an_alternate_turn_moves_both_encoders_and_only_its_own_heads(attack):
    agents, turns, args = make_pair(f"--attack-coef {attack} --update-order alternate")
    modules = parts(*(agent.network for agent in agents))
    for number, turn in enumerate(turns, 1):
        before = {name: flat(module) for name, module in modules.items()}
        dual.update(turn, dict.fromkeys(turn, ROLLOUT), dual.agent_loss, 1, args)
        moved = {name for name, module in modules.items() if not flat(module).equal(before[name])}
        assert moved == {"encoder1", "encoder2", f"actor{number}", f"critic{number}"}
        assert not any(flat(module, gradients=True).any() for module in modules.values())


@pytest.mark.parametrize("attack", [0, 1])
def test_a_simultaneous_step_adds_the_losses_and_clips_each_agent_alone(attack):
    agents, [turn], args = make_pair(f"--attack-coef {attack} --update-order simultaneous --num-minibatches 1")
    batches = [ROLLOUT, ROLLOUT | {"returns": 50 * ROLLOUT["returns"], "frames": 255 - ROLLOUT["frames"]}]
    first = copy.deepcopy(agents[0].network)
    second = copy.deepcopy(agents[1].network)
    whole = tree_map(lambda tensor: tensor.flatten(0, 1), batches)
    (dual.agent_loss(first, second, whole[0], args)[0] + dual.agent_loss(second, first, whole[1], args)[0]).backward()
    starts = [flat(first), flat(second)]
    logs = dual.update(turn, dict(zip(agents, batches)), dual.agent_loss, 1, args).values()
    for agent, reference, start, log in zip(agents, (first, second), starts, logs):
        gradient = flat(reference, gradients=True)
        assert log["grad_norm"] == pytest.approx(gradient.norm().item(), rel=1e-3)
        assert log["grad_norm"] > 0.5
        clipped = gradient * 0.5 / gradient.norm()
        adam_step = -5e-4 * clipped / (clipped.abs() + 1e-5)
        torch.testing.assert_close(flat(agent.network) - start, adam_step, atol=2e-5, rtol=0)


@pytest.mark.parametrize("order", ["alternate", "simultaneous"])
def test_with_alpha_0_each_agent_takes_ppos_update(order, monkeypatch):
    monkeypatch.setattr(torch, "randperm", lambda n, device: torch.arange(n))
    agents, turns, args = make_pair(f"--alpha 0 --attack-coef 1 --update-order {order} --update-epochs 2")
    alone = [make_agent(ppo, "--update-epochs 2") for _ in agents]
    for single, agent in zip(alone, agents):
        single.network.load_state_dict(agent.network.state_dict())
        single.add_optimizer(single.network)
        ppo.update(single, ROLLOUT, ppo.agent_loss, 1, single.args)
    for turn in turns:
        dual.update(turn, dict.fromkeys(turn, ROLLOUT), dual.agent_loss, 1, args)
    for single, agent in zip(alone, agents):
        assert flat(agent.network).equal(flat(single.network))


def test_daacs_value_loss_never_reaches_the_policy_network_and_its_advantage_loss_does():
    args = make_args(daac)
    network = make_network(daac, args, 0)
    assert reached(gradients(daac.critic_loss(network, BATCH, args), network)) == {"value_encoder1", "critic1"}
    full = gradients(daac.actor_loss(network, BATCH, args)[0], network)
    assert reached(full) == {"encoder1", "actor1", "advantage1"}
    plain = gradients(daac.actor_loss(network, BATCH, make_args(daac, "--adv-coef 0"))[0], network)
    assert reached({name: full[name] - plain[name] for name in full}) == {"encoder1", "advantage1"}


def test_daac_normalises_advantages_once_over_the_rollout():
    agent = make_agent(daac)
    seen = []
    agent.add_optimizer(agent.network)

    def spy(network, minibatch, args):
        seen.extend(minibatch["advantages"].tolist())
        return daac.actor_loss(network, minibatch, args)

    daac.update_actor(agent, ROLLOUT, spy, 1, agent.args)
    raw = ROLLOUT["advantages"].flatten()
    assert sorted(seen) == pytest.approx(sorted(((raw - raw.mean()) / raw.std()).tolist()), abs=1e-6)


def test_daacs_value_schedule(tmp_path):
    rows = train(daac, tmp_path, "--env-id Lamp-v0 --value-freq 2 --value-epochs 3 --total-timesteps 80")
    assert [bool(row["value_loss"]) for row in rows] == [True, False, True, False, True]
    actor, critic = torch.load(tmp_path / "checkpoint.pt")["agents"][0]["optimizers"]
    assert actor["state"][0]["step"] == 5 * 1 * 2  # updates x epochs x minibatches
    assert critic["state"][0]["step"] == 3 * 3 * 2
