"""Collect people's judgments of item-to-item lists: the review page, crowd jobs and vote files."""

REVIEW_PORT = 8765
REVIEW_VOTES = 3
"""How many reviewers answer each task by default."""
