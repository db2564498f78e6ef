"""Parsers for the log and the catalog. They keep each row or give a reason, and need no engine."""
