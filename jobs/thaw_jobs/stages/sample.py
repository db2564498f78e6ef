"""Sample: training queries, each with random cold candidates. Every two candidates are a pair."""

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from thaw_core.settings import QUERIES_PER_BATCH, Sample
from thaw_core.stages.specs.training import SampleTask
from thaw_jobs import delta
from thaw_jobs.timeline import in_order, keyed, titled_histories, uniform


def run(spark: SparkSession, task: SampleTask) -> None:
    settings, seed = task.params.sample, task.params.seed
    events = delta.read(spark, task.inputs.interactions)
    # The judge reads titles, so an item without one is in neither a history nor a pair.
    titled = delta.read(spark, task.inputs.catalog).where("title is not null").cache()
    cut = F.timestamp_micros(F.lit(task.inputs.counts.read_counts()["cut"]))
    train = in_order(events.where(F.col("timestamp") < cut), seed)
    queries = sampled_queries(train, titled, settings, seed)
    pairs = with_candidates(queries, titled.where("is_cold"), settings.candidates).cache()
    batches = -(-pairs.count() // QUERIES_PER_BATCH)
    pairs = pairs.withColumn("batch", F.pmod(F.xxhash64("key"), F.lit(max(1, batches))))
    delta.write(task.outputs.pairs, pairs, by="batch")


def sampled_queries(
    ordered: DataFrame, titled: DataFrame, settings: Sample, seed: int
) -> DataFrame:
    """The training queries with the lowest hashes, so a larger sample holds a smaller one."""
    draw = uniform(F.col("key"))
    queries = (
        ordered.withColumn("key", keyed(seed, "sample", "user_id", "item_id", "timestamp"))
        .where(F.col("is_target") & (draw < settings.share))
        .select("key", "user_id", "timestamp")
        .join(titled_histories(ordered, titled, settings.history), ["user_id", "timestamp"])
    )
    return queries.orderBy(draw).limit(settings.max_queries) if settings.max_queries else queries


def with_candidates(queries: DataFrame, cold: DataFrame, wanted: int) -> DataFrame:
    """Give each query distinct cold items. With fewer than two to draw from, no query is left."""
    size = cold.count()
    wanted = min(wanted, size)
    pool = cold.select(
        (F.row_number().over(Window.orderBy("item")) - 1).alias("draw"), "item_id", "title"
    )
    draws = [F.pmod(F.xxhash64("key", F.lit(n)), F.lit(max(1, size))) for n in range(4 * wanted)]
    # A pool so small that the draws keep colliding is topped up in order.
    distinct = F.array_distinct(F.array(*draws, *map(F.lit, range(max(1, wanted)))))
    drawn = (
        queries.where(F.lit(size >= 2))
        .select("*", F.posexplode(F.slice(distinct, 1, wanted)).alias("slot", "draw"))
        .join(pool, "draw")
        .groupBy(queries.columns)
        .agg(F.sort_array(F.collect_list(F.struct("slot", "item_id", "title"))).alias("drawn"))
    )
    return drawn.select(
        *queries.columns,
        F.col("drawn.item_id").alias("candidates"),
        F.col("drawn.title").alias("candidate_titles"),
    )
