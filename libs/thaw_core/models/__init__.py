"""Recommenders. Each turns a catalog and histories into item vectors and query vectors.

Nothing here knows of tasks or Delta tables: `thaw_core.store` saves and loads models.
"""
