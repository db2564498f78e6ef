"""Publish: each user's top N, and the other tables that the release stage then makes public."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core import tables
from thaw_core.exposure import Boost, Mixer, boost_for
from thaw_core.ragged import Ragged
from thaw_core.runs import RUNS
from thaw_core.serving import LISTS, Lister, serving_boost
from thaw_core.settings import Exposure, Serving
from thaw_core.shortlists import tops_of
from thaw_core.tasks import Task
from thaw_core.topk import NO_ITEM
from thaw_jobs import delta
from thaw_jobs.curves import CURVES, Probes, operating_point


def run(spark: SparkSession, task: Task) -> None:
    serving = Serving(**task.params["serving"])
    columns = ["item", "item_id", "is_cold", "is_listable", "events", "users", "recent_events"]
    catalog = tables.read(task.inputs["catalog"], columns).sort_by("item")
    new_items = len(catalog.filter(pc.field("is_cold") & pc.field("is_listable")))
    probes = Probes(delta.read(spark, task, "shortlists"))
    level, boost = exposure(task, probes, new_items)
    lister = Lister(catalog)
    rows = recommendations(spark, task, lister, boost, serving.k).cache()
    found = rows.agg(F.count_if(F.col("rank") == 1), F.count("*"), F.count_if("is_new"))
    users, slots, new_slots = found.collect()[0]
    delta.write(task, "recommendations", rows)
    tables.write(task, "fallback", lister.fallbacks([np.empty(0)], serving.k)[1])
    tables.write(task, "item_vectors", item_vectors(task, catalog, boost))
    summary = {"users": users, "slots": slots, "k": serving.k, "new_items": new_items}
    summary |= {"new_share": new_slots / max(1, slots), "level": level} | asdict(boost)
    lists, is_new = Mixer(*probes.tops).lists(boost)
    summary["typical_new_share"] = int(is_new.sum()) / max(1, int((lists != NO_ITEM).sum()))
    tables.write(task, "published", pa.Table.from_pylist([summary]))


def exposure(task: Task, probes: Probes, new_items: int) -> tuple[float, Boost]:
    """The probes are a sample of the very users who are served, so a share needs no curve."""
    name, settings = task.params["run"], Exposure(**task.params["exposure"])
    if not RUNS[name].blended or not len(probes.tops[0].items):
        return 0.0, Boost(cap=task.params["serving"]["k"])
    if settings.share is not None:
        return settings.share, boost_for(settings.share, *probes.tops)
    curves = task.inputs.get("curves")
    rows = tables.read(curves) if curves else pa.Table.from_pylist(task.params["curve"], CURVES)
    level = operating_point(name, probes, rows, settings).level or 0.0
    return level, serving_boost(level, new_items, probes.tops)


def recommendations(
    spark: SparkSession, task: Task, lister: Lister, boost: Boost, k: int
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
        delta.read(spark, task, name).mapInArrow(listed, schema)
        for name in ("shortlists", "strangers")
    )
    return known.union(strangers)


def item_vectors(task: Task, catalog: pa.Table, boost: Boost) -> pa.Table:
    """For serving elsewhere: a score is the dot product with a user's vector, plus `boost`."""
    return pa.table(
        {
            "item_id": catalog["item_id"],
            "vector": tables.read(task.inputs["item_vectors"]).sort_by("item")["vector"],
            "boost": catalog["is_cold"].to_numpy() * boost.offset,
            "is_new": catalog["is_cold"],
            "is_listable": catalog["is_listable"],
        }
    )
