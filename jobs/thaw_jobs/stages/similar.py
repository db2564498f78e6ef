"""Similar: list each item's K most similar items, exactly or with exploration."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from thaw_core.data.schemas import SIMILAR
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.similarity.diversity import DiversityCalibrator
from thaw_core.similarity.exploring import default_explorer
from thaw_core.stages import progress
from thaw_core.stages.specs.similarity import SimilarTask
from thaw_core.store.corpus import read_corpus
from thaw_jobs import delta


def run(spark: SparkSession, task: SimilarTask) -> None:
    settings, corpus = task.params.similar, read_corpus(task)
    index = corpus.build_index(settings.method)
    explorer = default_explorer(settings.method, index, corpus.is_eligible, corpus.seed)
    if settings.exploration != "greedy" and not explorer.level and corpus.is_eligible.sum() > 1:
        trial = DiversityCalibrator(replace(explorer, strategy=settings.exploration)).calibrate(
            settings.diversity
        )
        explorer = trial.explorer
        progress.tell(
            task,
            f"Exploring by {explorer.strategy} at level {explorer.level:.3g} gives "
            f"{trial.diversity:.1f} distinct items in ten draws.",
        )
    broadcast = spark.sparkContext.broadcast((explorer, corpus.ids, corpus.has_text))

    def rank_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        explorer, ids, has_text = broadcast.value
        for batch in batches:
            sources = batch["id"].to_numpy()
            sources = sources[has_text[sources]]
            items = explorer.draw_lists(sources, settings.k)
            rows, slots = np.nonzero(items != NO_ITEM)
            scores = explorer.index.score_pairs(sources, items)[rows, slots]
            columns = [ids.take(sources[rows]), slots + 1, ids.take(items[rows, slots]), scores]
            yield pa.record_batch(columns, names=SIMILAR.names).cast(SIMILAR)

    rows = spark.range(len(index)).mapInArrow(rank_batches, from_arrow_schema(SIMILAR))
    delta.write(task.outputs.similar, rows)
    broadcast.destroy()
