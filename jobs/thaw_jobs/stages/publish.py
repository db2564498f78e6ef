"""Publish: each user's top N, and the other tables that the release stage then makes public."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import CURVES, LISTS
from thaw_core.io import tables
from thaw_core.ranking.exposure import Boost, ExposureReranker, boost_for
from thaw_core.ranking.recommendations import RecommendationBuilder, serving_boost
from thaw_core.ranking.shortlists import tops_of
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings.runs import RUNS
from thaw_core.stages.specs.serving import PublishTask
from thaw_jobs import delta
from thaw_jobs.curves import CalibrationSample, operating_point


def run(spark: SparkSession, task: PublishTask) -> None:
    columns = ["item", "item_id", "is_cold", "is_listable", "events", "users", "recent_events"]
    catalog = task.inputs.catalog.read(columns).sort_by("item")
    new_items = len(catalog.filter(pc.field("is_cold") & pc.field("is_listable")))
    probes = CalibrationSample(delta.read(spark, task.inputs.shortlists))
    level, boost = exposure(task, probes, new_items)
    lister = RecommendationBuilder(catalog)
    rows = recommendations(spark, task, lister, boost, task.params.k).cache()
    found = rows.agg(F.count_if(F.col("rank") == 1), F.count("*"), F.count_if("is_new"))
    users, slots, new_slots = found.collect()[0]
    delta.write(task.outputs.recommendations, rows)
    task.outputs.fallback.write(lister.fallbacks([np.empty(0)], task.params.k)[1])
    task.outputs.item_vectors.write(item_vectors(task, catalog, boost))
    summary = {"users": users, "slots": slots, "k": task.params.k, "new_items": new_items}
    summary |= {"new_share": new_slots / max(1, slots), "level": level} | asdict(boost)
    lists, is_new = ExposureReranker(*probes.tops).lists(boost)
    summary["typical_new_share"] = int(is_new.sum()) / max(1, int((lists != NO_ITEM).sum()))
    task.outputs.published.write(pa.Table.from_pylist([summary]))


def exposure(task: PublishTask, probes: CalibrationSample, new_items: int) -> tuple[float, Boost]:
    """The probes are a sample of the very users who are served, so a share needs no curve."""
    name, settings = task.params.run, task.params.exposure
    if not RUNS[name].blended or not len(probes.tops[0].items):
        return 0.0, Boost(cap=task.params.k)
    if settings.share is not None:
        return settings.share, boost_for(settings.share, *probes.tops)
    curves = task.inputs.curves
    rows = tables.read(curves) if curves else pa.Table.from_pylist(task.params.curve, CURVES)
    level = operating_point(name, probes, rows, settings).level or 0.0
    return level, serving_boost(level, new_items, probes.tops)


def recommendations(
    spark: SparkSession, task: PublishTask, lister: RecommendationBuilder, boost: Boost, k: int
) -> DataFrame:
    shared = spark.sparkContext.broadcast(lister)

    def listed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            if "newly_seen" in batch.schema.names:
                seen = Ragged.from_arrow(batch["newly_seen"])
                owners, rows = shared.value.fallbacks([seen[n] for n in range(len(seen))], k)
            else:
                owners, rows = shared.value.lists(tops_of(batch), boost)
            yield from rows.add_column(0, "user_id", batch["user_id"].take(owners)).to_batches()

    schema = from_arrow_schema(LISTS.insert(0, pa.field("user_id", pa.string())))
    known, strangers = (
        delta.read(spark, table).mapInArrow(listed, schema)
        for table in (task.inputs.shortlists, task.inputs.strangers)
    )
    return known.union(strangers)


def item_vectors(task: PublishTask, catalog: pa.Table, boost: Boost) -> pa.Table:
    """For serving elsewhere: a score is the dot product with a user's vector, plus `boost`."""
    return pa.table(
        {
            "item_id": catalog["item_id"],
            "vector": task.inputs.item_vectors.read().sort_by("item")["vector"],
            "boost": catalog["is_cold"].to_numpy() * boost.offset,
            "is_new": catalog["is_cold"],
            "is_listable": catalog["is_listable"],
        }
    )
