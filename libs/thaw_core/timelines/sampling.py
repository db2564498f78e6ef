"""The queries that an LLM judge is shown: pairs to label, and the audit's questions.

The judge reads titles, so items without one are left out of histories and candidates.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data import schemas
from thaw_core.data.arrays import to_micros
from thaw_core.data.keys import keyed, uniform, xxhash64
from thaw_core.data.ragged import Ragged
from thaw_core.settings import Sample
from thaw_core.timelines.events import Timelines, UserShard, paired, place_in_run
from thaw_core.timelines.histories import RowSpans, as_lists

SAMPLED = schemas.of(
    key=schemas.LONG, user_id=schemas.STRING, timestamp=schemas.TIME, history=schemas.INTS
)
_DRAWS_PER_CANDIDATE, _DRAWS_PER_NEGATIVE = 4, 8


@dataclass(frozen=True)
class TitledItems:
    """A split's items, in catalog order."""

    ids: pa.Array
    titles: pa.Array
    is_cold: NDArray[np.bool_]
    launches: NDArray[np.int64]

    COLUMNS = ("item", "item_id", "title", "is_cold", "launched_at")

    @classmethod
    def of(cls, catalog: pa.Table) -> Self:
        rows = catalog.sort_by("item")
        ids, titles = (rows[name].combine_chunks() for name in ("item_id", "title"))
        return cls(ids, titles, rows["is_cold"].to_numpy(), to_micros(rows["launched_at"]))

    @cached_property
    def has_title(self) -> NDArray[np.bool_]:
        return self.titles.is_valid().to_numpy(zero_copy_only=False)

    def pool(self, is_cold: bool) -> NDArray[np.int64]:
        return np.flatnonzero(self.has_title & (self.is_cold == is_cold))

    def described(self, history: Ragged, candidates: Ragged) -> dict[str, pa.Array]:
        return {
            "history": as_lists(history, self.ids),
            "history_titles": as_lists(history, self.titles),
            "candidates": as_lists(candidates, self.ids),
            "candidate_titles": as_lists(candidates, self.titles),
        }


@dataclass(frozen=True)
class TitledHistories:
    """For some queries, the items with a title among their users' latest events."""

    events: Timelines
    spans: RowSpans
    has_title: NDArray[np.bool_]

    @classmethod
    def of(
        cls, shard: UserShard, queries: Timelines, items: TitledItems, length: int, seed: int
    ) -> Self:
        events = shard.events.shuffled(shard.user_ids, items.ids, seed)
        spans = RowSpans.before(events, queries.user, queries.time).latest(length)
        return cls(events, spans, items.has_title)

    def have_any(self) -> NDArray[np.bool_]:
        so_far = np.append(0, self.has_title[self.events.item].cumsum())
        return so_far[self.spans.ends] > so_far[self.spans.starts]

    def take(self, queries: NDArray) -> Ragged:
        items = self.spans[queries].of(self.events.item)
        return items.where(self.has_title[items.values])


def sample_queries(shard: UserShard, items: TitledItems, settings: Sample, seed: int) -> pa.Table:
    """Rows of SAMPLED: the queries with the lowest hashes, so a larger sample holds a smaller."""
    events = shard.events
    user_ids = shard.user_ids.take(events.user)
    keys = keyed(seed, "sample", user_ids, items.ids.take(events.item), events.time)
    rows = np.flatnonzero(events.is_target & (uniform(keys) < settings.share))
    histories = TitledHistories.of(shard, events[rows], items, settings.history, seed)
    kept = np.flatnonzero(histories.have_any())
    kept = kept[np.argsort(keys[rows[kept]].view(np.uint64))[: settings.max_queries or None]]
    rows = rows[kept]
    columns = [keys[rows], user_ids.take(rows), events.time[rows], as_lists(histories.take(kept))]
    return pa.table(columns, schema=SAMPLED)


