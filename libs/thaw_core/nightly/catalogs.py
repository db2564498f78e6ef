"""From a catalog's table to the arrays that the ranker and the rules read."""

import re
from functools import cached_property
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from scipy import sparse

from thaw_core.data.arrays import positions_in, to_matrix, to_micros
from thaw_core.data.catalog import Catalog
from thaw_core.data.hashing import rehash
from thaw_core.data.ragged import Ragged
from thaw_core.data.strings import Strings
from thaw_core.features.words import unit_tfidf
from thaw_core.nightly.attributes import Attributes, key_of, normalized, values_of
from thaw_core.nightly.history import History, RequestBatch
from thaw_core.nightly.items import ItemFeatures

FAMILY_COLUMNS = ("family", "product_family", "item_group_id")
FAMILY_WORDS = 2
"""With no family column, titles that start with so many of the same words are one family."""
_WORD = re.compile(r"\w+")


class CatalogFeatures(ItemFeatures):
    """Item features that are computed when they are first read, since many runs need few.

    Args:
        catalog: The candidates. If it has an `is_listable` column, the others are never listed.
        vectors: A trained model's item vectors, if the run has a model.
        calibration: Rows of CALIBRATION, if the run has buyer vectors or explores.
    """

    def __init__(
        self, catalog: Catalog, vectors: NDArray | None = None, calibration: pa.Table | None = None
    ) -> None:
        self.catalog, self._calibration, size = catalog, calibration, len(catalog)
        self.vectors = np.asarray(np.zeros((size, 0)) if vectors is None else vectors, np.float32)
        self.launches, self.first_seen = catalog.launches, to_micros(catalog.rows["first_seen"])
        has_flag = "is_listable" in catalog.rows.column_names
        self.is_listable = catalog.column("is_listable") if has_flag else np.ones(size, bool)

    @cached_property
    def ids(self) -> Strings:  # type: ignore[override]
        return Strings.of(self.catalog.ids)

    @cached_property
    def words(self) -> sparse.csr_array:
        return unit_tfidf(self.catalog.titles).tocsr()

    @cached_property
    def draws(self) -> NDArray[np.int64]:  # type: ignore[override]
        return rehash(np.array([crc32(name.encode()) for name in self.catalog.ids.to_pylist()]))

    @cached_property
    def typical_requests(self) -> RequestBatch | None:
        if not self._calibration:
            return None
        requests = []
        histories = self._calibration["history"].combine_chunks()
        lengths = histories.value_lengths().to_numpy()
        known = Ragged.of(positions_in(histories.flatten(), self.catalog.ids), lengths)
        known = known.where(known.values >= 0)
        for row in range(len(known)):
            history = History(counts_repeats=False)
            history.extend(known[row].tolist(), range(len(known[row])), ())
            requests.append(history.request(0))
        return RequestBatch(requests, to_matrix(self._calibration["vector"]), self.size)

    @property
    def centred(self) -> NDArray[np.float64]:
        """The item vectors less that of the typical purchase. An item with none keeps zeros."""
        bought = self.typical_requests.recent.values if self.typical_requests else np.empty(0, int)
        centre = self.vectors[bought].sum(axis=0, dtype=np.float64) / max(1, len(bought))
        centred = self.vectors - centre
        centred[~self.vectors.any(axis=1)] = 0
        return centred


def attributes_of(rows: pa.Table, columns: list[str] | None = None) -> Attributes:
    """Index the rows' `attributes`, or just some columns. Formats 1 to 3 kept none."""
    keys: dict[str, list[int]] = {}
    owners, codes = np.empty(0, int), np.empty(0, int)
    if "attributes" in rows.column_names and columns != []:
        lists = rows["attributes"].combine_chunks()
        cells, owners = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
        names, values = (cells.field(part).dictionary_encode() for part in ("name", "value"))
        width, headers = len(values.dictionary), names.dictionary.to_pylist()
        pairs = names.indices.to_numpy().astype(np.int64) * width + values.indices.to_numpy()
        wanted = set(map(normalized, headers if columns is None else columns))
        is_wanted = np.array([normalized(name) in wanted for name in headers], bool)[pairs // width]
        (distinct, codes), owners = (
            np.unique(pairs[is_wanted], return_inverse=True),
            owners[is_wanted],
        )
        texts = values.dictionary.take(distinct % width).to_pylist()
        for code, (name, text) in enumerate(zip((distinct // width).tolist(), texts, strict=True)):
            for value in values_of(text):
                keys.setdefault(key_of(headers[name], value), []).append(code)
    ordered = sorted(keys)
    spellings = Ragged.of(
        np.array([code for key in ordered for code in keys[key]], int),
        np.array([len(keys[key]) for key in ordered], int),
    )
    count = codes.max(initial=-1) + 1
    of_keys = _ones(spellings.owners, spellings.values, (len(ordered), count))
    return Attributes(Strings.of(ordered), of_keys @ _ones(codes, owners, (count, len(rows))))


def _ones(rows: NDArray, columns: NDArray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.coo_array((np.ones(len(rows), bool), (rows, columns)), shape).tocsr()


def families_of(catalog: Catalog, column: str | None) -> NDArray[np.int32]:
    """A number for each item's product family, or -1 for an item that has none.

    Args:
        column: By default the first of FAMILY_COLUMNS that the catalog has, or else the titles.
    """
    names = [column] if column else list(FAMILY_COLUMNS)
    attributes, families = attributes_of(catalog.rows, names), np.full(len(catalog), -1, np.int32)
    if found := next((name for name in names if attributes.has(name)), column):
        members = attributes.groups(found).tocoo()
        families[members.col] = members.row
        return families
    titles = catalog.rows["title"].combine_chunks().fill_null("").dictionary_encode()
    numbers: dict[tuple[str, ...], int] = {(): -1}
    starts = (_WORD.findall(title.casefold()) for title in titles.dictionary.to_pylist())
    of_titles = [numbers.setdefault(tuple(words[:FAMILY_WORDS]), len(numbers)) for words in starts]
    return np.array(of_titles, np.int32)[titles.indices.to_numpy()]
