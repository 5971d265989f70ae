import os
import threading

import pytest
import torch
from tqdm import tqdm

os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
torch.set_num_threads(1)
# By default tqdm's lock is shared with forks, so one that is killed while it prints would hang every later test.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def usual_algorithms():
    """A run of wpo_spo.py turns on deterministic algorithms for the whole process."""
    yield
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)