def with_candidates(queries: pa.Table, items: TitledItems, count: int) -> pa.Table:
    """Draw `count` distinct cold items for each row of SAMPLED, and name all items."""
    pool = items.pool(is_cold=True)
    count = min(count, len(pool))
    slots = np.arange(_DRAWS_PER_CANDIDATE * count, dtype=np.int32)
    drawn = _draw(queries["key"].to_numpy(), slots) % len(pool)
    # If a tiny pool makes too many draws collide, fill up with the pool's first items.
    drawn = pool[np.hstack([drawn, np.broadcast_to(np.arange(count), (len(drawn), count))])]
    candidates = _first_distinct(drawn, np.ones(drawn.shape, bool), count)
    columns = items.described(Ragged.from_arrow(queries["history"]), candidates)
    return pa.table({name: queries[name] for name in queries.column_names} | columns)


def shard_questions(
    shard: UserShard, items: TitledItems, count: int, history: int, candidates: int, seed: int
) -> pa.Table:
    """The shard's first `count` questions, each with its real item first and its `key`.

    The negatives are launched and unseen at the query's time. They are cold exactly when the real
    item is, so a judge gains nothing by telling cold items from warm ones.
    """
    queries = shard.queries
    user_ids, is_cold = shard.user_ids.take(queries.user), items.is_cold[queries.item]
    keys = keyed(seed, "audit", user_ids, queries.time, items.ids.take(queries.item))
    histories = TitledHistories.of(shard, queries, items, history, seed)
    rows = np.flatnonzero(histories.have_any() & items.has_title[queries.item])
    rows = rows[np.lexsort((keys[rows], ~is_cold[rows]))[:count]]
    queries, is_cold = queries[rows], is_cold[rows]
    slots = np.arange(_DRAWS_PER_NEGATIVE * (candidates - 1), dtype=np.int32) + 1
    drawn = _draw(keys[rows], slots)
    for kind in np.unique(is_cold):
        pool = items.pool(kind)
        drawn[is_cold == kind] = pool[drawn[is_cold == kind] % len(pool)]
    times = queries.time[:, None]
    had_at = shard.events.times_of(queries.user[:, None], drawn)
    is_allowed = (items.launches[drawn] <= times) & (had_at > times)
    shown = _first_distinct(
        np.insert(drawn, 0, queries.item, axis=1),
        np.insert(is_allowed, 0, True, axis=1),
        candidates,
    )
    columns = {
        "key": keys[rows],
        "user_id": user_ids.take(rows),
        "timestamp": pa.array(queries.time, schemas.TIME),
        "is_cold": is_cold,
    }
    return pa.table(columns | items.described(histories.take(rows), shown))


def first_questions(*shards: pa.Table, count: int) -> pa.Table:
    """Pick by hash, cold ones first. So a larger audit contains a smaller one."""
    rows = pa.concat_tables(shards).sort_by([("is_cold", "descending"), ("key", "ascending")])
    return rows.take(np.arange(min(count, len(rows))))


def numbered_questions(first: pa.Table) -> pa.Table:
    """Rows of QUESTIONS. One for which no negative was found is left out."""
    rows = first.drop_columns("key").add_column(0, "order", [np.arange(len(first)) + 1])
    return rows.filter(Ragged.from_arrow(rows["candidates"]).lengths > 1)


def _draw(keys: NDArray[np.int64], slots: NDArray[np.int32]) -> NDArray[np.int64]:
    """[keys, slots] of hashes."""
    hashes = xxhash64(keys.repeat(len(slots)), np.tile(slots, len(keys)))
    return hashes.reshape(len(keys), len(slots))


def _first_distinct(items: NDArray, is_allowed: NDArray[np.bool_], count: int) -> Ragged:
    """The first `count` distinct allowed items of each row."""
    rows, values = np.nonzero(is_allowed)[0], items[is_allowed]
    firsts = np.sort(np.unique(paired(rows, values), return_index=True)[1])
    firsts = firsts[place_in_run(rows[firsts]) < count]
    return Ragged.of(values[firsts], np.bincount(rows[firsts], minlength=len(items)))
