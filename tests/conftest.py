import os
import threading

import pytest
import torch
from helpers import ALL_SCRIPTS, SCRIPTS
from tqdm import tqdm

os.environ |= {"OMP_NUM_THREADS": "1", "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
torch.set_num_threads(1)
# By default tqdm's lock is shared with forks, so one that is killed while it prints would hang every later test.
tqdm.set_lock(threading.RLock())
tqdm.monitor_interval = 0


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(params=SCRIPTS, ids=lambda module: module.ALGORITHM)
def script(request):
    """Each Procgen script in turn."""
    return request.param


@pytest.fixture(params=ALL_SCRIPTS, ids=lambda module: module.ALGORITHM)
def any_script(request):
    """Those, and wpo_spo.py."""
    return request.param


@pytest.fixture(autouse=True)
def usual_algorithms():
    """A run of wpo_spo.py turns on deterministic algorithms for the whole process."""
    yield
    if torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(False)


@pytest.fixture
def light_encoder(monkeypatch):
    """Drops the residual blocks, which take most of a tiny run's time, for tests that are not about the network."""
    for module in SCRIPTS:
        monkeypatch.setattr(module, "ResidualBlock", torch.nn.Identity)
