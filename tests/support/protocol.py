"""The protocol's queries and recall, by brute force, to check the engines against."""

from collections import defaultdict


def cut_of(events):
    times = sorted(time for _, _, time in set(events))
    return times[7 * len(times) // 10]


def queries_of(events, cut, allow_repeats=False):
    """(user, time, item, is_cold, earlier items) for (user, item, time) events."""
    warm, timelines = {item for _, item, time in events if time < cut}, defaultdict(list)
    for user, item, time in set(events):
        timelines[user].append((time, item))
    found = []
    for user, timeline in timelines.items():
        for time, item in timeline:
            earlier = {other for then, other in timeline if then < time}
            if time >= cut and earlier and (allow_repeats or item not in earlier):
                found.append((user, time, item, item not in warm, earlier))
    return found


def ranks_of(queries, rankings, run):
    """For each query, whether it is cold, and its item's rank from 1 or None."""
    rows = rankings[rankings["run"] == run]
    lists = {(row.user_id, row.timestamp): list(row.items) for row in rows.itertuples()}
    assert len(lists) == len(rows) == len({query[:2] for query in queries})
    ranks = []
    for user, time, item, is_cold, earlier in queries:
        listed = lists[user, time]
        assert len(set(listed) - earlier) == len(listed)
        ranks.append((is_cold, listed.index(item) + 1 if item in listed else None))
    return ranks
