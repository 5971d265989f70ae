"""The trust region of wpo_spo_procgen.py, against wpo_spo.py, linear programs and worked examples."""

import numpy as np
import pytest
import torch
from helpers import make_agent, make_args, make_minibatch, make_network
from scipy.special import rel_entr, softmax
from transport_problems import assert_is_policy, best_plan, gain, random_problem, tensor, wasserstein

import wpo_spo
import wpo_spo_procgen as pixel_wpo
from benchmark.maze.env import StickMaze

JOYSTICK = pixel_wpo.joystick_cost(StickMaze().get_combos())


def problem_of(seed):
    """With one cost for all states, which weigh the same. Every fourth has Procgen's actions and the joystick."""
    problem = random_problem(seed, actions=4 if seed % 4 else 15)
    cost = problem.cost.expand(4, -1, -1)[0] if seed % 4 else JOYSTICK
    return wpo_spo.Problem(problem.probs.clamp_min(1e-20), problem.advantages, tensor([0.25] * 4), cost)


def solve(problem, min_beta=0, **settings):
    args = pixel_wpo.Args(min_beta=min_beta, **settings)
    return pixel_wpo.solve(problem.probs.log(), problem.advantages, problem.cost, args)


@pytest.mark.parametrize("seed", range(24))
def test_wpo_matches_a_linear_program_and_keeps_to_delta(seed):
    problem = problem_of(seed)
    delta = [0.01, 0.2, 5.0][seed % 3]
    best = best_plan(problem, delta)
    target, distance, beta = solve(problem, delta=delta)
    assert_is_policy(target)
    assert gain(problem, target) == pytest.approx(-best.fun, abs=1e-7)
    assert beta.item() == pytest.approx(-best.ineqlin.marginals[0], abs=1e-4)
    real = np.mean([wasserstein(old, new, problem.cost) for old, new in zip(problem.probs, target)])
    assert real <= distance + 1e-7 <= delta + 2e-7


@pytest.mark.parametrize("algo", ["wpo", "spo", "kl"])
@pytest.mark.parametrize("seed", [2, 4, 6, 8])  # no tied advantages, so the answer is unique
def test_each_target_is_that_of_wpo_spo(algo, seed):
    problem = problem_of(seed)
    settings = {"algo": algo, "delta": 0.05, "sinkhorn_lambda": 3.0 * seed}
    theirs = wpo_spo.improve(problem, None, wpo_spo.Args(**settings))
    target, distance, beta = solve(problem, **settings)
    np.testing.assert_allclose(target, theirs.probs, atol=1e-5)
    assert (distance.item(), beta.item()) == pytest.approx((0.05, float(theirs.beta)), rel=1e-4)


def test_the_default_cost_is_the_distance_between_procgens_own_keys():
    agent = make_agent(pixel_wpo)
    combos = pixel_wpo.key_combos(agent.envs.games)
    cost = pixel_wpo.make_cost(agent.envs.games, agent.args)
    steps = {
        ((), ("LEFT",)): 1,
        (("LEFT",), ("RIGHT",)): 2,
        (("LEFT",), ("UP",)): 2,
        (("LEFT", "DOWN"), ("RIGHT", "UP")): 4,
        ((), ("D",)): 1,
        (("A",), ("D",)): 2,
        (("RIGHT", "UP"), ("D",)): 3,
    }
    mean = (144 + 2 * 6 * 21 + 60) / 210  # within the stick, between it and the buttons, and among those
    assert [cost[combos.index(a), combos.index(b)] * mean for a, b in steps] == pytest.approx(list(steps.values()))
    assert cost.equal(cost.T)
    assert not cost.diag().any()
    assert combos == StickMaze().get_combos()


@pytest.mark.parametrize("cost", [JOYSTICK, 1 - torch.eye(15).double()], ids=["joystick", "zero-one"])
@pytest.mark.parametrize("step", [0, 0.02, 0.5, 3])
def test_the_realised_distance_is_within_two_percent_of_a_linear_programs(cost, step):
    logits, shift = np.random.default_rng(0).normal(size=(2, 12, 15))
    old = softmax(logits, 1)
    new = softmax(logits + step * shift, 1)
    exact = np.mean([wasserstein(*pair, cost) for pair in zip(old, new)])
    assert pixel_wpo.transport_cost(tensor(old), tensor(new), cost).item() == pytest.approx(exact, rel=0.02, abs=1e-12)


def test_a_target_worked_out():
    """The head says (0.2, −0.6) once centred. GAE says 2.4 of action 1, and half of that surprise makes it 0.9."""
    args = pixel_wpo.Args(delta=0.1, residual_share=0.5, ent_coef=0.1, norm_adv=False, min_beta=0)
    batch = {"logprobs": [[np.log([0.75, 0.25]).tolist()]], "scores": [[[1.0, 0.2]]], "advantages": [[2.4]]}
    batch = {name: torch.tensor(x) for name, x in (batch | {"actions": [[1]]}).items()}
    terms = pixel_wpo.add_targets(batch, tensor([[0, 2], [5, 0]]), args)
    assert batch["targets"].flatten().tolist() == pytest.approx([0.7, 0.3])
    assert terms["beta"].item() == pytest.approx((0.9 - 0.2 + 0.1 * np.log(3)) / 2, rel=1e-5)
    assert terms["target_distance"].item() == pytest.approx(0.1)


