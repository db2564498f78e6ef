import numpy as np
import pyarrow as pa
import pytest
from nightly_shop import Shop, ranker_of, statistics_of

from thaw_core.data.schemas import REQUESTS
from thaw_core.data.times import DAY
from thaw_core.nightly import fitting
from thaw_core.nightly.catalogs import families_of
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.replay import ReplayLog
from thaw_core.nightly.signals import ModelScore, Sales, SinceLaunch
from thaw_core.nightly.statistics import RunningStatistics
from thaw_core.settings import Exposure, Variety

CUT = 70 * DAY


def validation_of(shop):
    """A request before each event from day 70 on, and a refresh every ten days."""
    rows, histories = [], []
    for user, events in shop.histories().items():
        asked = [n for n, (_, time) in enumerate(events) if n and time >= CUT]
        for previous, n in zip([0, *asked], asked, strict=False):
            items, times = map(list, zip(*events[previous:n], strict=True))
            row = {"user_id": str(user), "timestamp": events[n][1], "targets": [events[n][0]]}
            rows.append(row | {"new_items": items, "new_times": times, "newly_seen": items})
            histories.append(events[:n])
    order = np.argsort([row["timestamp"] for row in rows], kind="stable")
    steps = [statistics_of(shop.events, b * DAY, a * DAY) for a, b in ((0, 70), (70, 80), (80, 90))]
    replay = ReplayLog(
        pa.Table.from_pylist(rows, REQUESTS).take(order), pa.concat_tables(steps), False
    )
    return fitting.ValidationSet(
        replay, np.ones(len(rows), bool), shop.features, shop.encode(histories)[order]
    )


@pytest.fixture(scope="module")
def shop():
    return Shop(sold=400)


@pytest.fixture(scope="module")
def validation(shop):
    return validation_of(shop)


def test_a_request_meets_its_whole_history_and_only_the_sales_before_its_last_refresh(
    shop, validation
):
    items, count = RunningStatistics(shop.features), 0
    for batch, _ in validation.batches(items):
        refresh = batch.times.min() // (10 * DAY) * 10 * DAY
        assert batch.times.max() < refresh + 10 * DAY
        assert items.users.sum() == sum(time < refresh for *_, time in shop.events)
        assert [set(each.recent[0]) for each in batch.requests] == [
            set(each.seen) for each in batch.requests
        ]
        count += len(batch)
    assert count == len(validation.replay.requests) > 500


def test_the_fit_finds_what_drives_the_purchases(validation):
    """Users buy within their topic, by a power law. All that they buy was launched on one day."""
    signals = [
        ModelScore(weight=0),
        Sales(weight=0, half_life=None),
        SinceLaunch(weight=0.3, half_life=1),
    ]
    fitted = fitting.fit_weights(RankerParameters(run="default", signals=signals), validation)
    topic, sales, freshness = (signal.weight for signal in fitted.signals)
    assert topic > 0.5
    assert sales == pytest.approx(1, abs=0.25)
    assert freshness == 0.3


def test_the_better_variant_is_chosen(validation):
    variants = [
        RankerParameters(run="x", signals=[s])
        for s in (Sales(weight=1, half_life=2), ModelScore(weight=1))
    ]
    assert fitting.choose_variant(variants, validation) == variants[1]


def measured(shop, validation, column):
    parameters, baseline = (
        ranker_of(shop.statistics(), run).parameters for run in ("default", "popular")
    )
    return fitting.measure(parameters, [baseline], validation, families_of(shop.catalog, column))


def test_trials_cost_recall_where_no_new_item_sells_and_variety_is_kept_within_its_budget(
    shop, validation
):
    ranker = measured(shop, validation, "topic")  # each user buys within one
    recalls = [point.recall[9] for point in ranker.curve if not point.policy.is_limited]
    assert recalls[0] > recalls[-1] > 0.2 > ranker.baseline_recall[9] > 0
    assert ranker.family_loss(3, 10) > ranker.family_loss(7, 10) > 0.03
    limits = [
        ranker.under(Exposure(), Variety(**given), k).per_family
        for given, k in (({}, 10), ({}, 3), ({"max_loss": 1}, 10), ({"max_per_family": 2}, 10))
    ]
    assert limits == [0, 3, 3, 2]
