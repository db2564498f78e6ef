"""The catalog's other columns, as an index from each value to its items."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.strings import Strings, canonical
from thaw_core.errors import InputError

_SEPARATOR, _AFTER_SEPARATOR = "\x00", "\x01"


def normalized(text: str) -> str:
    """Names and values match whatever their case and the space around them."""
    return text.replace(_SEPARATOR, "").strip().casefold()


def values_of(cell: str) -> list[str]:
    """A cell's values. Several are written with `|` between them."""
    return [canonical(value) for value in map(normalized, cell.split("|")) if value]


def key_of(column: str, value: str) -> str:
    return normalized(column) + _SEPARATOR + value


def require_column(column: str, known: list[str], file: str) -> None:
    if normalized(column) not in known:
        nearest = get_close_matches(normalized(column), known, n=1, cutoff=0)
        fix = f"did you mean {nearest[0]!r}?" if nearest else f"give the whole {file} again."
        raise InputError(f"The {file} has no values in a column {column!r}: {fix}")


@dataclass(frozen=True)
class Attributes:
    keys: Strings
    """`key_of` each column and value, sorted."""
    items: sparse.csr_array
    """[keys, catalog]: which items have each."""

    def _span(self, column: str) -> slice:
        name, positions = normalized(column), range(len(self.keys))
        ends = (name + mark for mark in (_SEPARATOR, _AFTER_SEPARATOR))
        return slice(*(bisect_left(positions, end, key=self.keys.__getitem__) for end in ends))

    def has(self, column: str) -> bool:
        span = self._span(column)
        return bool(span.stop > span.start)

    @property
    def columns(self) -> list[str]:
        names, position = [], 0
        while position < len(self.keys):
            names.append(self.keys[position].partition(_SEPARATOR)[0])
            position = self._span(names[-1]).stop
        return names

    def require(self, column: str) -> None:
        """Raise InputError unless some item has a value in this column."""
        if not self.has(column):
            require_column(column, self.columns, "catalog")

    def groups(self, column: str) -> sparse.csr_array:
        """[the column's values, catalog]"""
        return self.items[self._span(column)]

    def having(self, column: str, cells: Iterable[str]) -> NDArray[np.bool_]:
        """[catalog]: whether each item has one of these cells' values in the column."""
        found, ends = np.zeros(self.items.shape[1], bool), self.items.indptr
        for value in (value for cell in cells for value in values_of(cell)):
            if (key := self.keys.find(key_of(column, value))) >= 0:
                found[self.items.indices[ends[key] : ends[key + 1]]] = True
        return found
