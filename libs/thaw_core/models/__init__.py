"""Recommenders. Each turns a catalog and histories into item and query vectors."""
