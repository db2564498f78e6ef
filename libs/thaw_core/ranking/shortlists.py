"""Shortlists: each moment's top K warm items and top K cold items, as Arrow rows."""

from collections.abc import Iterable

import pyarrow as pa

from thaw_core.data.arrays import to_lists, to_matrix, to_micros
from thaw_core.data.schemas import SHORTLISTS
from thaw_core.data.seen import SeenSoFar
from thaw_core.ranking.topk import Ranker, TopK, merge_top_k


def shortlists(rankers: Iterable[Ranker], moments: pa.Table, k: int) -> pa.Table:
    """Rank QUERY_VECTORS rows, which must be in MOMENT_ORDER.

    Each ranker has a part of the catalog, so a large one need not be in memory at once.
    """
    queries, times = to_matrix(moments["vector"]), to_micros(moments["timestamp"])
    best = [TopK.empty(len(moments), k)] * 2
    for ranker in rankers:
        best = list(map(merge_top_k, best, ranker.rank(queries, times, SeenSoFar().at(moments), k)))
    for group, top in zip(("warm", "cold"), best, strict=True):
        moments = moments.append_column(f"{group}_items", to_lists(top.items))
        moments = moments.append_column(f"{group}_scores", to_lists(top.scores))
    return moments.select(SHORTLISTS.names).cast(SHORTLISTS)


def tops_of(rows: pa.Table | pa.RecordBatch) -> tuple[TopK, TopK]:
    """The warm and the cold shortlists of these rows."""
    warm, cold = (
        TopK(to_matrix(rows[f"{group}_items"]), to_matrix(rows[f"{group}_scores"]))
        for group in ("warm", "cold")
    )
    return warm, cold
