"""One module for each kind of task that runs on Spark."""
