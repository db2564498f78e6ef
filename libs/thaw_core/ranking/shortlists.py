"""Shortlists: each moment's top K warm items and top K cold items, as Arrow rows."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from thaw_core.data.arrays import to_lists, to_matrix, to_micros
from thaw_core.data.schemas import SHORTLISTS
from thaw_core.data.seen import SeenSoFar
from thaw_core.ranking.topk import Ranker, TopK, merge_top_k


def shortlists(
    ranker: Ranker, batches: Iterable[pa.RecordBatch], k: int
) -> Iterator[pa.RecordBatch]:
    """Rank batches of QUERY_VECTORS rows, which must be in MOMENT_ORDER."""
    seen = SeenSoFar()
    for batch in filter(len, batches):
        yield _rows(batch, _tops(ranker, batch, seen, k))


def shortlists_by_blocks(
    rankers: Callable[[], Iterable[Ranker]], batches: Iterable[pa.RecordBatch], k: int
) -> Iterator[pa.RecordBatch]:
    """Rank a catalog that is too large for memory, one block at a time, holding all the queries."""
    held = list(filter(len, batches))
    best = [[TopK.empty(len(batch), k)] * 2 for batch in held]
    for ranker in rankers() if held else ():
        seen = SeenSoFar()
        for tops, batch in zip(best, held, strict=True):
            tops[:] = map(merge_top_k, tops, _tops(ranker, batch, seen, k))
    return map(_rows, held, best)


def _tops(ranker: Ranker, batch: pa.RecordBatch, seen: SeenSoFar, k: int) -> tuple[TopK, TopK]:
    return ranker.rank(to_matrix(batch["vector"]), to_micros(batch["timestamp"]), seen.at(batch), k)


def _rows(batch: pa.RecordBatch, tops: Iterable[TopK]) -> pa.RecordBatch:
    for group, top in zip(("warm", "cold"), tops, strict=True):
        batch = batch.append_column(f"{group}_items", to_lists(top.items))
        batch = batch.append_column(f"{group}_scores", to_lists(top.scores))
    return batch.select(SHORTLISTS.names).cast(SHORTLISTS)


def tops_of(rows: pa.Table | pa.RecordBatch) -> tuple[TopK, TopK]:
    """The warm and the cold shortlists of these rows."""
    warm, cold = (
        TopK(to_matrix(rows[f"{group}_items"]), to_matrix(rows[f"{group}_scores"]))
        for group in ("warm", "cold")
    )
    return warm, cold
