"""Fit a backbone. Nothing here knows of Ray: a `Team` is all it needs to be data-parallel."""
