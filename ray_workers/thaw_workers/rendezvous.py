"""Start torch's process group through a file store when all workers are on one machine.

Ray Train's own backend opens a TCP store, which listens on every interface. thaw uses that only
for workers on several machines.
"""

import os
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import psutil
import ray
from ray.train.backend import Backend, BackendConfig

TIMEOUT = timedelta(minutes=30)


@dataclass
class Rendezvous(BackendConfig):
    """Stands in for `TorchConfig`, which would import torch into the driver and the controller."""

    backend: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        folder, size = worker_group.execute_single(0, _new_folder), len(worker_group)
        if all(worker_group.execute(Path.exists, folder)):
            join = worker_group.execute_single_async
            ray.get([join(n, _join, backend_config, folder, n, size) for n in range(size)])
        else:
            from ray.train.torch import TorchConfig

            worker_group.execute(_use_rays_interface)
            config = TorchConfig(backend_config.backend)
            config.backend_cls().on_start(worker_group, config)


def session_folder() -> Path:
    """The temporary folder of Ray's session on this node."""
    context = ray.get_runtime_context()
    return Path(context.get_temp_dir(), context.get_session_name())


def _new_folder() -> Path:
    return Path(mkdtemp(dir=session_folder()))


def _use_rays_interface() -> None:
    """Make Gloo use the network interface of this Ray node's address.

    By default Gloo listens where the host's name resolves, which on Debian and Ubuntu is loopback.
    """
    for name, addresses in psutil.net_if_addrs().items():
        if ray.util.get_node_ip_address() in (each.address for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", name)


def _join(config: Rendezvous, folder: Path, rank: int, size: int) -> None:
    import torch.distributed as dist

    dist.init_process_group(
        config.backend,
        store=dist.FileStore(str(folder / "store"), size),
        rank=rank,
        world_size=size,
        timeout=TIMEOUT,
    )
