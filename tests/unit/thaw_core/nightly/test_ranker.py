from itertools import pairwise

import numpy as np
import pytest
from nightly_shop import OPEN_DAYS, Shop, ranker_of, statistics_of

from thaw_core.data.times import DAY
from thaw_core.nightly import cooccurrence
from thaw_core.nightly.history import History, RequestBatch
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.ranking.topk import top_k_of

END = OPEN_DAYS * DAY


@pytest.fixture(scope="module")
def shop():
    return Shop()


@pytest.fixture(scope="module")
def items(shop):
    return shop.statistics(statistics_of(shop.events, END))


@pytest.fixture(scope="module")
def batch(shop):
    return shop.batch(END)


def test_statistics_added_in_steps_give_the_lists_of_a_release(shop, batch, monkeypatch):
    monkeypatch.setattr(cooccurrence, "NEIGHBOURS", 5)
    days = pairwise([0, 60, 61, 62, 90, OPEN_DAYS])
    steps = shop.statistics(*(statistics_of(shop.events, b * DAY, a * DAY) for a, b in days))
    rows = statistics_of(shop.events, END)
    released = shop.statistics().finished([rows[100:], rows[:100]])
    assert np.diff(released.cooccurrence.settled.indptr).max() == 5
    replayed, served = (ranker_of(each, level=0.1).lists(batch, 50) for each in (steps, released))
    np.testing.assert_array_equal(replayed.items, served.items)
    np.testing.assert_allclose(replayed.scores, served.scores, rtol=1e-6)


@pytest.mark.parametrize(
    "policy", [{}, {"level": 0.2}, {"max_share": 0.1}, {"max_share": 0.3, "is_exact": True}]
)
def test_a_list_is_the_start_of_a_longer_one_whatever_its_batch(shop, items, batch, policy):
    ranker = ranker_of(items, **policy)
    whole = ranker.lists(batch, 50)
    for k in (1, 3, 10):
        np.testing.assert_array_equal(ranker.lists(batch, k).items, whole.items[:, :k])
    for row in range(0, len(batch), 40):
        alone = RequestBatch(batch.requests[row : row + 1], batch.vectors[row : row + 1], shop.size)
        assert ranker.lists(alone, 50).items[0].tolist() == whole.items[row].tolist()
        assert len(set(whole.items[row]) - set(batch.seen[row])) == 50
    assert (np.diff(whole.scores) <= 0).all()


@pytest.mark.parametrize("run", ["popular", "trending", "newest", "repeat", "item-knn"])
@pytest.mark.parametrize("time", [END - 1, END])
def test_a_baselines_shortcut_gives_the_top_of_the_whole_catalog(shop, items, run, time):
    ranker, batch = ranker_of(items, run, run == "repeat"), shop.batch(time, run == "repeat")
    lists = ranker.lists(batch, 10).items
    np.testing.assert_array_equal(
        lists, top_k_of(ranker.scorer(batch).scores().values, np.arange(shop.size), 10).items
    )
    assert np.isin(lists, shop.unsold).any() == (run == "newest" and time == END)


def test_repeat_lists_what_the_user_bought_most_over_their_whole_history(shop, items):
    history, bought = History(counts_repeats=True), [7] * 90 + [5] * 3 + [*range(20, 240)] + [5]
    history.extend(bought, [*range(93), *[99] * 220, 100], ())
    batch = RequestBatch([history.request(END)], None, shop.size)
    assert ranker_of(items, "repeat", allow_repeats=True).lists(batch, 2).items.tolist() == [[7, 5]]


def reach(lists, item):
    return (lists.items == item).any(axis=1).mean()


