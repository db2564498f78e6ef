"""The parts of the ingest stage: the checks that take many rows to decide."""
