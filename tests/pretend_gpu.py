"""A GPU in name only: tensors stay on the CPU, but those that would be on a GPU are tracked.

PretendGpu records each operation that would mix devices, and each that would make the host wait,
and counts the copies between the devices.
"""

import sys
import traceback
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

WAITS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "nonzero", "unique", "bincount", "equal"}
COPIES = {"copy_", "__setitem__"}
LOOKS_AT_DEVICES = {"_process_value_according_to_param_policy", "_init_group"}  # in torch.optim
CPU = torch.device("cpu")


def is_script(frame):
    """One of our scripts, or a copy or recipe in any folder."""
    return "ALGORITHM" in frame.f_globals


def device_type(value):
    if isinstance(value, torch.device):
        return value.type
    if isinstance(value, str) and value in ("cpu", "cuda"):
        return value
    return None


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.storages = {}  # held, so that no address is used twice
        self.mix_ups, self.waits, self.copies = [], [], 0

    def holds(self, tensor):
        return tensor.untyped_storage()._cdata in self.storages

    def take(self, result):
        for tensor in filter(torch.is_tensor, tree_leaves(result)):
            self.storages[tensor.untyped_storage()._cdata] = tensor.untyped_storage()

    @staticmethod
    def callers():
        """The script's functions on the stack, innermost first, with their lines."""
        stack = traceback.walk_stack(sys._getframe())
        return [(frame.f_code.co_name, line) for frame, line in stack if is_script(frame)]

    def attribute(self, getter, tensor, caller):
        name = getter.__self__.__name__
        value = getter(tensor)
        if not self.holds(tensor):
            return value
        if name == "grad":
            self.take(value)
        if is_script(caller) or caller.f_code.co_name in LOOKS_AT_DEVICES:
            return {"device": torch.device("cuda"), "is_cpu": False, "is_cuda": True}.get(name, value)
        return value

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        kwargs = kwargs or {}
        if name == "__get__":
            return self.attribute(function, args[0], sys._getframe(1))
        if name in ("device", "_parse_to", "__set__", "_has_compatible_shallow_copy_type"):
            return function(*args, **kwargs)
        if name == "pin_memory":
            return args[0].clone()
        target = next(filter(None, map(device_type, (*args, *kwargs.values()))), "cpu" if name == "cpu" else None)
        tensors = list(filter(torch.is_tensor, tree_leaves((args, kwargs))))
        on_gpu = any(map(self.holds, tensors))
        if on_gpu and target == "cpu" and not is_script(sys._getframe(1)):
            target = None  # PyTorch's own code sees the true device, so this keeps a tensor where it is
        if on_gpu:
            may_mix = name in COPIES or (name == "__getitem__" and self.holds(args[0]))
            mixes = any(x.dim() and not self.holds(x) for x in tensors)
            if name in ("numpy", "__array__") or (mixes and not may_mix):
                self.mix_ups.append((name, self.callers()[:1]))
            download = target == "cpu" or (name in COPIES and not self.holds(args[0]))
            if name in WAITS or (download and not kwargs.get("non_blocking")):
                self.waits.append(self.callers())
        sides = {self.holds(x) for x in tensors} | ({target == "cuda"} if target else set())
        self.copies += name in ("copy_", "to", "cpu") and len(sides) == 2
        args = [CPU if device_type(value) else value for value in args]
        result = function(*args, **{key: CPU if device_type(value) else value for key, value in kwargs.items()})
        if target and tensors and result is tensors[0] and on_gpu != (target == "cuda"):
            result = result.clone()
        stays_on_gpu = on_gpu and target is None
        if name not in COPIES and (target == "cuda" or stays_on_gpu):
            self.take(result)
        return result


def replayed(step):
    """Like a CUDA graph, whose next call overwrites what the last one returned."""
    last = []

    def call(*args):
        for tensor in last:
            tensor.fill_(torch.nan if tensor.is_floating_point() else -99)
        last[:] = result = step(*args)
        return result

    return call


def install(script, monkeypatch):
    class Autocast(torch.autocast):
        def __init__(self, device, *args, **options):
            super().__init__("cpu", *args, **options)

    monkeypatch.setattr(torch, "autocast", Autocast)
    has_gpu = mock.patch.multiple(torch.cuda, device_count=lambda: 1, is_available=lambda: True)
    monkeypatch.setattr(script, "prepare", has_gpu(script.prepare))  # PyTorch's own code must not believe it
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda *_: "pretend")
    if hasattr(script, "compiled"):
        monkeypatch.setattr(
            script, "compiled", lambda function, args, graph=False: replayed(function) if graph else function
        )
