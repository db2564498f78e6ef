"""How many of a new item's later buyers its audience holds, against the most active customers.

python benchmarks/audience.py BACKTEST_DIR [validation/]

The folder is that of a backtest with the run `default-no-llm`. Audiences are made at its cut, for
its cold items, among the users who have a history by then.
"""

import sys

import numpy as np

from thaw.runtime.workspace import Workspace
from thaw_core.data.ragged import Ragged
from thaw_core.io import count_rows, tables
from thaw_core.nightly.audience import audience_scores
from thaw_core.nightly.history import MAX_BATCH, RECENT_EVENTS, History, RequestBatch
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.statistics import RunningStatistics
from thaw_core.store import models, nightly
from thaw_core.store.catalog import read_catalog

RUN = "default-no-llm"


def main(folder: str, split: str = "") -> None:
    def table(name: str) -> tables.Snapshot:
        return tables.Snapshot(path=Workspace.open(folder).table(name))

    clock = tables.read_counts(table(f"{split}replay/clock"))
    cut, catalog = (
        clock[count_rows.CUT],
        read_catalog(table(f"{split}catalog"), table("text_vectors")),
    )
    model = models.load(RUN, table(f"{split}runs/{RUN}/model"), catalog, blended=False)
    stored = nightly.ModelTables(
        None,
        table(f"{split}replay/runs/{RUN}/item_vectors"),
        table(f"{split}replay/calibration/{RUN}/calibration"),
    )
    items = RunningStatistics(
        stored.features(nightly.first_seen_at(catalog, clock[count_rows.LAST_EVENT]))
    )
    statistics = nightly.read_statistics(table(f"{split}replay/statistics"))
    items.add(statistics.filter(statistics["refresh"].cast("int64").to_numpy() == cut))
    ranker = NightlyRanker(nightly.read_rankers(table("validation/rankers"))[RUN], items)

    log = (
        tables.read(table("interactions"))
        .to_pandas()
        .merge(catalog.rows.select(["item_id", "item"]).to_pandas())
    )
    log = log.assign(time=log.timestamp.astype("int64")).sort_values(["user_id", "time", "item"])
    log = log[log.time < tables.read_counts(table("counts"))[count_rows.CUT]] if split else log
    past = log[log.time < cut]
    users, counts = np.unique(past.user_id, return_counts=True)
    histories, times = (Ragged.of(past[name].to_numpy(), counts) for name in ("item", "time"))
    later = log[catalog.is_cold[log["item"]] & log.user_id.isin(users)].drop_duplicates(
        ["user_id", "item"]
    )
    (new, column), buyer = (
        np.unique(later["item"], return_inverse=True),
        np.searchsorted(users, later.user_id),
    )
    kept, scores = times.where(times.lengths[times.owners] - times.positions <= RECENT_EVENTS), []
    for rows in np.array_split(np.arange(len(users)), len(users) // MAX_BATCH + 1):
        requests = []
        for row in rows:
            history = History(counts_repeats=False)
            history.extend(histories[row].tolist(), times[row].tolist(), histories[row].tolist())
            requests.append(history.request(2**62))
        vectors = model.query_vectors(list(users[rows]), histories.take(rows)).astype(np.float32)
        scores.append(
            audience_scores(
                ranker, RequestBatch(requests, vectors, len(catalog)), kept.take(rows), new
            )
        )

    rng = np.random.default_rng(0)
    places = (-np.vstack(scores).T).argsort().argsort()[column, buyer]
    by_activity = (rng.random(len(users)) - counts).argsort().argsort()[buyer]
    resamples = rng.poisson(1, (1000, len(new)))
    print(f"{len(users):,} users, {len(new):,} new items, {len(later):,} later purchases")
    for share in (0.01, 0.1):
        found, plain = (each < share * len(users) for each in (places, by_activity))
        gains = (
            resamples @ np.bincount(column, found * 1.0 - plain) / (resamples @ np.bincount(column))
        )
        low, high = 100 * np.quantile(gains, [0.025, 0.975])
        print(f"{share:.0%} | {found.mean():.1%} | {plain.mean():.1%} | {low:+.1f}, {high:+.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
