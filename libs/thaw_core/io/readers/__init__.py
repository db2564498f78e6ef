"""Reading the log and the catalog. Each row is kept or given a reason, and no engine is needed."""
