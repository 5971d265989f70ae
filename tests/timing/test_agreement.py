"""The comparison of a run's own path with eager fp32 passes a sound run, and sees a planted fault."""

import pytest
from helpers import ppo, train

from benchmark.common.scripts import import_script
from benchmark.timing.agreement import TOLERANCE, compare_with_eager
from benchmark.timing.cases import DAAC, DUAL, PPO, WPO

GRADIENT = "the gradient of agent_loss"
VALUES = "the rollout's values"


def differences_of(script, folder, flags="--no-bf16"):
    differences = {}
    compare_with_eager(script, differences)
    train(script, folder, f"{flags} --total-timesteps 16")
    return differences


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "losses"),
    [(DUAL, ["agent_loss"]), (DAAC, ["actor_loss", "critic_loss"]), (WPO, ["agent_loss"])],
    ids=["dual", "daac", "wpo"],
)
def test_each_of_a_scripts_losses_is_compared(path, losses, tmp_path):
    expected = dict.fromkeys([VALUES, *(f"the gradient of {loss}" for loss in losses)], 0.0)
    assert differences_of(import_script(path), tmp_path) == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_bf16_differs_but_within_the_tolerance(tmp_path):
    differences = differences_of(import_script(PPO), tmp_path, "--bf16")
    assert 1e-4 < differences[GRADIENT] < TOLERANCE
    assert 1e-4 < differences[VALUES] < TOLERANCE


@pytest.mark.slow
def test_comparing_does_not_change_the_run(tmp_path):
    script = import_script(PPO)
    compare_with_eager(script, {})
    assert train(script, tmp_path / "compared") == train(ppo, tmp_path / "plain")


@pytest.mark.slow
def test_a_loss_that_goes_wrong_only_when_it_is_replayed_is_seen(tmp_path):
    script = import_script(PPO)
    calls = []

    def halved_from_the_third_call(*inputs):
        calls.append(inputs)
        loss, terms = script.agent_loss(*inputs)
        return loss / 2 if len(calls) >= 3 else loss, terms

    script.compiled = lambda function, args, graph=False: function if graph else halved_from_the_third_call
    assert differences_of(script, tmp_path)[GRADIENT] == pytest.approx(0.5)


@pytest.mark.slow
def test_a_policy_step_that_never_gets_its_frames_is_seen(tmp_path):
    script = import_script(PPO)

    def blind_step(network, frames, noise):
        return script.policy_step(network, 0 * frames, noise)

    script.compiled = lambda function, args, graph=False: blind_step if graph else function
    assert differences_of(script, tmp_path)[VALUES] > TOLERANCE
