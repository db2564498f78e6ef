"""Questions: pick the audit's validation queries, each with its real item and random negatives."""

from functools import partial

from pyspark.sql import SparkSession

from thaw_core.stages.specs.training import QuestionsTask
from thaw_core.timelines.sampling import (
    TitledItems,
    first_questions,
    numbered_questions,
    shard_questions,
)
from thaw_jobs import exchange
from thaw_jobs.shards import by_user


def run(spark: SparkSession, task: QuestionsTask) -> None:
    inputs, shape, count, seed = (
        task.inputs,
        task.params.sample,
        task.params.queries,
        task.params.seed,
    )
    items = TitledItems.of(inputs.catalog.read(list(TitledItems.COLUMNS)))
    log = {"events": inputs.interactions, "queries": inputs.queries}
    questions = by_user(spark, log, items.ids, seed).map(
        lambda shard: shard_questions(shard, items, count, shape.history, shape.candidates, seed)
    )
    first = exchange.total(questions, partial(first_questions, count=count))
    task.outputs.questions.write(numbered_questions(first))
