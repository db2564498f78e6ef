"""Similar: for each item, the exact top K of the others, or a varied K."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core.data.schemas import SIMILAR
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.similarity.corpus import ItemCorpus
from thaw_core.similarity.diversity import DiversityCalibrator
from thaw_core.similarity.exploring import plain_explorer
from thaw_core.stages import progress
from thaw_core.stages.specs.similarity import SimilarTask
from thaw_jobs import delta


def run(spark: SparkSession, task: SimilarTask) -> None:
    settings, shelf = task.params.similar, ItemCorpus(task)
    space = shelf.space(settings.method)
    explorer = plain_explorer(settings.method, space, shelf.is_offered, shelf.seed)
    if settings.exploration != "greedy" and not explorer.level and shelf.is_offered.sum() > 1:
        trial = DiversityCalibrator(replace(explorer, way=settings.exploration)).at(
            settings.diversity
        )
        explorer = trial.explorer
        progress.tell(
            task,
            f"Exploring by {explorer.way} at level {explorer.level:.3g} gives "
            f"{trial.diversity:.1f} distinct items in ten draws.",
        )
    shared = spark.sparkContext.broadcast((explorer, shelf.ids, shelf.has_text))

    def listed(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        explorer, ids, has_text = shared.value
        for batch in batches:
            sources = batch["id"].to_numpy()
            sources = sources[has_text[sources]]
            items = explorer.lists(sources, settings.k)
            rows, places = np.nonzero(items != NO_ITEM)
            scores = explorer.space.paired(sources, items)[rows, places]
            columns = [ids.take(sources[rows]), places + 1, ids.take(items[rows, places]), scores]
            yield pa.record_batch(columns, names=SIMILAR.names).cast(SIMILAR)

    rows = spark.range(len(space)).mapInArrow(listed, from_arrow_schema(SIMILAR))
    delta.write(task.outputs.similar, rows)
    shared.destroy()
