"""Run a model's batches side by side on a CPU."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

Batch = TypeVar("Batch")
Result = TypeVar("Result")


def map_batches(
    work: Callable[[Batch], Result], batches: Iterable[Batch], device: str
) -> list[Result]:
    """Give each of torch's threads whole batches, and return the results in order.

    Threads that share one batch of a small model wait for each other after every operator.
    """
    threads = torch.get_num_threads()
    if device != "cpu" or threads == 1:
        return [*map(work, batches)]
    try:
        return [*_pool(threads).map(work, batches)]
    finally:
        torch.set_num_threads(threads)  # the pool's setting would hold for any later thread


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Kept, because oneDNN caches its kernels for each thread."""
    return ThreadPoolExecutor(threads, initializer=_use_one_thread)


def _use_one_thread() -> None:
    torch.get_num_threads()  # a thread's first call resets its count
    torch.set_num_threads(1)
