"""Ingest for `similar` and `agreement`, which have a catalog and no log."""

from pyspark.sql import SparkSession

from thaw_core.stages.specs.preparing import IngestCatalogTask
from thaw_jobs.ingest.ingestion import Ingestion


def run(spark: SparkSession, task: IngestCatalogTask) -> None:
    ingestion = Ingestion(spark, task)
    ingestion.finish(ingestion.read_catalog().sort_by("item_id"))
