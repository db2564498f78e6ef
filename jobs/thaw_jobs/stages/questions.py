"""Questions: pick the audit's validation queries, each with its real item and random negatives."""

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from thaw_core.stages.specs.training import QuestionShape, QuestionsTask
from thaw_jobs import delta
from thaw_jobs.timeline import in_order, keyed, titled_histories

_DRAWS_PER_CANDIDATE = 8


def run(spark: SparkSession, task: QuestionsTask) -> None:
    params = task.params
    ordered = in_order(delta.read(spark, task.inputs.interactions), params.seed)
    titled = delta.read(spark, task.inputs.catalog).where("title is not null").cache()
    queries = delta.read(spark, task.inputs.queries)
    selected = build_questions(queries, ordered, titled, params.sample, params.queries, params.seed)
    delta.write(task.outputs.questions, selected)


def build_questions(
    queries: DataFrame,
    ordered: DataFrame,
    titled: DataFrame,
    settings: QuestionShape,
    count: int,
    seed: int,
) -> DataFrame:
    """Pick `count` queries by hash, cold ones first. A larger audit contains a smaller one.

    The negatives are cold exactly when the real item is, so a judge gains nothing by telling cold
    items from warm ones.
    """
    request_key, order = ["user_id", "timestamp"], [F.desc("is_cold"), F.col("key")]
    selected = (
        queries.select(*request_key, "item_id", "is_cold")
        .join(titled.select("item_id", "title"), "item_id")
        .join(titled_histories(ordered, titled, settings.history), request_key)
        .withColumn("key", keyed(seed, "audit", *request_key, "item_id"))
        .orderBy(order)
        .limit(count)
        .withColumn("order", F.row_number().over(Window.orderBy(order)))
        .cache()
    )
    negatives = draw_negatives(selected, ordered, titled, settings.candidates - 1)
    return selected.join(negatives, "order").select(
        *("order", *request_key, "is_cold", "history", "history_titles"),
        F.concat(F.array("item_id"), "others.item_id").alias("candidates"),
        F.concat(F.array("title"), "others.title").alias("candidate_titles"),
    )


def draw_negatives(
    selected: DataFrame, events: DataFrame, titled: DataFrame, count: int
) -> DataFrame:
    """Draw up to `count` items for each query, launched and unseen by its user at its time."""
    group = Window.partitionBy("is_cold")
    pool = titled.select(
        *("is_cold", "item_id", "title", "launched_at"),
        (F.row_number().over(group.orderBy("item")) - 1).alias("draw"),
    )
    slots = F.explode(F.sequence(F.lit(1), F.lit(_DRAWS_PER_CANDIDATE * count))).alias("slot")
    seen = events.select("user_id", "item_id", F.col("timestamp").alias("had_at"))
    return (
        selected.select("order", "key", "user_id", "timestamp", "is_cold", slots)
        .join(titled.groupBy("is_cold").count(), "is_cold")
        .withColumn("draw", F.pmod(F.xxhash64("key", "slot"), "count"))
        .join(pool, ["is_cold", "draw"])
        .where(F.coalesce("launched_at", "timestamp") <= F.col("timestamp"))
        .join(seen, ["user_id", "item_id"], "left")
        .groupBy("order", "item_id", "title")
        .agg(F.min("slot").alias("slot"), F.count_if(F.expr("had_at <= timestamp")).alias("had"))
        .where("had = 0")
        .groupBy("order")
        .agg(F.sort_array(F.collect_list(F.struct("slot", "item_id", "title"))).alias("drawn"))
        .select("order", F.slice("drawn", 1, count).alias("others"))
    )
