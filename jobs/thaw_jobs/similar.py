"""Similar: for each item, the exact top K of the others by their text."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core import tables
from thaw_core.hashing import seed_of
from thaw_core.models.catalog import Catalog
from thaw_core.neighbours import SIMILAR, Neighbours
from thaw_core.settings import Similar
from thaw_core.tasks import Task
from thaw_jobs import delta


def run(spark: SparkSession, task: Task) -> None:
    settings, items = Similar(**task.params["similar"]), tables.read(task.inputs["items"])
    keys = [seed_of(task.params["seed"], name) for name in items["item_id"].to_pylist()]
    items = items.append_column("key", pa.array(keys, pa.int64())).sort_by("key")
    vectors = task.inputs.get("text_vectors")
    catalog = Catalog(items, tables.read(vectors) if vectors else None)
    neighbours = spark.sparkContext.broadcast(Neighbours(catalog, settings.method))

    def listed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            yield from neighbours.value.of(batch["id"].to_numpy(), settings.k)

    rows = spark.range(len(catalog)).mapInArrow(listed, from_arrow_schema(SIMILAR))
    delta.write(task, "similar", rows)
    neighbours.destroy()
