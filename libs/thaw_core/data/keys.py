"""Spark's `xxhash64` for arrays, so that a row has the same key in SQL and in NumPy."""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Values: TypeAlias = pa.Array | NDArray[np.int32] | NDArray[np.int64]
"""Strings, or integers. An integer's width changes its hash, and a time is an int64."""

_SPARK_SEED = 42
_P1, _P2, _P3, _P4, _P5 = np.array(
    [
        0x9E3779B185EBCA87,
        0xC2B2AE3D27D4EB4F,
        0x165667B19E3779F9,
        0x85EBCA77C2B2AE63,
        0x27D4EB2F165667C5,
    ],
    np.uint64,
)


def keyed(seed: int, purpose: str, *columns: Values) -> NDArray[np.int64]:
    """The randomness of each row: a hash of the seed and of the row's key."""
    literal = np.array([seed], np.int32 if -(2**31) <= seed < 2**31 else np.int64)
    return xxhash64(*columns, start=xxhash64(literal, pa.array([purpose])).item())


def uniform(keys: NDArray[np.int64]) -> NDArray[np.float64]:
    """Keys as numbers in [0, 1)."""
    return (keys.view(np.uint64) >> 11) / 2.0**53


def xxhash64(*columns: Values, start: int = _SPARK_SEED) -> NDArray[np.int64]:
    """Hash each row of columns that hold no null. Each column's hash is the seed of the next."""
    hashes = np.full(len(columns[0]), start, np.int64).view(np.uint64)
    for column in columns:
        if isinstance(column, np.ndarray):
            hashes = _hash_bytes(np.ascontiguousarray(column)[:, None].view(np.uint8), hashes)
            continue
        lengths = pc.binary_length(column).to_numpy()
        order = np.argsort(lengths, kind="stable")
        sizes, starts = np.unique(lengths[order], return_index=True)
        for size, rows in zip(sizes, np.split(order, starts)[1:], strict=True):
            text = np.frombuffer(column.take(rows).buffers()[2], np.uint8, len(rows) * int(size))
            hashes[rows] = _hash_bytes(text.reshape(len(rows), size), hashes[rows])
    return hashes.view(np.int64)


def _hash_bytes(text: NDArray[np.uint8], seeds: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """XXH64 of each row of [rows, bytes]."""
    size = text.shape[1]
    striped, whole = size // 32 * 4, size // 8
    words = np.ascontiguousarray(text[:, : 8 * whole]).view("<u8").T
    state = seeds + _P5
    if striped:
        lanes = np.stack([seeds + _P1 + _P2, seeds + _P2, seeds, seeds - _P1])
        for first in range(0, striped, 4):
            lanes = _round(lanes, words[first : first + 4])
        state = np.add.reduce([*map(_rotate, lanes, (1, 7, 12, 18))])
        for lane in lanes:
            state = (state ^ _round(0, lane)) * _P1 + _P4
    state = state + np.uint64(size)
    for word in words[striped:]:
        state = _rotate(state ^ _round(0, word), 27) * _P1 + _P4
    rest = text[:, 8 * whole :]
    if rest.shape[1] >= 4:
        half = np.ascontiguousarray(rest[:, :4]).view("<u4")[:, 0]
        state, rest = _rotate(state ^ (half * _P1), 23) * _P2 + _P3, rest[:, 4:]
    for byte in rest.T:
        state = _rotate(state ^ (byte * _P5), 11) * _P1
    state = (state ^ (state >> 33)) * _P2
    state = (state ^ (state >> 29)) * _P3
    return state ^ (state >> 32)


def _round(state: NDArray | int, word: NDArray) -> NDArray:
    return _rotate(state + word * _P2, 31) * _P1


def _rotate(value: NDArray, bits: int) -> NDArray:
    return (value << bits) | (value >> (64 - bits))
