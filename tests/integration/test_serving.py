"""`recommend` and `refresh`. A test that changes the folder works on a copy of it."""

import copy
import io
import shutil
import subprocess
import sys
from contextlib import redirect_stderr
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from deltalake import DeltaTable
from mock_server import by_shared_words, serving
from stage_versions import assert_stage_versions

import thaw
from thaw.serving.audience import audience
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

    def copied(self, folder):
        """The same shop and input files, with an output folder of its own."""
        other = copy.copy(self)
        other.out = shutil.copytree(self.out, folder / "out")
        other.results = thaw.Results(other.out)
        return other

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
    assert shop.first.is_new.mean() == pytest.approx(0.2, abs=0.01)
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
        assert model.for_user(user) == found


def test_the_loader_gives_the_lists_of_the_spark_job_with_only_the_install_for_serving(shop):
    assert_the_loader_agrees(shop, shop.log)
    script = "import sys, thaw; print(len(thaw.load(sys.argv[1]).recommend(['P0001'], 3)), "
    script += (
        "{'pyspark', 'ray', 'torch', 'pyarrow', 'pandas', 'sklearn', 'typer'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, shop.out]) == b"3 set()\n"


def test_the_loader_takes_orders_as_lists_in_place_of_times(shop):
    model, lists = thaw.load(shop.out), shop.first.groupby("user_id").item_id.agg(list)
    for user, events in shop.log[shop.log.user_id.str.startswith("C")].groupby("user_id"):
        orders = events.groupby("timestamp").item_id.agg(list)
        assert [each.item_id for each in model.recommend(orders)] == lists[user]


def test_the_exported_vectors_find_the_candidates(shop, tmp_path):
    users, items = (
        pd.read_parquet(thaw.export(shop.out, name, tmp_path / f"{name}.parquet"))
        for name in ("user_vectors", "item_vectors")
    )
    scores = np.stack(users.vector) @ np.stack(items.vector).T + items.boost.to_numpy()
    best = np.argsort(-np.where(items.is_listable, scores, -np.inf))[:, :60]
    found = {
        (user, item)
        for user, row in zip(users.user_id, best, strict=True)
        for item in items.item_id[row]
    }
    listed = shop.first[~shop.first.is_new & (shop.first.user_id != "critic")]
    assert list(users.columns) == ["user_id", "vector"]
    assert (
        np.mean([pair in found for pair in zip(listed.user_id, listed.item_id, strict=True)]) > 0.9
    )


def test_the_loader_lists_an_item_from_its_launch_with_no_refresh(shop):
    model, later = thaw.load(shop.out), datetime.now(UTC) + timedelta(31)
    for history in ([shop.best[3]], []):
        before, after = (
            {each.item_id for each in model.recommend(history, 1000, now=now)}
            for now in (None, later)
        )
        assert after - before == {"coming"}
    with pytest.raises(thaw.InputError, match="now cannot be 'soon'"):
        model.recommend([], now="soon")


def ids(slots):
    return [each.item_id for each in slots]


def test_the_loader_filters_one_call_finds_similar_items_and_orders_given_ones(shop):
    model, user = thaw.load(shop.out), shop.first.user_id[0]
    category = shop.items.set_index("item_id").category
    assert set(category[ids(model.for_user(user, keep={"Category": "dogs"}))]) == {"Dogs"}
    assert "Dogs" not in set(category[ids(model.for_user(user, 99, drop={"category": ["Dogs"]}))])
    assert set(ids(model.for_user("nobody", among=shop.best[:4]))) == set(shop.best[1:4])
    assert ids(model.for_user("nobody")) == ids(model.recommend([]))
    alike = model.similar(shop.best[3], 5)
    assert set(category[ids(alike)]) == {category[shop.best[3]]}
    assert {(each.reason, each.reason_item) for each in alike} == {("like", shop.best[3])}
    assert model.similar("no such item") == []
    known = [each for each in model.for_user(user) if not each.is_new]
    ordered = model.rank([*ids(known)[::-1], "no such item", known[0].item_id], user=user)
    assert ids(ordered) == ids(known)
    with pytest.raises(thaw.InputError, match="'categry': did you mean 'category'"):
        model.for_user(user, keep={"categry": "Dogs"})


def test_every_row_names_its_release_and_a_reason_from_its_users_history(shop):
    lists, model = shop.first, thaw.load(shop.out)
    assert set(lists.release) == {model.release} == set(shop.results.table("published").release)
    liked = lists[lists.reason == "like"]
    had = set(zip(shop.log.user_id, shop.log.item_id, strict=True))
    assert had.issuperset(zip(liked.user_id, liked.reason_item, strict=True))
    assert lists.reason_item.notna().sum() == len(liked) > len(lists) / 4


def test_an_audience_is_of_users_who_buy_such_things_and_lack_the_item(shop):
    category = shop.items.set_index("item_id").category
    coffee = shop.log.item_id.map(category).eq("Coffee").groupby(shop.log.user_id).any()
    found = audience(shop.out, ["coming", shop.best[3]], 20)
    assert found.groupby("item_id", sort=False)["rank"].agg(tuple).to_dict() == dict.fromkeys(
        ["coming", shop.best[3]], (*range(1, 21),)
    )
    assert coffee[found.user_id[:20]].mean() > 2 * coffee.mean()
    assert found.merge(shop.log[shop.log.event == "purchase"], on=["user_id", "item_id"]).empty
    with pytest.raises(thaw.InputError, match="no item 'absent'"):
        audience(shop.out, ["absent"], 5)


def test_the_same_command_again_does_nothing(verb, shop):
    assert verb("recommend", *shop.files("all", None, None), k=K, settings=SETTINGS).ran == ()
    assert set(thaw.status(shop.out).state) == {"done"}


@pytest.fixture(scope="module")
def refreshed(verb, shop, tmp_path_factory):
    """The shop after a night with a new item, a withdrawn one, a new user and a late event."""
    shop = shop.copied(tmp_path_factory.mktemp("refreshed"))
    dogs = list(shop.items.item_id[shop.items.category == "Dogs"][:3])
    taken = shop.first.iloc[0]
    events = [("newcomer", item, TOMORROW) for item in dogs]
    events += [(taken.user_id, taken.item_id, "2024-02-01"), tuple(shop.log[EVENT].iloc[0])]
    log = pd.DataFrame(events, columns=EVENT).assign(event="purchase", rating=5.0)
    items = [("fresh", "Waggleton Deluxe Dog Collar", None), (shop.best[1], None, False)]
    items = pd.DataFrame(items, columns=["item_id", "title", "available"])
    with redirect_stderr(io.StringIO()) as said:
        shop.ran = verb("refresh", *shop.files("night", log, items)).ran
    shop.said, shop.log = said.getvalue(), pd.concat([shop.log, log], ignore_index=True)
    return shop


def test_a_refresh_serves_a_new_item_by_its_title_and_takes_late_events(verb, refreshed):
    shop, lists, taken = refreshed, refreshed.lists(), refreshed.first.iloc[0]
    stages = {
        "ingest",
        "continuity",
        "embed",
        "requests",
        "encode",
        "publish",
        "monitor",
        "release",
    }
    assert sorted(step.split()[0] for step in shop.ran) == sorted(stages)
    assert "Texts embedded: 1." in shop.said
    assert DeltaTable(shop.out / "tables/recommendations").version() == 1
    assert len(shop.results.table("interactions")) == len(shop.log.drop_duplicates(EVENT)) - 1
    assert not {shop.best[0], shop.best[1]} & set(lists.item_id)
    assert taken.item_id not in set(lists.item_id[lists.user_id == taken.user_id])
    category = shop.log.item_id.map(shop.items.set_index("item_id").category)
    has_dog = (category == "Dogs").groupby(shop.log.user_id).any()
    assert has_dog[lists.user_id[lists.item_id == "fresh"]].mean() > 0.9 > 2 * has_dog.mean()
    assert_the_loader_agrees(shop, shop.log)
    assert verb("refresh", *shop.files("night", None, None)).ran == ()


def test_a_refused_refresh_changes_nothing_and_an_unsold_item_stops_being_new(
    verb, refreshed, tmp_path
):
    shop = refreshed.copied(tmp_path)
    before, gone = shop.lists(), shop.items.assign(available=False)  # only `fresh` would be left
    with pytest.raises(thaw.InputError, match=r"give \d+ users \d{3} items.*old ones are kept"):
        verb("refresh", *shop.files("bad", shop.log[:0], gone))
    pd.testing.assert_frame_equal(shop.lists(), before)
    assert len(thaw.load(shop.out).recommend([shop.best[3]])) == K
    assert shop.results.table("item_vectors").set_index("item_id").is_new["fresh"]
    log = shop.log[:5].assign(user_id="newcomer", timestamp="2025-09-01")
    verb("refresh", *shop.files("autumn", log, shop.items[:0]), k=3)
    assert not shop.results.table("item_vectors").set_index("item_id").is_new["fresh"]
    assert shop.lists().groupby("user_id").size().tolist() == [3] * shop.log.user_id.nunique()


def test_a_refresh_cannot_change_the_model(shop):
    with pytest.raises(thaw.InputError, match="cannot change `train`"):
        thaw.refresh(*shop.files("all", None, None), settings={"train.width": 64})


def test_a_refit_on_the_nights_files_keeps_the_folders_log_and_settings(
    verb, refreshed, tmp_path, capsys
):
    shop = refreshed.copied(tmp_path)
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


def test_no_stage_of_a_refresh_changes_its_output_without_its_version(refreshed):
    file = Path(__file__).with_name("refresh_outputs.json")
    by_today = [
        "items.launched_at",
        "items.attributes",
        "catalog.launched_at",
        "catalog.attributes",
        "moments.timestamp",
        "query_vectors.timestamp",
    ]
    assert_stage_versions(refreshed.out, file, "refresh", ignore=by_today)


def test_a_refit_does_not_audit_again_a_judge_that_added_nothing(verb, tmp_path):
    shop = Shop(tmp_path)
    with serving(by_shared_words) as server:
        settings = SETTINGS | {"runs": ["default"], "judge.url": server.url}
        settings |= {"audit.first_pairs": 90, "train.epochs": 1}
        verb("recommend", *shop.files("most", shop.log[50:], shop.items), settings=settings)
        audit = shop.results.table("serving/validation/audit").set_index("judge")
        assert audit.pairs["llm"] > 80 and not audit.adds["llm"]
        assert len(shop.results.table("answers")) < 2 * 4 * 30, "only the audit has asked"
        server.requests.clear()
        assert (
            "audit serving validation"
            in verb("recommend", *shop.files("all", shop.log, shop.items)).ran
        )
        assert server.requests == []
    assert shop.results.table("serving/validation/audit").set_index("judge").equals(audit)
    assert shop.lists().user_id.nunique() >= 250
