"""Sample: pick training queries, and draw cold candidates for the judge to compare in pairs."""

from pyspark.sql import DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from thaw_core.io import count_rows
from thaw_core.settings import QUERIES_PER_BATCH, Sample
from thaw_core.stages.specs.training import SampleTask
from thaw_jobs import delta
from thaw_jobs.timeline import in_order, keyed, titled_histories, uniform


def run(spark: SparkSession, task: SampleTask) -> None:
    settings, seed = task.params.sample, task.params.seed
    events = delta.read(spark, task.inputs.interactions)
    # The judge reads titles, so items without one are left out of histories and pairs.
    titled = delta.read(spark, task.inputs.catalog).where("title is not null").cache()
    cut = F.timestamp_micros(F.lit(task.inputs.counts.read_counts()[count_rows.CUT]))
    train = in_order(events.where(F.col("timestamp") < cut), seed)
    queries = sample_queries(train, titled, settings, seed)
    pairs = add_candidates(queries, titled.where("is_cold"), settings.candidates).cache()
    batches = -(-pairs.count() // QUERIES_PER_BATCH)
    pairs = pairs.withColumn("batch", F.pmod(F.xxhash64("key"), F.lit(max(1, batches))))
    delta.write(task.outputs.pairs, pairs, by="batch")


def sample_queries(ordered: DataFrame, titled: DataFrame, settings: Sample, seed: int) -> DataFrame:
    """Keep the training queries with the lowest hashes, so a larger sample contains a smaller."""
    draw = uniform(F.col("key"))
    queries = (
        ordered.withColumn("key", keyed(seed, "sample", "user_id", "item_id", "timestamp"))
        .where(F.col("is_target") & (draw < settings.share))
        .select("key", "user_id", "timestamp")
        .join(titled_histories(ordered, titled, settings.history), ["user_id", "timestamp"])
    )
    return queries.orderBy(draw).limit(settings.max_queries) if settings.max_queries else queries


def add_candidates(queries: DataFrame, cold: DataFrame, count: int) -> DataFrame:
    """Draw `count` distinct cold items for each query. If under two exist, drop all queries."""
    size = cold.count()
    count = min(count, size)
    pool = cold.select(
        (F.row_number().over(Window.orderBy("item")) - 1).alias("draw"), "item_id", "title"
    )
    draws = [F.pmod(F.xxhash64("key", F.lit(n)), F.lit(max(1, size))) for n in range(4 * count)]
    # If a tiny pool makes too many draws collide, fill up with the pool's first items.
    distinct = F.array_distinct(F.array(*draws, *map(F.lit, range(max(1, count)))))
    drawn = (
        queries.where(F.lit(size >= 2))
        .select("*", F.posexplode(F.slice(distinct, 1, count)).alias("slot", "draw"))
        .join(pool, "draw")
        .groupBy(queries.columns)
        .agg(F.sort_array(F.collect_list(F.struct("slot", "item_id", "title"))).alias("drawn"))
    )
    return drawn.select(
        *queries.columns,
        F.col("drawn.item_id").alias("candidates"),
        F.col("drawn.title").alias("candidate_titles"),
    )