@pytest.mark.parametrize("unit", [0.01, 1, 100])
def test_a_gain_below_the_least_beta_moves_nothing_in_any_unit_of_cost(unit):
    """There is room in δ for both states. The second's gain is 0.29 of a cost that is the mean."""
    advantages = tensor([[0, 0.31], [0, 0.29]])
    cost = unit * tensor([[0, 1], [1, 0]])
    target, distance, beta = pixel_wpo.solve(
        tensor([[0.5] * 2] * 2).log(), advantages, cost, pixel_wpo.Args(delta=unit)
    )
    np.testing.assert_allclose(target, [[0, 1], [0.5, 0.5]])
    assert (distance.item(), beta.item()) == pytest.approx((unit / 4, 0.3 / unit))


@pytest.mark.parametrize(
    ("target", "rise", "fitted"),
    [
        ([0.8, 0, 0.2], [0.19, 0, 0], True),
        ([0.8, 0, 0.2], [0.21, 0, 0], False),
        ([0.8, 0, 0.2], [0.1, -0.11, 0], False),  # the fall of what loses counts too
        ([0.8, 0, 0.2], [-3, 0, 0], True),  # the wrong way
        ([0.8, 0, 0.2], [0, 0, -3], True),  # a bystander's change does not count
        ([0.55, 0.25, 0.2], [0.21, 0, 0], False),  # less mass, the same clip
        ([1, 0, 0], [0, 0, -0.49], True),  # two fifths of the mass come from the third action
        ([1, 0, 0], [0, 0, -0.51], False),
        ([0.5, 0.3, 0.2], [3, 0, 0], True),  # nothing to move
        ([0.5 + 1e-6, 0.3 - 1e-6, 0.2], [3, 0, 0], True),  # SPO's leak
    ],
)
def test_a_state_leaves_the_fit_once_it_has_moved_far_enough(target, rise, fitted):
    old = np.log([[0.5, 0.3, 0.2]])
    logits = tensor(old + rise).requires_grad_()
    minibatch = {"logprobs": tensor(old), "targets": tensor([target]), "weights": tensor([3.0])}
    pixel_wpo.policy_loss(logits.log_softmax(-1), minibatch, pixel_wpo.Args(clip_coef=0.2)).backward()
    weight = 3 if fitted else 0
    np.testing.assert_allclose(logits.grad, weight * (softmax(old + rise, 1) - target), atol=1e-12)


@pytest.mark.parametrize(("estimates", "weights"), [([6, 2, 0, 0], [2, 2 / 3, 2 / 3, 2 / 3]), ([0] * 4, [1] * 4)])
def test_a_state_weighs_as_much_as_it_gains_and_no_less_than_the_mean(estimates, weights):
    """Half of the mass moves, so the first case gains 3, 1, 0 and 0, whose mean is 1."""
    args = pixel_wpo.Args(delta=1, residual_share=1, ent_coef=0, norm_adv=False)
    batch = {"logprobs": torch.full((1, 4, 2), 0.5).log(), "scores": torch.zeros(1, 4, 2)}
    batch |= {"actions": torch.tensor([[0, 1, 0, 1]]), "advantages": tensor([estimates])}
    pixel_wpo.add_targets(batch, tensor([[0, 1], [1, 0]]), args)
    assert batch["weights"].flatten().tolist() == pytest.approx(weights)


@pytest.mark.slow
def test_the_loss_and_the_movement_worked_out():
    args = make_args(pixel_wpo, "--num-minibatches 1 --no-clip-vloss --adv-coef 0.7 --adv-scale 30 --clip-coef 99")
    network = make_network(pixel_wpo, args, 0)
    batch = make_minibatch(16)
    rng = np.random.default_rng(0)
    old, targets = rng.dirichlet([1] * 15, (2, 16))
    batch |= {"logprobs": tensor(np.log(old)), "targets": tensor(targets), "estimates": batch["advantages"].double()}
    weights = rng.uniform(0, 2, 16)
    batch["weights"] = tensor(weights)

    with torch.no_grad():
        features = network.encoder(batch["frames"])
        new = softmax(network.actor(features).double(), 1)
        scores = 30 * network.advantage(features).numpy()
        values = network.critic(features)[:, 0]
    taken = np.array([row[action] - row @ probs for row, probs, action in zip(scores, old, batch["actions"])])
    expected = weights @ rel_entr(targets, new).sum(1) / 16 + 0.7 * np.mean((taken - batch["estimates"].numpy()) ** 2)
    expected += 0.25 * (values - batch["returns"]).square().mean().item()
    assert pixel_wpo.agent_loss(network, batch, args)[0].item() == pytest.approx(expected, rel=1e-5)

    rollout = {name: x.unflatten(0, (8, 2)) for name, x in batch.items()}
    moved = pixel_wpo.movement(network, rollout, JOYSTICK, args)
    distance = np.mean([wasserstein(*pair, JOYSTICK) for pair in zip(old, new)])
    assert moved["realised_distance"].item() == pytest.approx(distance, rel=0.02)
    assert moved["common_distance"].item() == pytest.approx(1 - np.minimum(old, new).sum(1).mean(), rel=1e-5)
    moved = pixel_wpo.movement(network, rollout, JOYSTICK, pixel_wpo.replace(args, algo="kl"))
    assert moved["realised_distance"].item() == pytest.approx(rel_entr(new, old).sum(1).mean(), rel=1e-5)


@pytest.mark.parametrize("lead", [20, 35, 45, 800])
def test_the_realised_distance_holds_when_one_action_has_nearly_all_the_mass(lead):
    """Only the second state moves anything worth counting: a fifth of its mass, at a cost of 1."""
    old = tensor([softmax([lead] + [0] * 14).tolist(), [0.5, 0.5] + [0] * 13])
    new = tensor([softmax([lead + 1] + [0] * 14).tolist(), [0.7, 0.3] + [0] * 13])
    for pair in ((old, new), (new, old)):
        assert pixel_wpo.transport_cost(*pair, 1 - torch.eye(15).double()).item() == pytest.approx(0.1)
