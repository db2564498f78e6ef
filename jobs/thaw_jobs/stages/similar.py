"""Similar: list each item's K most similar items, exactly or with exploration.

A Spark task builds the index for itself, and writes the lists of some of the items.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from thaw_core.data.schemas import SIMILAR
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.similarity.corpus import ItemCorpus
from thaw_core.similarity.diversity import DiversityCalibrator
from thaw_core.similarity.exploring import Explorer, default_explorer
from thaw_core.stages import progress
from thaw_core.stages.specs.similarity import SimilarTask
from thaw_core.store.corpus import read_corpus
from thaw_jobs import exchange
from thaw_jobs.mapping import map_jobs, task_count

FEWEST_SOURCES, MOST_SOURCES = 1000, 2**16
"""For one task."""
SOURCES_AT_ONCE = 4096


def run(spark: SparkSession, task: SimilarTask) -> None:
    settings, level = task.params.similar, None
    if settings.exploration != "greedy" and (found := map_jobs(spark, calibrate, [task])[0]):
        level, diversity = found
        progress.tell(
            task,
            f"Exploring by {settings.exploration} at level {level:.3g} gives "
            f"{diversity:.1f} distinct items in ten draws.",
        )
    items = task.inputs.items.dataset().count_rows()
    count = task_count(spark, items, MOST_SOURCES, FEWEST_SOURCES)

    def lists(number: int) -> Iterator[pa.Table]:
        corpus, explorer = read_explorer(task)
        if level is not None:
            explorer = replace(explorer, strategy=settings.exploration, level=level)
        sources = np.flatnonzero(corpus.has_text)[number::count]
        for start in range(0, len(sources), SOURCES_AT_ONCE):
            some = sources[start : start + SOURCES_AT_ONCE]
            yield list_rows(explorer, corpus.ids, some, settings.k)

    exchange.write(
        spark.sparkContext.parallelize(range(count), count), {task.outputs.similar: lists}
    )


def read_explorer(task: SimilarTask) -> tuple[ItemCorpus, Explorer]:
    """Read the corpus, with vectors that are too large for memory in a file, and index it."""
    corpus, method = read_corpus(task), task.params.similar.method
    index = corpus.build_index(method)
    return corpus, default_explorer(method, index, corpus.is_eligible, corpus.seed)


def calibrate(task: SimilarTask) -> tuple[float, float] | None:
    """The level of exploration and the diversity that it gives, unless there is none to set."""
    settings, (corpus, explorer) = task.params.similar, read_explorer(task)
    if explorer.level or corpus.is_eligible.sum() <= 1:
        return None
    calibrator = DiversityCalibrator(replace(explorer, strategy=settings.exploration))
    trial = calibrator.calibrate(settings.diversity)
    return trial.explorer.level, trial.diversity


def list_rows(explorer: Explorer, ids: pa.Array, sources: NDArray, k: int) -> pa.Table:
    items = explorer.draw_lists(sources, k)
    rows, slots = np.nonzero(items != NO_ITEM)
    scores = explorer.index.score_pairs(sources, items)[rows, slots]
    columns = [ids.take(sources[rows]), slots + 1, ids.take(items[rows, slots]), scores]
    return pa.table(columns, names=SIMILAR.names)
