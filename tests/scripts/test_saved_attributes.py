"""What a copy keeps on its agent comes back from a checkpoint as what it was."""

import copy
import io
import random
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple

import numpy as np
import pytest
import torch
from helpers import CPU, ppo, wpo_spo

pytestmark = pytest.mark.parametrize("script", [ppo, wpo_spo], ids=lambda module: module.ALGORITHM)


def saved_and_restored(script, value, live=None):
    file = io.BytesIO()
    torch.save({"value": script.snapshot(value)}, file)
    file.seek(0)
    return script.restore(live, torch.load(file, weights_only=True)["value"], CPU)


@pytest.mark.parametrize(
    "value",
    [
        {1, 2, 3},
        frozenset({"a"}),
        {(1, 2), (3, 4)},
        deque([1.5, 2], maxlen=4),
        deque(),
        Counter("aab"),
        OrderedDict(b=1, a=2),
        defaultdict(list, {3: [1]}),
        defaultdict(None, a=1),
        {"numpy": 1, "__kind__": 2},
        {(0, 1): {np.int64(4): 0.5}, frozenset({1}): None},
        [np.float32(0.1), np.int64(3), np.bool_(True)],
        (np.arange(6).reshape(2, 3)[::-1], np.array(2.5), np.broadcast_to(1, 3)),
        [deque([{1}, np.zeros(2, np.uint8)]), torch.ones(2)],
    ],
    ids=lambda value: type(value).__name__,
)
def test_containers_keep_their_types_and_contents(script, value):
    for live in (None, copy.deepcopy(value)):
        restored = saved_and_restored(script, value, live)
        assert type(restored) is type(value)
        if isinstance(value, defaultdict | set | frozenset):
            assert restored == value
        else:
            assert repr(restored) == repr(value)


def test_numpy_scalars_keep_their_precision(script):
    assert type(saved_and_restored(script, np.float32(0.1))) is np.float32


@pytest.mark.parametrize("has_live_twin", [True, False])
def test_a_defaultdict_keeps_its_factory_at_every_depth(script, has_live_twin):
    def make():
        return defaultdict(lambda: defaultdict(lambda: deque(maxlen=2)))

    scores = make()
    scores["maze"][7].append(1)
    restored = saved_and_restored(script, scores, make() if has_live_twin else None)
    restored["maze"][8].extend([1, 2, 3])
    restored["heist"][0].append(5)
    assert restored == {"maze": {7: deque([1]), 8: deque([2, 3])}, "heist": {0: deque([5])}}


@pytest.mark.parametrize(
    "make",
    [
        np.random.default_rng,
        lambda seed: np.random.Generator(np.random.MT19937(seed)),
        np.random.RandomState,
        random.Random,
    ],
)
def test_a_generator_goes_on_where_it_was(script, make):
    generator = make(0)
    generator.random()
    restored = [saved_and_restored(script, generator, live) for live in (None, make(1))]
    assert [own.random() for own in restored] == [generator.random()] * 2


@pytest.mark.parametrize(
    "value", [object(), np.array(["a"]), namedtuple("Pair", "a b")(1, 2), type("Mine", (dict,), {})()]
)
def test_what_would_come_back_as_something_else_is_refused(script, value):
    with pytest.raises(script.RunError, match=f"cannot hold a {type(value).__name__}"):
        script.snapshot([value])


def test_a_module_in_a_deque_is_filled_and_stays_a_module(script):
    trained = torch.nn.Linear(1, 1)
    [restored] = saved_and_restored(script, deque([trained]), deque([torch.nn.Linear(1, 1)]))
    assert restored.weight.equal(trained.weight)


def test_a_large_buffer_is_neither_copied_to_be_saved_nor_replaced_when_restored(script):
    buffer = torch.arange(9)
    assert script.snapshot(buffer).data_ptr() == buffer.data_ptr()
    live = torch.zeros_like(buffer)
    assert saved_and_restored(script, buffer, live) is live
    assert live.equal(buffer)
