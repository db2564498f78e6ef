"""Replay: each query's list as the nightly job would have given it.

A Spark task takes some users through all the refreshes, so the statistics are added up once for
each task, and never stored for each day.
"""

from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core.data.arrays import id_lists
from thaw_core.data.schemas import RANKINGS
from thaw_core.nightly.items import ItemStatistics
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings import LIST_LENGTH
from thaw_core.settings.runs import RUNS
from thaw_core.stages.specs.replaying import ReplayTask
from thaw_core.store.nightly import ranker_rows, read_rankers, users_between
from thaw_jobs import delta
from thaw_jobs.replaying import ReplayReader, user_ranges

ROWS_PER_BATCH = 4096


def run(spark: SparkSession, task: ReplayTask) -> None:
    rankers = [
        ranker.with_exposure(task.params.exposure, task.params.k)
        for ranker in read_rankers(task.inputs.rankers).values()
    ]
    baselines = [ranker for ranker in rankers if not RUNS[ranker.run].has_frozen_vectors]
    delta.write(task.outputs.lists, lists(spark, task, rankers, is_frozen=False))
    delta.write(task.outputs.frozen_lists, lists(spark, task, baselines, is_frozen=True))
    task.outputs.rankers.write(ranker_rows(rankers))


def lists(
    spark: SparkSession, task: ReplayTask, rankers: list[RankerParameters], is_frozen: bool
) -> DataFrame:
    ranges = user_ranges(spark, task.inputs.requests.dataset().count_rows())
    return ranges.mapInArrow(
        partial(_replay, task, rankers, is_frozen), from_arrow_schema(RANKINGS)
    )


def _replay(
    task: ReplayTask,
    rankers: list[RankerParameters],
    is_frozen: bool,
    ranges: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for users in (row for batch in ranges for row in batch.to_pylist()):
        reader = ReplayReader(task.inputs, users_between(**users))
        for parameters in rankers if len(reader.requests) else ():
            model = reader.model(parameters.run)
            ranker = NightlyRanker(parameters, ItemStatistics(model.features(reader.catalog)))
            replay = reader.replay(parameters, is_frozen)
            found = np.empty((len(reader.requests), LIST_LENGTH), np.int32)
            for rows, batch in replay.batches(ranker.items, model.queries(reader.users)):
                found[rows] = ranker.lists(batch, LIST_LENGTH).items
            yield from _rows(reader, parameters.run, found).to_batches(ROWS_PER_BATCH)


def _rows(reader: ReplayReader, run: str, items: NDArray) -> pa.Table:
    ids, is_listed = reader.catalog.ids.combine_chunks(), items != NO_ITEM
    columns = {
        "run": pa.repeat(run, len(items)),
        "user_id": reader.requests["user_id"],
        "timestamp": reader.requests["timestamp"],
        "items": id_lists(ids, items, is_listed),
        "cold_items": id_lists(ids, items, is_listed & reader.catalog.is_cold[items]),
        "is_fallback": pa.repeat(False, len(items)),
    }
    return pa.table(columns).cast(RANKINGS)
