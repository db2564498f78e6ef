"""Monitoring and `forget`, in a folder that holds a backtest, a fit and a refresh."""

import shutil
from unittest.mock import Mock

import pandas as pd
import pytest
from archives import ARCHIVES, unpacked
from folders import assert_readers_agree, released
from scanning import files_naming

import thaw
from thaw.erasure import command
from thaw.synthetic import write_shop

SETTINGS = {"runs": ["item-knn"], "serving.holdout": 0.3}
NIGHT, NEXT_NIGHT = "2025-05-01", "2025-06-01"
# The first and the last id are those that Delta's and Parquet's statistics hold.
FIRST, LAST, CRITIC, BROKEN, LISTED = GONE = "A-gone", "zz-gone", "cr-gone", "br-gone", "li-gone"


class Shop:
    def __init__(self, verb, folder):
        self.folder, self.out = folder, folder / "out"
        events, self.items = write_shop(folder, customers=150)
        log = pd.read_csv(events).assign(rating=5)
        log["timestamp"] = log.timestamp.str[:10]
        log["user_id"] = log.user_id.replace({"C00001": FIRST, "C00002": LAST})
        odd = [(CRITIC, "2024-03-01", 1), (BROKEN, "2024-02-31", 5)]
        odd = pd.DataFrame(odd, columns=["user_id", "timestamp", "rating"]).assign(item_id="P0001")
        self.log = pd.concat([odd, log], ignore_index=True)
        self.users = pd.DataFrame({"user_id": [FIRST, LISTED, "C00003"], "country": "FR"})
        before = self.log[self.log.timestamp < NIGHT]
        settings = SETTINGS | {"events.min_rating": 3, "ingest.real_ids": [LAST]}
        verb("backtest", before, self.items, self.out, users=self.users, settings=settings)
        options = {"users": self.users, "backtest": self.out, "settings": settings}
        verb("recommend", before, self.items, self.out, **options)
        self.first = thaw.Results(self.out).table("recommendations")
        self.night = self.log[(self.log.timestamp >= NIGHT) & (self.log.timestamp < NEXT_NIGHT)]
        # Some rows come a second time, and one comes late.
        late = self.first[:1].assign(timestamp="2024-01-05", rating=5)[self.log.columns]
        given = pd.concat([before[-40:], late, self.night])
        verb("refresh", given, out=self.out, k=7)
        self.second = thaw.Results(self.out).table("recommendations")


@pytest.fixture(scope="module")
def shop(verb, tmp_path_factory):
    return Shop(verb, tmp_path_factory.mktemp("operations"))


def served(out):
    """The published lists, which the loaded model must give too."""
    lists = thaw.Results(out).table("recommendations")
    lists, model = lists.sort_values(["user_id", "rank"], ignore_index=True), thaw.load(out)
    for user, items in lists.groupby("user_id").item_id:
        assert [each.item_id for each in model.for_user(user)] == list(items)
    return lists


def test_a_refresh_scores_the_lists_that_it_replaces(shop):
    key, expected = ["user_id", "item_id"], []
    for is_holdout, lists in shop.first.groupby("is_holdout"):
        events = shop.night[shop.night.user_id.isin(lists.user_id)].drop_duplicates(key)
        hits, now = (
            events.merge(lists, on=key),
            shop.second[shop.second.user_id.isin(lists.user_id)],
        )
        expected.append(
            {
                "release": lists.release.iloc[0],
                "is_holdout": is_holdout,
                "users": lists.user_id.nunique(),
                "active_users": events.user_id.nunique(),
                "events": len(events),
                "hits": len(hits),
                "hit_rate": pytest.approx(len(hits) / len(events)),
                "new_item_hits": hits.is_new.sum(),
                "changed_share": pytest.approx(1 - len(now.merge(lists, on=key)) / len(now)),
            }
        )
    rows = thaw.Results(shop.out).table("monitoring").drop(columns="scored_at")
    assert rows.to_dict("records") == expected
    assert len(rows) == 2 and rows.hits.sum() > 0
    health = thaw.health(shop.out)
    assert [health["hit_rate"], health["holdout_hit_rate"]] == list(rows.hit_rate)
    assert (health["release"], health["coverage"]) == (shop.second.release[0], 1)


def test_forgotten_users_are_in_no_file_and_the_others_are_served_on(verb, shop, tmp_path):
    out = shutil.copytree(shop.out, tmp_path / "out")
    results, fitted_at = thaw.Results(out), thaw.health(out)["fitted_at"]
    figures = {name: results.table(name) for name in ("replay_metrics", "monitoring")}
    events = released(out, "interactions")
    assert all(files_naming(out, user) for user in GONE)
    (tmp_path / "erase.txt").write_text("\n".join([*GONE, "nobody"]))

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(command, "purge", Mock(side_effect=KeyboardInterrupt))
        verb("forget", out, tmp_path / "erase.txt")
    lists = served(out)
    erasure = thaw.forget(out, tmp_path / "erase.txt")
    assert files_naming(out, *GONE) == []
    assert erasure.found == (FIRST, LAST, CRITIC, LISTED)
    pd.testing.assert_frame_equal(served(out), lists)
    others = set(shop.second.user_id) - set(GONE)
    assert lists.groupby("user_id").size().to_dict() == dict.fromkeys(others, 7)
    assert len(released(out, "interactions")) == (~events.user_id.isin(GONE)).sum()
    assert list(released(out, "users").user_id) == ["C00003"]
    assert all(results.table(name).equals(rows) for name, rows in figures.items())
    assert thaw.health(out)["fitted_at"] == fitted_at

    log = shop.log[~shop.log.user_id.isin(GONE)]
    verb("refresh", log[log.timestamp >= NEXT_NIGHT], out=out)
    assert set(results.table("monitoring").release) == {shop.first.release[0], lists.release[0]}
    verb("recommend", log, shop.items, out, backtest=out)
    ran = verb("backtest", log, shop.items, out, until="split", settings=SETTINGS).ran
    assert ran[0] == "ingest"
    assert set(served(out).user_id) == set(log.user_id)
    assert files_naming(out, *GONE) == []


def test_a_trained_model_of_format_1_goes_on_without_a_user(verb, tmp_path):
    out = unpacked(ARCHIVES[0], tmp_path) / "served"
    user, *others = sorted(set(thaw.Results(out).table("recommendations").user_id))
    quoted = f"'{user}'", f'"{user}\\'  # in decoded Parquet and in Delta's log: the id is short
    assert all(files_naming(out, each) for each in quoted)
    assert verb("forget", out, [user]).found == (user,)
    assert files_naming(out, *quoted) == []
    assert sorted(set(assert_readers_agree(out).user_id)) == others
