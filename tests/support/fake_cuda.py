"""A stand-in for a GPU: CPU tensors that say they are on cuda:0, and follow CUDA's rules.

It finds tensors on the wrong device, and the usual calls that wait for it. It runs no CUDA kernel,
and knows nothing of memory or NCCL.
"""

import warnings
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CUDA = torch.device("cuda:0")
_HOST_ONLY = ("numpy", "__array__", "to_mkldnn")
_WAITING = ("item", "tolist", "__bool__", "__int__", "__float__", "unique", "nonzero")
_DEVICE_BLIND = ("_parse_to", "_has_compatible_shallow_copy_type", "copy_", "view_as", "expand_as")


@contextmanager
def fake_cuda(capability=(9, 0)):
    start_autocast, rules = torch.autocast.__init__, _DeviceRules()

    def on_the_cpu(self, device_type, dtype=None, enabled=True, **more):
        if enabled and device_type == "cuda" and dtype == torch.bfloat16 and capability < (8, 0):
            raise RuntimeError("This GPU has no bfloat16")
        start_autocast(self, "cpu", dtype, enabled, **more)

    with (
        patch.object(torch.autocast, "__init__", on_the_cpu),
        patch.object(torch.cuda, "get_device_capability", lambda device=None: capability),
        patch.object(torch.cuda, "synchronize", lambda device=None: None),
        patch.object(torch.cuda, "reset_peak_memory_stats", lambda device=None: None),
        patch.object(torch.cuda, "set_sync_debug_mode", partial(setattr, rules, "sync_debug_mode")),
        rules,
    ):
        yield


@contextmanager
def synchronising_calls():
    """Collect the warning of each call that waits for the device, be it real or fake."""
    found = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield found
        finally:
            torch.cuda.set_sync_debug_mode("default")
    found += [
        f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)
    ]


def _is_cuda(value):
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def _storage(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


class _DeviceRules(TorchFunctionMode):
    """Tracks which storages are on the fake device, so views and `.data` are on it too."""

    def __init__(self):
        super().__init__()
        self.storages, self.sync_debug_mode = WeakSet(), "default"

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name in ("__get__", "__set__"):
            return self._access(function, *args)
        if name in _DEVICE_BLIND:
            return function(*args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if name in ("to", "cpu", "cuda"):
            return self._transfer(name, args[0], args[1:], kwargs)
        if (device := kwargs.get("device")) is not None:
            self._wait_if(name in ("tensor", "as_tensor") and _is_cuda(device))
            result = function(*args, **kwargs | {"device": "cpu" if _is_cuda(device) else device})
            return self._upload(result) if _is_cuda(device) else result
        operands = _tensors((args, kwargs))
        if not any(map(self._holds, operands)):
            return function(*args, **kwargs)
        self._check(name, args, operands)
        self._wait_if(name in _WAITING or (name == "coalesce" and not args[0].is_coalesced()))
        return self._upload(function(*args, **kwargs))

    def _wait_if(self, waits):
        if waits and self.sync_debug_mode == "warn":
            warnings.warn("called a synchronizing CUDA operation", stacklevel=3)

    def _holds(self, tensor):
        return not tensor.is_mkldnn and _storage(tensor) in self.storages

    def _upload(self, result):
        self.storages.update(map(_storage, _tensors(result)))
        return result

    def _check(self, name, args, operands):
        """Raise for an operand on the host, unless it is a scalar or an index, as CUDA does."""
        if name in _HOST_ONLY:
            raise TypeError(f"{name} needs a tensor on the host, and got one on {CUDA}")
        if name in ("__getitem__", "__setitem__") and self._holds(args[0]):
            operands = _tensors(args[2:])
        if any(tensor.dim() and not self._holds(tensor) for tensor in operands):
            raise RuntimeError(f"Expected all tensors of {name} to be on the same device")

    def _access(self, function, tensor, *value):
        attribute, is_there = getattr(function.__self__, "__name__", ""), self._holds(tensor)
        answers = {"device": CUDA, "is_cuda": True, "is_cpu": False}
        if is_there and attribute in answers:
            return answers[attribute]
        if attribute == "grad" and any(self._holds(each) != is_there for each in _tensors(value)):
            raise RuntimeError("Expected a gradient to be on the same device as its tensor")
        result = function(tensor, *value)
        return self._upload(result) if is_there else result  # autograd bypasses this mode

    def _transfer(self, name, tensor, args, kwargs):
        goes_there = self._holds(tensor) if name == "to" else name == "cuda"
        for value in (*args, *kwargs.values()):
            if isinstance(value, Tensor):
                goes_there = self._holds(value)
            elif isinstance(value, str | torch.device):
                goes_there = _is_cuda(value)
        self._wait_if(goes_there != self._holds(tensor) and not kwargs.get("non_blocking"))
        args, kwargs = tree_map(lambda v: "cpu" if _is_cuda(v) else v, (args, kwargs))
        result = tensor.to(*args, **kwargs) if name == "to" else tensor
        if result is tensor and goes_there != self._holds(tensor):
            result = tensor.clone()
        return self._upload(result) if goes_there else result
