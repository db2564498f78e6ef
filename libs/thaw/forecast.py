"""What the judge will cost. It informs the user, and never sizes the work."""

import math
import time
from functools import cache

import numpy as np
from safetensors import safe_open

from thaw import hub
from thaw.display import duration
from thaw.machine import gpus
from thaw_core.settings import Judge

TYPICAL_TITLE_TOKENS = 20
CHARACTERS_PER_TOKEN = 3.4
_SHARE_OF_PEAK = 0.5
"""What transformers reaches of this machine's matrix-product rate, as measured on a CPU."""
_LOADING_SECONDS = 20


def tokens(asking: str, queries: int, history: float, candidates: float, title: float) -> float:
    """For queries with this many titles, each of `title` tokens."""
    if asking == "lift":
        return queries * (12 + history * (title + 2) + candidates * title)
    pairs = candidates * (candidates - 1) / 2
    return queries * pairs * (50 + history * (title + 3) + 2 * (2 * title + 20))


def expected_time(judge: Judge, token_count: float) -> str:
    if gpus():
        return f"about {token_count:,.0f} tokens; the progress bar will show the time left"
    operations = 2 * _parameters(judge) * token_count
    seconds = _LOADING_SECONDS + operations / (_SHARE_OF_PEAK * _operations_per_second())
    return f"expected time about {duration(seconds)}"


def _parameters(judge: Judge) -> int:
    folder, total = hub.folder(judge), 0
    for path in folder.glob("*.safetensors") if folder else ():
        with safe_open(path, "numpy") as file:
            total += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    return total


@cache
def _operations_per_second() -> float:
    matrix, fastest = np.ones((512, 512), np.float32), math.inf
    for _ in range(40):
        start = time.perf_counter()
        matrix @ matrix
        fastest = min(fastest, time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / fastest
