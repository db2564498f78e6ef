"""A torch process group that meets in a file.

Ray Train's own backend opens a TCP store, which listens on every interface.
"""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from uuid import uuid4

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


@dataclass
class FileRendezvous(TorchConfig):
    folder: str = ""
    """On a file system that all workers share."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: FileRendezvous) -> None:
        # A new file for each start: a killed group leaves its own behind.
        store, size = str(Path(backend_config.folder, uuid4().hex)), len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, backend_config, store, rank, size)
                for rank in range(size)
            ]
        )


def _join(config: FileRendezvous, store: str, rank: int, size: int) -> None:
    dist.init_process_group(
        config.backend,
        store=dist.FileStore(store, size),
        rank=rank,
        world_size=size,
        timeout=timedelta(seconds=config.timeout_s),
    )
