"""The ranker that learns each night from new events, with no training.

The replay, the nightly job and `thaw.load` all make their lists with `ranker.NightlyRanker`.
It needs only NumPy and SciPy.
"""
