"""Shortlists: each moment's top K warm items and top K cold items, as Arrow rows."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from thaw_core.schemas import SHORTLISTS, to_lists, to_matrix, to_micros
from thaw_core.seen import SeenSoFar
from thaw_core.topk import Ranker, Top


def shortlists(
    ranker: Ranker, batches: Iterable[pa.RecordBatch], k: int
) -> Iterator[pa.RecordBatch]:
    """From rows of query vectors, in MOMENT_ORDER."""
    seen = SeenSoFar()
    for batch in filter(len, batches):
        vectors, times = to_matrix(batch["vector"]), to_micros(batch["timestamp"])
        tops = ranker.rank(vectors, times, seen.at(batch), k)
        for group, top in zip(("warm", "cold"), tops, strict=True):
            batch = batch.append_column(f"{group}_items", to_lists(top.items))
            batch = batch.append_column(f"{group}_scores", to_lists(top.scores))
        yield batch.select(SHORTLISTS.names).cast(SHORTLISTS)


def tops_of(rows: pa.Table | pa.RecordBatch) -> tuple[Top, Top]:
    """The warm and the cold shortlists of these rows."""
    warm, cold = (
        Top(to_matrix(rows[f"{group}_items"]), to_matrix(rows[f"{group}_scores"]))
        for group in ("warm", "cold")
    )
    return warm, cold
