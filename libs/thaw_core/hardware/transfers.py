"""Copy arrays to a device without waiting for it."""

import torch
from numpy.typing import NDArray
from torch import Tensor


def upload(values: NDArray, device: torch.device | str) -> Tensor:
    """Copy an array to a device.

    A copy from ordinary memory waits for all that a GPU has queued. One from pinned memory joins
    the queue, so the host can prepare the next batch meanwhile.
    """
    tensor = torch.tensor(values)
    if torch.device(device).type == "cpu":
        return tensor
    return tensor.pin_memory().to(device, non_blocking=True)
