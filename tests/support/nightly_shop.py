"""A shop in memory for the nightly ranker, with its statistics worked out in plain Python."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

from thaw_core.data.arrays import to_lists
from thaw_core.data.catalog import Catalog
from thaw_core.data.schemas import ATTRIBUTES, CALIBRATION, SALES_COLUMNS, STATISTICS, TIME
from thaw_core.data.times import DAY
from thaw_core.nightly import cooccurrence, recipes
from thaw_core.nightly.catalogs import CatalogFeatures
from thaw_core.nightly.exposure import ExposurePolicy
from thaw_core.nightly.history import History, RequestBatch
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.statistics import RunningStatistics

TOPICS = ("coffee", "tent", "puppy", "paint", "knife", "lamp", "sock", "bike")
MARKETS = ("DE", "FR", "de | UK", "")
OPEN_DAYS = 100


def attributes(cells):
    return [{"name": name, "value": value} for name, value in cells.items() if value]


def statistics_of(events, as_of, since=-np.inf):
    """Rows of STATISTICS for the (user, item, micros) events from `since` until `as_of`."""
    firsts, rows, pairs = defaultdict(dict), defaultdict(Counter), defaultdict(Counter)
    for user, item, time in sorted(events, key=lambda event: event[2]):
        if time >= as_of or item in firsts[user]:
            continue
        earlier = list(firsts[user])[-cooccurrence.WINDOW :]
        firsts[user][item] = time
        if time < since:
            continue
        rows[item].setdefault("first_sale", time)
        rows[item]["users"] += 1
        for days, name in SALES_COLUMNS.items():
            rows[item][name] += 0.5 ** ((as_of - time) / DAY / days)
        for other in earlier:
            weight = 0.5 ** ((as_of - time) / cooccurrence.HALF_LIFE)
            pairs[item][other] += weight
            pairs[other][item] += weight
    made = [
        dict.fromkeys(["users", *SALES_COLUMNS.values()], 0)
        | dict(rows[item])
        | {"refresh": as_of, "as_of": as_of, "item": item, "neighbours": sorted(pairs[item])}
        | {"weights": [weight for _, weight in sorted(pairs[item].items())]}
        for item in sorted({*rows, *pairs})
    ]
    return pa.Table.from_pylist(made, STATISTICS)


class Shop:
    """Each user buys within one topic. The last `unsold` items launch when the log ends."""

    def __init__(self, users=400, sold=240, unsold=8, seed=0):
        rng, self.size = np.random.default_rng(seed), sold + unsold
        topics = np.arange(self.size) % len(TOPICS)
        self.unsold = list(range(sold, self.size))
        vectors = rng.normal(size=(len(TOPICS), 16))[topics] + 0.7 * rng.normal(
            size=(self.size, 16)
        )
        self.vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
        self.events = []
        for user in range(users):
            items = np.flatnonzero(topics[:sold] == user % len(TOPICS))
            chances = 1 / np.arange(2, len(items) + 2)
            bought = rng.choice(items, 6, replace=False, p=chances / chances.sum())
            times = np.sort(rng.integers(OPEN_DAYS * DAY, size=6))
            self.events += zip([user] * 6, bought.tolist(), times.tolist(), strict=True)
        launches = pa.array([0] * sold + [OPEN_DAYS * DAY] * unsold, TIME)
        ids = [f"i{item}" for item in range(self.size)]
        titles = [f"{TOPICS[topic]} style{item // 24}" for item, topic in enumerate(topics)]
        rows = {"item_id": ids, "title": titles, "launched_at": launches, "first_seen": launches}
        self.cells = [
            {"Topic": TOPICS[topic], "brand": f"b{item % 5}", "sold in": MARKETS[item % 7 % 4]}
            for item, topic in enumerate(topics)
        ]
        rows["attributes"] = pa.array([attributes(each) for each in self.cells], ATTRIBUTES)
        self.catalog = Catalog(pa.table(rows))
        typical = list(self.histories().values())
        sample = {"history": [[ids[item] for item, _ in events] for events in typical]}
        sample["vector"] = to_lists(self.encode(typical))
        self.features = CatalogFeatures(
            self.catalog, self.vectors, pa.table(sample).cast(CALIBRATION)
        )

    def histories(self, before=np.inf):
        found = defaultdict(list)
        for user, item, time in sorted(self.events, key=lambda event: (event[2], event[1])):
            found[user] += [(item, time)] if time < before else []
        return {user: events for user, events in sorted(found.items()) if events}

    def encode(self, histories):
        means = np.stack(
            [self.vectors[[item for item, _ in each]].mean(axis=0) for each in histories]
        )
        return (10 * means / np.linalg.norm(means, axis=1, keepdims=True)).astype(np.float32)

    def batch(self, time, allow_repeats=False):
        """A request from every user, at this time."""
        histories, requests = list(self.histories(time).values()), []
        for events in histories:
            history, (items, times) = History(allow_repeats), zip(*events, strict=True)
            history.extend(items, times, () if allow_repeats else items)
            requests.append(history.request(time))
        return RequestBatch(requests, self.encode(histories), self.size)

    def statistics(self, *tables):
        items = RunningStatistics(self.features)
        for rows in tables:
            items.add(rows)
        return items


def ranker_of(items, run="default", allow_repeats=False, **policy):
    signals = recipes.variants(run, allow_repeats)[0]
    parameters = RankerParameters(run=run, signals=signals, policy=ExposurePolicy(**policy))
    return NightlyRanker(parameters, items)
