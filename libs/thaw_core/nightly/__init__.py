"""The ranker that learns each night from new events, with no training.

The replay, the nightly job and `thaw.load` all make their lists with `ranker.NightlyRanker`.
What a service runs needs only NumPy and SciPy. The modules that read Arrow tables, and so only the
batch jobs use, are `catalogs`, `statistics`, `replay`, `fitting`, `publishing` and `rows`.
"""
