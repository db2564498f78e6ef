"""`recommend`, then night after night of `refresh`, in one folder. The tests follow each other."""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable

import thaw
from thaw.synthetic import write_shop

SETTINGS = {"profile": "cpu", "runs": ["default-no-llm"], "train.epochs": 2, "train.width": 32}
SETTINGS |= {"events.min_rating": 3, "exposure.share": 0.2}
K, TOMORROW = 8, "2025-06-25"
EVENT = ["user_id", "item_id", "timestamp"]


class Shop:
    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"
        self.log, self.items = (pd.read_csv(f) for f in write_shop(folder, customers=250))
        self.log = self.log.assign(timestamp=self.log.timestamp.str[:7] + "-20", event="purchase")
        self.best = list(self.log.item_id.value_counts().index)
        more = [("viewer", self.best[1], "view", None), ("critic", self.best[2], "purchase", 1)]
        more = pd.DataFrame(more, columns=["user_id", "item_id", "event", "rating"])
        self.log = pd.concat([self.log, more.assign(timestamp="2025-06-20")], ignore_index=True)
        future = f"{datetime.now(UTC) + timedelta(30):%Y-%m-%d}"
        rows = [
            ("coming", "Brewlane Classic Espresso Cups", future),
            ("stock", "Lamp", "2024-01-01"),
        ]
        rows = pd.DataFrame(rows, columns=["item_id", "title", "launched_at"])
        self.items = pd.concat([self.items, rows], ignore_index=True)
        self.items["available"] = self.items.item_id != self.best[0]
        self.results = thaw.Results(self.out)

    def files(self, name, log, items):
        paths = self.folder / f"{name}-log.csv", self.folder / f"{name}-items.csv"
        for rows, path in zip((log, items), paths, strict=True):
            if not path.exists():
                rows.to_csv(path, index=False)
        return *paths, self.out

    def lists(self):
        rows = self.results.table("recommendations").sort_values(["user_id", "rank"])
        return rows.reset_index(drop=True)


@pytest.fixture(scope="module")
def shop(verb, tmp_path_factory):
    shop = Shop(tmp_path_factory.mktemp("serving"))
    verb("recommend", *shop.files("all", shop.log, shop.items), k=K, settings=SETTINGS)
    shop.first = shop.lists()
    return shop


def test_every_user_has_k_items_that_are_on_sale_and_not_seen(shop):
    lists, bought = shop.first, shop.log[shop.log.event == "purchase"]
    ranks = lists.groupby("user_id")["rank"].agg(tuple).to_dict()
    assert ranks == dict.fromkeys(shop.log.user_id, tuple(range(1, K + 1)))
    assert (lists.groupby("user_id").score.diff().dropna() <= 0).all()
    assert not {shop.best[0], "coming"} & set(lists.item_id)
    assert lists.merge(bought, on=["user_id", "item_id"]).empty
    assert shop.best[1] in set(lists.item_id[lists.user_id == "viewer"])


def test_new_items_get_their_share_and_cold_still_means_no_events(shop):
    sales = shop.log[shop.log.user_id != "critic"].drop_duplicates(EVENT).item_id.value_counts()
    items = shop.items.set_index("item_id")
    is_new = (items.launched_at >= "2025-04-22") & (sales.reindex(items.index).fillna(0) < 10)
    known = shop.results.table("item_vectors").set_index("item_id").is_new
    assert known.sort_index().tolist() == is_new.sort_index().tolist()
    assert not known["stock"]
    assert shop.first.is_new.mean() == pytest.approx(0.2, abs=0.005)
    assert (shop.first.is_cold == ~shop.first.item_id.isin(sales.index)).all()
    assert (shop.first.is_new & ~shop.first.is_cold).any()


def test_a_user_with_no_history_gets_what_sells_less_what_they_disliked(shop):
    fallback = shop.results.table("fallback").sort_values("rank")
    model, critic = thaw.load(shop.out), shop.first[shop.first.user_id == "critic"]
    assert shop.log.item_id.isin(fallback.item_id).mean() > 2 * K / len(shop.items)
    assert [each.item_id for each in model.recommend(["no such item"])] == list(fallback.item_id)
    assert list(critic.item_id) == [
        each.item_id for each in model.recommend([], seen=[shop.best[2]])
    ]


def assert_the_loader_agrees(shop, log):
    model, lists = thaw.load(shop.out), shop.lists().groupby("user_id")
    for user, events in log[log.user_id != "critic"].groupby("user_id"):
        seen = events.item_id[events.event == "purchase"]
        found = model.recommend(list(events.item_id), times=list(events.timestamp), seen=seen)
        expected = lists.get_group(user).drop(columns="user_id")
        assert [vars(each) for each in found] == expected.to_dict("records")


def test_the_loader_gives_the_lists_of_the_spark_job_without_spark_or_ray(shop):
    assert_the_loader_agrees(shop, shop.log)
    script = "import sys, thaw; print(len(thaw.load(sys.argv[1]).recommend(['P0001'], 3)), "
    script += "{'pyspark', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script, shop.out]) == b"3 set()\n"


