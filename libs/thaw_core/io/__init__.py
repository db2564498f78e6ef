"""Paths, Delta tables, and the users' input files."""
