"""The measured training rates, by which the commands say how long a run will take. docs/results.md has their source.

A rate is in steps a second for each agent, as --total-timesteps counts them, with the script's default network.
"""

CARD = "H200"
GPU_RATES = {
    "ppo": 25_500,  # easy starpilot without test envs
    "daac": 12_700,  # the same
    "ppo_dualadv": 8_100,  # hard fruitbot with 16 test envs
}
CPU = "two Zen 3 cores"
CPU_RATES = {  # in fp32; `python benchmark/speed.py --parts sizes --minibatches default --precisions fp32` gives them
    "ppo": 177,
    "ppo_dualadv": 47,
}


def gpu_hours(algorithm: str, steps: float) -> float | None:
    """For one run on CARD, without the minute or so of compiling. None for an algorithm that was not timed there."""
    if algorithm not in GPU_RATES:
        return None
    return steps / GPU_RATES[algorithm] / 3600