def test_the_loader_takes_orders_as_lists_in_place_of_times(shop):
    model, lists = thaw.load(shop.out), shop.first.groupby("user_id").item_id.agg(list)
    for user, events in shop.log[shop.log.user_id.str.startswith("C")].groupby("user_id"):
        orders = events.groupby("timestamp").item_id.agg(list)
        assert [each.item_id for each in model.recommend(orders)] == lists[user]


def test_the_exported_vectors_give_the_scores(shop, tmp_path):
    users, items = (
        pd.read_parquet(thaw.export(shop.out, name, tmp_path / f"{name}.parquet"))
        for name in ("user_vectors", "item_vectors")
    )
    rows = shop.first.merge(users, on="user_id").merge(items, on="item_id")
    scores = (np.stack(rows.vector_x) * np.stack(rows.vector_y)).sum(axis=1) + rows.boost
    assert list(users.columns) == ["user_id", "vector"]
    np.testing.assert_allclose(scores, rows.score, atol=1e-4)


def test_the_same_command_again_does_nothing(verb, shop):
    assert verb("recommend", *shop.files("all", None, None), k=K, settings=SETTINGS).ran == ()
    assert set(thaw.status(shop.out).state) == {"done"}


def test_a_refresh_serves_a_new_item_by_its_title_and_takes_late_events(verb, shop, capsys):
    dogs = list(shop.items.item_id[shop.items.category == "Dogs"][:3])
    taken = shop.first.iloc[0]
    events = [("newcomer", item, TOMORROW) for item in dogs]
    events += [(taken.user_id, taken.item_id, "2024-02-01"), tuple(shop.log[EVENT].iloc[0])]
    log = pd.DataFrame(events, columns=EVENT).assign(event="purchase", rating=5.0)
    items = [("fresh", "Waggleton Deluxe Dog Collar", None), (shop.best[1], None, False)]
    items = pd.DataFrame(items, columns=["item_id", "title", "available"])
    before = DeltaTable(shop.out / "tables/recommendations").version()
    ran = verb("refresh", *shop.files("night", log, items)).ran
    lists, shop.log = shop.lists(), pd.concat([shop.log, log], ignore_index=True)
    assert (
        " ".join(step.split()[0] for step in ran)
        == "ingest continuity embed audience encode rank publish release"
    )
    assert "Texts embedded: 1." in capsys.readouterr().err
    assert DeltaTable(shop.out / "tables/recommendations").version() == before + 1
    assert len(shop.results.table("interactions")) == len(shop.log.drop_duplicates(EVENT)) - 1
    assert not {shop.best[0], shop.best[1]} & set(lists.item_id)
    assert taken.item_id not in set(lists.item_id[lists.user_id == taken.user_id])
    category = shop.log.item_id.map(shop.items.set_index("item_id").category)
    has_dog = (category == "Dogs").groupby(shop.log.user_id).any()
    assert has_dog[lists.user_id[lists.item_id == "fresh"]].mean() > 0.9 > 2 * has_dog.mean()
    assert_the_loader_agrees(shop, shop.log)
    assert verb("refresh", *shop.files("night", log, items)).ran == ()


def test_a_refresh_that_would_all_but_empty_the_lists_changes_nothing(verb, shop):
    """Only `fresh` would be left."""
    before, gone = shop.lists(), shop.items.assign(available=False)
    with pytest.raises(thaw.InputError, match=r"give \d+ users \d{3} items.*old ones are kept"):
        verb("refresh", *shop.files("bad", shop.log[:0], gone))
    pd.testing.assert_frame_equal(shop.lists(), before)
    assert len(thaw.load(shop.out).recommend([shop.best[3]])) == K


def test_an_undated_item_that_never_sells_stops_being_new(verb, shop):
    """This also shows that the refused refresh has left nothing behind."""
    assert shop.results.table("item_vectors").set_index("item_id").is_new["fresh"]
    log = shop.log[:1].assign(timestamp="2025-09-01")
    verb("refresh", *shop.files("autumn", log, shop.items[:0]), k=3)
    assert not shop.results.table("item_vectors").set_index("item_id").is_new["fresh"]
    assert shop.lists().groupby("user_id").size().tolist() == [3] * shop.log.user_id.nunique()


def test_a_refresh_cannot_change_the_model(shop):
    with pytest.raises(thaw.InputError, match="cannot change `train`"):
        thaw.refresh(*shop.files("night", None, None), settings={"train.width": 64})


def test_a_refit_on_the_nights_files_keeps_the_folders_log_and_settings(verb, shop, capsys):
    before = shop.results.table("interactions")
    changes = {"serving.log": "changes", "runs": ["popular"], "split.allow_repeats": True}
    verb("recommend", *shop.files("night", None, None), settings=changes)
    assert "split.allow_repeats from false to true" in capsys.readouterr().err
    assert len(shop.results.table("interactions")) == len(before)
    model = thaw.load(shop.out)
    best = [each.item_id for each in model.recommend([shop.best[5]])]
    assert len(best) == K
    assert [each.item_id for each in model.recommend(best)] == best  # repeats are allowed
    assert not {each.item_id for each in model.recommend(best, seen=best)} & set(best)
