"""Spark jobs over Delta tables. Each stage is a module with `run(spark, task)`."""
