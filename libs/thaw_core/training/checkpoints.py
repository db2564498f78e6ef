"""Checkpoints: a model, its optimizer and its best weights so far, in one safetensors file."""

import json
from typing import Any

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.optim import Optimizer

from thaw_core.io.storage import StoredPath

Weights = dict[str, Tensor]


def save(
    path: StoredPath, model: nn.Module, optimizer: Optimizer, place: Any, best: Weights
) -> None:
    """Write a checkpoint atomically.

    Args:
        place: How far training has got, as any value that JSON can hold.
        best: The weights of the best epoch so far. It may be empty.
    """
    groups = {"now": model.state_dict(), "best": best, **optimizer.state_dict()["state"]}
    tensors = {
        f"{group}/{name}": value.contiguous()
        for group, values in groups.items()
        for name, value in values.items()
    }
    with path.drafted() as draft:
        save_file(tensors, draft, {"place": json.dumps(place)})


def resume(path: StoredPath, model: nn.Module, optimizer: Optimizer) -> tuple[Any, Weights]:
    """Load a checkpoint into the model and the optimizer, and return its `place` and `best`."""
    groups: dict[str, Weights] = {}
    with path.fetched() as copy, safe_open(copy, "pt") as file:
        place = json.loads(file.metadata()["place"])
        for key, value in load_file(copy).items():
            group, name = key.split("/")
            groups.setdefault(group, {})[name] = value.clone()
    model.load_state_dict(groups.pop("now"))
    best = groups.pop("best", {})
    state = {int(parameter): values for parameter, values in groups.items()}
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
    return place, best
