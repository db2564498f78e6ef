"""Fit recommenders. Nothing here knows of tasks, Delta or Ray.

Data comes as a `TrainingData`, and a `DistributedContext` makes training data-parallel.
"""
