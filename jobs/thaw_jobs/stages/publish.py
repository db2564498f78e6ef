"""Publish: each user's top k, and the other tables that the release stage then makes public."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core.data.arrays import to_lists
from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import RECOMMENDATIONS, STATISTICS, VECTOR, extend
from thaw_core.data.times import as_micros
from thaw_core.errors import InputError
from thaw_core.nightly import recipes
from thaw_core.nightly.items import ItemFeatures, ItemStatistics, compact
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.replay import ReplayLog
from thaw_core.nightly.rows import RecommendationBuilder
from thaw_core.stages.specs.serving import PublishTask
from thaw_core.store import nightly
from thaw_core.store.catalog import read_catalog
from thaw_jobs import delta
from thaw_jobs.replaying import user_ranges

Batches = Iterator[pa.RecordBatch]
_ROWS = extend(RECOMMENDATIONS, vector=VECTOR)
"""A list's first row also has its user's vector."""


@dataclass(frozen=True)
class Publisher:
    """Reads tonight's tables, on the driver or on an executor."""

    task: PublishTask
    parameters: RankerParameters

    @property
    def model(self) -> nightly.ModelTables:
        inputs = self.task.inputs
        return nightly.ModelTables(inputs.query_vectors, inputs.item_vectors, inputs.calibration)

    def features(self) -> ItemFeatures:
        return self.model.features(read_catalog(self.task.inputs.catalog))

    def ranker(self) -> NightlyRanker:
        """It reads the compacted statistics, as `thaw.load` will."""
        items = ItemStatistics(self.features())
        items.add(nightly.read_statistics(self.task.outputs.statistics))
        return NightlyRanker(self.parameters, items)

    def compacted(self, batches: Batches) -> Batches:
        features = self.features()
        for batch in batches:
            yield from compact(pa.table(batch), features).to_batches()

    def lists(self, ranges: Batches) -> Batches:
        ranker, inputs = self.ranker(), self.task.inputs
        builder = RecommendationBuilder.of(ranker)
        for users in (
            nightly.users_between(**row) for batch in ranges for row in batch.to_pylist()
        ):
            requests = nightly.read_requests(inputs.requests, users)
            replay = ReplayLog(requests, STATISTICS.empty_table(), self.parameters.allow_repeats)
            for rows, batch in replay.batches(ranker.items, self.model.queries(users)):
                owners, listed = builder.rows(ranker.lists(batch, self.task.params.k))
                firsts = pa.array(owners, mask=listed["rank"].to_numpy() > 1)
                vectors = to_lists(ranker.query_vectors(batch)).take(firsts)
                listed = listed.add_column(0, "user_id", requests["user_id"].take(rows[owners]))
                yield from listed.append_column("vector", vectors).cast(_ROWS).to_batches()


def run(spark: SparkSession, task: PublishTask) -> None:
    params, inputs, outputs = task.params, task.inputs, task.outputs
    publisher = Publisher(task, ranker_parameters(task))
    launches = inputs.catalog.read(["launched_at"])["launched_at"]
    if params.run == "newest" and launches.null_count == len(launches):
        raise InputError(
            "The run newest needs launch dates: add a launched_at column to the items."
        )
    statistics = delta.read(spark, inputs.statistics)
    if recipes.reads_neighbours(params.run):
        statistics = statistics.mapInArrow(publisher.compacted, from_arrow_schema(STATISTICS))
    delta.write(outputs.statistics, statistics)
    ranker = publisher.ranker()
    builder, is_late = (
        RecommendationBuilder.of(ranker),
        ranker.items.features.launches > as_micros(params.now),
    )
    ranges = user_ranges(spark, inputs.requests.dataset().count_rows())
    known = ranges.mapInArrow(publisher.lists, from_arrow_schema(_ROWS)).cache()
    rows = known.drop("vector")
    if inputs.cold_users.dataset().count_rows():
        fallbacks = partial(_fallbacks, builder, params.k, is_late)
        rows = rows.union(delta.read(spark, inputs.cold_users).mapInArrow(fallbacks, rows.schema))
    delta.write(outputs.recommendations, rows)
    delta.write(outputs.user_vectors, known.where("rank = 1").select("user_id", "vector"))
    outputs.fallback.write(builder.rows(builder.fallbacks([np.empty(0)], params.k, is_late))[1])
    is_listable = ranker.items.features.is_listable & ~is_late
    outputs.item_vectors.write(item_vectors(ranker, is_listable))
    outputs.ranker.write(nightly.ranker_rows([publisher.parameters]))
    outputs.published.write(summary(rows, ranker, is_listable, params.k))


def ranker_parameters(task: PublishTask) -> RankerParameters:
    """The fitted ranker, under tonight's settings."""
    params = task.params
    unfitted = RankerParameters(
        run=params.run, signals=recipes.variants(params.run, params.allow_repeats)[0]
    )
    fitted = nightly.read_rankers(task.inputs.rankers) if task.inputs.rankers else {}
    ranker = (
        RankerParameters.model_validate_json(params.ranker)
        if params.ranker
        else fitted.get(params.run, unfitted)
    )
    tonight = params.model_dump(include={"new_days", "new_events", "allow_repeats"})
    return ranker.model_copy(update=tonight).with_exposure(params.exposure, params.k)


def _fallbacks(
    builder: RecommendationBuilder, k: int, is_late: np.ndarray, batches: Iterable[pa.RecordBatch]
) -> Batches:
    for batch in filter(len, batches):
        seen = Ragged.from_arrow(batch["newly_seen"])
        owners, rows = builder.rows(
            builder.fallbacks([seen[n] for n in range(len(seen))], k, is_late)
        )
        yield from rows.add_column(0, "user_id", batch["user_id"].take(owners)).to_batches()


def item_vectors(ranker: NightlyRanker, is_listable: np.ndarray) -> pa.Table:
    """For a vector index: the dot product with a user's vector, plus `boost`, finds candidates."""
    return pa.table(
        {
            "item_id": ranker.items.features.catalog.ids,
            "vector": to_lists(ranker.item_vectors()),
            "boost": np.where(is_listable, ranker.bias, 0),
            "is_new": ranker.is_new,
            "is_listable": is_listable,
        }
    )


def summary(rows: DataFrame, ranker: NightlyRanker, is_listable: np.ndarray, k: int) -> pa.Table:
    found = rows.agg(F.count_if(F.col("rank") == 1), F.count("*"), F.count_if("is_new"))
    users, slots, new_slots = found.collect()[0]
    policy, new_share = ranker.parameters.policy, new_slots / max(1, slots)
    row = {
        "users": users,
        "slots": slots,
        "k": k,
        "new_items": int((ranker.is_new & is_listable).sum()),
        "new_share": new_share,
        "level": policy.max_share if policy.is_exact else policy.level,
        "offset": 0.0,
        "cap": ceil(policy.max_share * k),
        "typical_new_share": new_share,
    }
    return pa.Table.from_pylist([row])
