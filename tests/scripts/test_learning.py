"""Each pixel script learns to read a frame. Longer learning runs are in benchmark/."""

import pytest
import toy_envs  # noqa: F401
from helpers import train

FLAGS = "--env-id Cue-v0 --num-envs 16 --num-steps 4 --num-test-envs 0 --update-epochs 3 --learning-rate 2e-3 --no-bf16"
LEARNED = 0.8  # a policy that ignores the frame gets 1 / 3


@pytest.mark.slow
def test_a_script_gains_return_on_a_task_that_needs_the_image(script, tmp_path):
    rows = train(script, tmp_path, f"{FLAGS} --total-timesteps {64 * 16}")
    for agent in {row["agent"] for row in rows}:
        returns = [float(row["train_return"]) for row in rows if row["agent"] == agent]
        assert returns[0] < 0.55
        assert sum(returns[-3:]) / 3 > LEARNED