@pytest.mark.parametrize(("unsold", "nightly_sales"), [(2, 1), (32, 1), (32, 3)])
def test_a_new_item_that_sells_rises_and_one_that_does_not_fades(unsold, nightly_sales):
    """The seller passes `new_events` in twelve nights, and the dud `new_days` after that."""
    shop, sells, fades = Shop(sold=1200, unsold=unsold), [], []
    seller, dud = shop.unsold[:2]
    batch, rng, night = shop.batch(END), np.random.default_rng(1), OPEN_DAYS
    items = shop.statistics(statistics_of(shop.events, END))
    ranker, buyers = ranker_of(items, level=0.1), iter(range(0, 400, 8))
    for days in [1] * 12 + [100] * 3:
        lists = ranker.lists(batch, 10)
        sells.append(reach(lists, seller))
        fades.append(reach(lists, dud))
        time = (night + days - 1) * DAY
        shop.events += [(next(buyers), seller, time) for _ in range(nightly_sales * (days == 1))]
        shop.events += [(f"{night}+{n}", int(rng.integers(1200)), time) for n in range(12)]
        items.add(statistics_of(shop.events, (night + days) * DAY, night * DAY))
        night += days
    assert min(np.diff(sells[:13])) >= -0.01
    assert sells[12] > sells[0] > 0
    assert max(np.diff(fades)) <= 0.01
    assert fades[-1] < 0.8 * fades[0]


def test_no_item_drops_when_it_stops_being_new_by_age(shop, batch):
    found = []
    for day in (159, 161):
        items = shop.statistics(
            statistics_of([*shop.events, ("late", 0, day * DAY - 1)], day * DAY)
        )
        ranker = ranker_of(items, level=0.1)
        found.append((ranker.is_new[-1], reach(ranker.lists(batch, 10), shop.size - 1)))
    (was_new, before), (is_new, after) = found
    assert (was_new, is_new) == (True, False)
    assert after == pytest.approx(before, abs=0.01)
    assert after > 0.02


@pytest.mark.parametrize("unsold", [1, 200])
def test_trials_are_spread_over_the_unsold_items_and_go_to_users_whom_they_fit(unsold):
    shop = Shop(unsold=unsold)
    batch = shop.batch(END)
    ranker = ranker_of(shop.statistics(statistics_of(shop.events, END + 30 * DAY)), level=0.3)
    users, slots = np.nonzero(np.isin(lists := ranker.lists(batch, 10).items, shop.unsold))
    tried = lists[users, slots]
    assert len(set(tried)) > 0.8 * unsold
    assert np.bincount(tried).max() <= 0.15 * len(batch)
    assert (users % 8 == tried % 8).mean() > 0.9


def test_a_share_is_met_and_a_limit_holds_even_where_new_items_earn_more():
    shop = Shop(unsold=200)
    items, batch = shop.statistics(statistics_of(shop.events, END)), shop.batch(END)

    def share(freshness, **policy):
        ranker = ranker_of(items, **policy)
        signals = [
            s.model_copy(update={"weight": freshness}) if "SinceLaunch" in repr(s) else s
            for s in ranker.parameters.signals
        ]
        ranker = type(ranker)(ranker.parameters.model_copy(update={"signals": signals}), items)
        return ranker.is_new[ranker.lists(batch, 10).items].mean()

    assert share(10) == share(10, level=0.1) == 1
    assert share(10, max_share=0.3) == pytest.approx(0.3)
    assert share(10, max_share=0) == 0
    for freshness in (0, 10):
        assert share(freshness, max_share=0.25, is_exact=True) == pytest.approx(0.25, abs=0.01)


def test_the_exported_vectors_give_the_score_but_for_words_and_neighbours(items, batch):
    ranker = ranker_of(items)
    kept = [
        s for s in ranker.parameters.signals if not any(n in repr(s) for n in ("Title", "Neigh"))
    ]
    scores = (
        type(ranker)(RankerParameters(run="default", signals=kept), items)
        .scorer(batch)
        .scores()
        .values
    )
    found = ranker.query_vectors(batch) @ ranker.item_vectors().T + ranker.refresh.bias
    np.testing.assert_allclose(found[np.isfinite(scores)], scores[np.isfinite(scores)], atol=1e-4)


def test_a_stored_ranker_keeps_its_signals_and_their_constants(items):
    parameters = ranker_of(items, allow_repeats=True, level=0.1).parameters
    assert RankerParameters.model_validate_json(parameters.model_dump_json()) == parameters
