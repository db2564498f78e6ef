"""The ingest stage. `thaw_core.io` reads each row, and Spark does what takes many rows to tell."""

from thaw_jobs.ingest.stage import run

__all__ = ["run"]
