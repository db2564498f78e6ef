"""The replay of a backtest, against real `recommend`, `refresh` and `thaw.load`."""

import shutil

import numpy as np
import pandas as pd
import pytest
from browsing import PHONE, chromium, overflows
from nightly_shop import statistics_of
from protocol import cut_of, queries_of, ranks_of

import thaw
from thaw.synthetic import write_shop
from thaw_core.data.schemas import SALES_COLUMNS
from thaw_core.data.times import DAY

BASELINES = ["popular", "trending", "newest", "repeat", "item-knn"]
RUN = "default-no-llm"
SETTINGS = {"profile": "cpu", "runs": [*BASELINES, RUN], "split.allow_repeats": True}
SETTINGS |= {"train.epochs": 2, "train.width": 32}
ONE_DAY = pd.Timedelta(days=1)


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The log and the catalog. Half of the items have no launch date, and some users reorder."""
    log, items = (
        pd.read_csv(f) for f in write_shop(tmp_path_factory.mktemp("shop"), customers=300)
    )
    log = log[["user_id", "item_id"]].assign(
        timestamp=pd.to_datetime(log.timestamp, utc=True).dt.floor("h")
    )
    again = log[::5].assign(timestamp=log.timestamp + 20 * ONE_DAY)
    log = pd.concat([log, again[again.timestamp < log.timestamp.max()]]).drop_duplicates()
    items["launched_at"] = items.launched_at.where(items.index % 2 == 0)
    return log.sort_values("timestamp", ignore_index=True), items


@pytest.fixture(scope="module")
def events(shop):
    return list(shop[0].itertuples(index=False, name=None))


@pytest.fixture(scope="module")
def files(shop, tmp_path_factory):
    paths = [tmp_path_factory.mktemp("files") / name for name in ("log.parquet", "items.parquet")]
    for rows, path in zip(shop, paths, strict=True):
        rows.to_parquet(path)
    return paths


@pytest.fixture(scope="module")
def results(backtest, files, tmp_path_factory):
    return backtest(*files, tmp_path_factory.mktemp("replay") / "out", settings=SETTINGS)


def test_the_figures_of_all_six_groups_follow_from_the_lists(results, events):
    queries = queries_of(events, cut_of(events), allow_repeats=True)
    sales = [
        sum(i == item and t < time.floor("D") for _, i, t in events)
        for _, time, item, *_ in queries
    ]
    asked = pd.DataFrame({"sales": sales, "is_cold": [query[3] for query in queries]})
    groups = {"all": "sales >= 0", "cold": "is_cold", "warm": "~is_cold", "unsold": "sales == 0"}
    groups |= {"early": "0 < sales < 10", "established": "sales >= 10"}
    lists, metrics = results.table("replay_rankings"), results.table("replay_metrics")
    unseen = [(*query[:4], set()) for query in queries]
    ranks = {
        run: [rank or 99 for _, rank in ranks_of(unseen, lists, run)] for run in SETTINGS["runs"]
    }
    assert len(metrics) == len(ranks) * 6 * 3
    for row in metrics.itertuples():
        group = asked.assign(rank=ranks[row.run]).query(groups[row.group])
        assert (row.queries, row.recall) == (len(group), (group["rank"] <= row.k).mean())
    weeks = results.table("replay_breakdown").query("by == 'week' and k == 10 and run == @RUN")
    assert np.average(weeks.recall, weights=weeks.queries) == pytest.approx(
        np.mean(np.less(ranks[RUN], 11))
    )


def test_refreshes_help_and_the_verdict_meets_the_best_baseline(results):
    frozen, replayed = (
        results.table(name).query("k == 10").set_index(["group", "run"]).recall
        for name in ("metrics", "replay_metrics")
    )
    assert frozen["cold", "trending"] == 0 < replayed["cold", "trending"]
    assert replayed["all", RUN] > replayed["all"][BASELINES].max()
    verdict = results.table("verdict").iloc[0]
    assert (verdict.run, verdict.baseline) == (RUN, replayed["all"][BASELINES].idxmax())
    assert f"Ship {RUN}" in results.report.read_text()


def test_the_report_is_readable_on_a_phone(results):
    with chromium() as browser:
        page = browser.new_page(viewport=PHONE)
        page.set_content(results.report.read_text())
        assert not overflows(page)
        label = page.locator("svg text", has_text="weeks since the fit").first
        assert label.bounding_box()["height"] >= 10


def test_a_refresh_adds_just_the_sales_of_the_day_before_it(results, events):
    """Plain Python is given no event from the refresh on, so none of those can have leaked."""
    item = results.table("catalog").set_index("item_id")["item"]
    numbered = [(user, item[name], time.value // 1000) for user, name, time in events]
    statistics = results.table("replay/statistics")
    refreshes = np.sort(statistics.refresh.unique())
    for refresh in refreshes[[2, len(refreshes) // 2, -1]]:
        micros = refresh.value // 1000
        expected = statistics_of(
            [e for e in numbered if e[2] < micros], micros, micros - DAY
        ).to_pandas()
        found = statistics.query("refresh == @refresh and users > 0").sort_values("item")
        columns = ["item", "users", *SALES_COLUMNS.values()]
        np.testing.assert_allclose(found[columns], expected.query("users > 0")[columns])
        weights = statistics.query("refresh == @refresh").weights
        assert sum(map(sum, weights)) == pytest.approx(sum(map(sum, expected.weights)))


def assert_serves_the_replay(out, results, run, log, start, end):
    """For each query from `start` until `end`, the loader's list is the replay's."""
    asked = results.table("replay_rankings").query("run == @run and @start <= timestamp < @end")
    model, published = thaw.load(out), thaw.Results(out).table("recommendations")
    published = published.sort_values("rank").groupby("user_id").item_id.agg(list)
    launches, compared = pd.to_datetime(results.table("items").launched_at), 0
    for user, time, expected in zip(asked.user_id, asked.timestamp, asked["items"], strict=True):
        if model.for_user(user, 1)[0].is_holdout:
            continue
        history = log.query("user_id == @user and timestamp < @time")
        found = model.recommend(
            list(history.item_id), 50, times=list(history.timestamp), now=time, user=user
        )
        assert [each.item_id for each in found] == list(expected)
        if history.timestamp.max() < start and not launches.between(start, time, "right").any():
            assert published[user] == list(expected[:10])
            compared += 1
    return compared


def test_the_real_nightly_job_gives_the_lists_of_the_replay_on_three_days(
    verb, results, shop, events, tmp_path
):
    (log, items), cut, out = shop, cut_of(events), tmp_path / "served"
    times = results.table("queries").timestamp
    days = times[times >= cut.ceil("D")].dt.floor("D").value_counts()
    nights = days[days >= 5].sort_index().index[[0, 1, -1]]
    verb(
        "recommend",
        log[log.timestamp < cut],
        items,
        out,
        backtest=results.path,
        settings={"serving.now": cut},
    )
    assert_serves_the_replay(out, results, RUN, log, cut, cut.ceil("D"))
    for night in nights:
        verb("refresh", log[log.timestamp < night], None, out, settings={"serving.now": night})
        assert assert_serves_the_replay(out, results, RUN, log, night, night + ONE_DAY)


def test_a_baseline_is_served_as_it_was_replayed(verb, results, shop, tmp_path):
    (log, items), out = shop, shutil.copytree(results.path, tmp_path / "out")
    night = results.table("queries").timestamp.dt.floor("D").mode().max()
    settings = {"runs": ["item-knn"], "serving.now": night}
    served = verb(
        "recommend", log[log.timestamp < night], items, out, backtest=out, settings=settings
    )
    assert not [step for step in served.ran if "validation" in step]
    assert assert_serves_the_replay(out, results, "item-knn", log, night, night + ONE_DAY)


def test_the_replay_the_nightly_job_and_the_loader_follow_the_same_rules(
    verb, results, shop, files, events, tmp_path
):
    """The backtest's folder is copied, so only the steps that read rules run again."""
    (log, items), out = shop, shutil.copytree(results.path, tmp_path / "out")
    best, kinds = log.item_id.value_counts().index, items.set_index("item_id").category
    users = pd.DataFrame({"user_id": [*log.user_id.unique()[5:], "unseen"]})
    users["Dislikes"] = np.resize(kinds.unique(), len(users))
    rules = {
        "drop": [{"column": "category", "user": "dislikes"}],
        "caps": [{"column": "category", "max": 4}],
        "blocked": [best[0]],
        "pinned": [{"item": best[40], "rank": 2}],
    }
    ruled = verb("backtest", *files, out, users=users, settings=SETTINGS | {"rules": rules})
    assert not [step for step in ruled.ran if step.startswith(("train", "split", "ranker"))]
    cost = ruled.table("replay/rule_costs").query("run == @RUN and k == 10").iloc[0]
    before, after = (
        each.table("replay_metrics")
        .query("run == @RUN and k == 10 and group == 'all'")
        .recall.item()
        for each in (results, ruled)
    )
    assert (cost.recall_without_rules, cost.recall) == pytest.approx((before, after))
    assert after < before
    assert "without your rules" in ruled.report.read_text()

    cut, served = cut_of(events), tmp_path / "served"
    settings = {"serving.now": cut, "serving.holdout": 0.25, "runs": [RUN]}
    verb(
        "recommend",
        log[log.timestamp < cut],
        items,
        served,
        users=users,
        backtest=out,
        settings=settings,
    )
    night = ruled.table("queries").timestamp.dt.floor("D").mode().max()
    verb("refresh", log[log.timestamp < night], None, served, settings={"serving.now": night})
    assert assert_serves_the_replay(served, ruled, RUN, log, night, night + ONE_DAY)
    lists, model = thaw.Results(served).table("recommendations"), thaw.load(served)
    lists = lists.assign(kind=lists.item_id.map(kinds)).merge(users, how="left")
    assert not (lists.kind == lists.Dislikes).any()
    assert lists.groupby(["user_id", "kind"]).size().max() == 4
    assert set(lists.groupby("user_id").size()) == {10}
    assert best[0] not in set(lists.item_id)
    assert set(lists.query("reason == 'pinned'")[["rank", "item_id"]].itertuples(index=False)) == {
        (2, best[40])
    }
    assert lists.is_holdout.mean() == pytest.approx(0.25, abs=0.07)
    assert set(lists.reason[lists.is_holdout]) == {"trending", "pinned"}
    assert "unseen" in set(lists.user_id)
    for user, rows in lists.sort_values("rank").groupby("user_id"):
        expected = list(zip(rows.item_id, rows.is_holdout, strict=True))
        assert [(each.item_id, each.is_holdout) for each in model.for_user(user)] == expected
