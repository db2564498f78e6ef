"""The steps of the ingest stage that need Spark, because they compare many rows."""
