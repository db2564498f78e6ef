"""Randomness as a function of keys, so that row order and partitioning change nothing."""

import hashlib
import json

import numpy as np
from numpy.typing import NDArray


def digest(value: object) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:24]


def seed_of(*parts: object) -> int:
    return int(digest(parts)[:15], 16)


def rehash(keys: NDArray[np.int64], *salt: object) -> NDArray[np.int64]:
    """A new non-negative hash for each key, independent for each salt (SplitMix64's mixer)."""
    mixed = keys.astype(np.uint64) + np.uint64(seed_of(*salt))
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(1)).astype(np.int64)
