"""The steps of the ingest stage that compare many rows."""
