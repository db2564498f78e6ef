"""Bots, wrong clocks and bestsellers, and how a log follows on from the one before it."""

import random

import pyarrow as pa
import pytest
from making import at, rows_of, stored

from thaw_core.data.schemas import TIME
from thaw_core.errors import InputError
from thaw_core.io import tables

DAY = 86400
NOW = at(400 * DAY)
_draw = random.Random(0)
USUAL = sorted(
    {
        (f"u{n % 100}", f"i{_draw.randrange(200)}", at(_draw.randrange(100 * DAY)))
        for n in range(1000)
    }
)
END = max(time for *_, time in USUAL)


def log_of(events):
    users, items, times = map(list, zip(*events, strict=True))
    roles = dict.fromkeys(["is_target", "is_seen"], [True] * len(events))
    return pa.table(
        {"user_id": users, "item_id": items, "timestamp": pa.array(times, TIME)} | roles
    )


def inputs_of(folder, events, guests=()):
    log, ids = log_of(events), [f"i{n}" for n in range(200)] + ["hit", "unsold"]
    items = {"item_id": ids, "title": ids, "launched_at": pa.nulls(len(ids), TIME)}
    items |= dict.fromkeys(["is_listed", "is_available"], [True] * len(ids))
    items["first_seen"] = pa.array([END] * len(ids), TIME)
    made = {"interactions": log, "items": items, "hidden": log.select(range(3)).slice(0, 0)}
    made["guest_events"] = (log_of(guests) if guests else log.slice(0, 0)).drop_columns("user_id")
    return {name: stored(folder / name, rows) for name, rows in made.items()}


@pytest.fixture(scope="module")
def audience(stage, tmp_path_factory):
    def run(more, guests=()):
        inputs = inputs_of(tmp_path_factory.mktemp("log"), USUAL + more, guests)
        params = {"serving": {}, "split": {}, "seed": 0, "now": NOW.isoformat()}
        found = stage("audience", params, inputs, "catalog moments strangers")
        catalog, moments = (tables.read(found[name]).to_pandas() for name in ("catalog", "moments"))
        return catalog.set_index("item_id").sort_index(), set(moments.user_id[moments.is_probe])

    return run


@pytest.fixture(scope="module")
def usual(audience):
    return audience([])[0]


def assert_recency_is_as_usual(catalog, usual, but):
    found, expected = (rows.recent_events.drop(but).nlargest(20) for rows in (catalog, usual))
    assert len(found.index.intersection(expected.index)) >= 19
    assert found.sum() == pytest.approx(expected.sum(), rel=0.15)


def test_a_bot_has_one_vote_and_wrong_clocks_age_nothing(audience, usual):
    bot = [("bot", "unsold", at(100 * DAY - n)) for n in range(500)]
    clocks = [(f"u{n}", "hit", at(84_000 * DAY)) for n in range(8)] + [("u9", "hit", at(150 * DAY))]
    catalog, _ = audience(bot + clocks)
    assert catalog.loc["unsold", ["events", "users", "is_cold"]].tolist() == [500, 1, True]
    assert catalog.recent_events["unsold"] <= 1
    assert_recency_is_as_usual(catalog, usual, but=["hit", "unsold"])


def test_a_bestsellers_crowd_sets_neither_recency_nor_exposure(audience, usual):
    crowd = [(f"c{n}", "hit", at(100 * DAY - n)) for n in range(1000)]
    crowd += [(f"c{n}", f"i{n}", at(50 * DAY)) for n in range(30)]
    twins = [(f"twin{n}", "i0", at(n * DAY)) for n in range(40)]
    catalog, probes = audience(crowd + twins, guests=[("", "unsold", END)] * 10)
    assert probes == {user for user, *_ in USUAL} | {"twin0"}
    assert_recency_is_as_usual(catalog, usual, but=["hit", "unsold", "i0"])
    assert catalog.loc["unsold", ["events", "users", "is_cold"]].tolist() == [10, 10, False]


def test_where_repeats_are_allowed_a_return_is_left_out_until_it_is_bought_again(stage, tmp_path):
    bought = [("u", item, at(1)) for item in ("i0", "i1", "i2")] + [("u", "i1", at(3))]
    returns = log_of([("u", "i0", at(2)), ("u", "i1", at(2))]).select(range(3))
    hidden = stored(tmp_path / "returns", returns.append_column("is_return", [[True, True]]))
    params = {"serving": {}, "split": {"allow_repeats": True}, "seed": 0, "now": NOW.isoformat()}
    inputs = inputs_of(tmp_path, bought) | {"hidden": hidden}
    found = stage("audience", params, inputs, "catalog moments strangers")
    ids, ((seen,),) = (
        dict(rows_of(found["catalog"], "item", "item_id")),
        rows_of(found["moments"], "newly_seen"),
    )
    assert [ids[item] for item in seen] == ["i0"]


def test_a_fit_learns_little_from_a_bot_and_is_not_aged_by_a_wrong_clock(stage, tmp_path):
    bot = [("bot", "hit", at(100 * DAY - n)) for n in range(500)]
    inputs = inputs_of(
        tmp_path, [*USUAL, *bot, ("u0", "i0", at(84_000 * DAY))], [("", "unsold", END)]
    )
    params = {"split": {}, "seed": 0, "is_final": True}
    found = stage("split", params, inputs, "catalog sequences queries non_queries moments counts")
    sequences = tables.read(found["sequences"]).to_pandas().explode(["items", "ages"])
    catalog = tables.read(found["catalog"]).to_pandas().set_index("item")
    assert (sequences.user_id == "bot").sum() == 5
    trained = sequences["items"].value_counts().reindex(catalog.index, fill_value=0)
    assert trained.tolist() == catalog.training_events.tolist()
    assert sequences.ages.quantile([0.25, 0.75]).tolist() == pytest.approx([0.5, 1.5], abs=0.1)
    assert not catalog.is_cold[catalog.item_id == "unsold"].item()


def test_neither_a_bot_nor_a_bestseller_takes_over_the_validation_of_a_fit(stage, tmp_path):
    bot = [("bot", "unsold", at(100 * DAY - n)) for n in range(500)]
    crowd = [(f"c{n}", "hit", at(100 * DAY - n)) for n in range(1000)]
    inputs = inputs_of(tmp_path, USUAL + bot + crowd)
    inputs["served"] = stored(tmp_path / "served", {"name": ["cut"], "value": [101 * DAY * 10**6]})
    params = {"split": {"allow_repeats": True}, "seed": 0, "is_serving": True}
    found = stage("split", params, inputs, "catalog sequences queries non_queries moments counts")
    assert tables.read_counts(found["counts"])["cut"] / 10**6 / DAY == pytest.approx(70, abs=3)
    assert rows_of(found["queries"], "user_id").count(("bot",)) == 5


@pytest.fixture
def continuity(stage, tmp_path):
    def run(earlier, events, log):
        inputs = {"earlier": earlier, "interactions": events}
        inputs = {name: stored(tmp_path / name, log_of(rows)) for name, rows in inputs.items()}
        found = stage("continuity", {"log": log, "now": NOW.isoformat()}, inputs, "continuity")
        return tables.read_counts(found["continuity"])

    return run


def test_only_a_missed_night_is_a_gap(continuity):
    log = [*USUAL, ("u0", "i0", at(100 * DAY)), ("u0", "i0", at(84_000 * DAY))]
    week = [("u1", "i0", at(day * DAY)) for day in range(101, 108)]
    assert continuity(log, log + week, "changes") == {
        "last event": 107 * DAY * 10**6,
        "events in the future": 1,
    }
    found = continuity(log, log + week[1:], "changes")
    assert (found["gap from"], found["gap to"]) == (100 * DAY * 10**6, 102 * DAY * 10**6)


def test_a_refit_may_leave_out_a_user_but_not_the_latest_nights(continuity):
    log = [*USUAL, ("u0", "i0", at(84_000 * DAY))]
    night = [("u1", "i0", at(101 * DAY)), ("newcomer", "i0", at(101 * DAY))]
    with pytest.raises(InputError, match="holds 2 later events"):
        continuity(log + night, log, "checked")
    assert continuity(log + night, log, "whole")["dropped events"] == 2
    others = [event for event in log if event[0] != "u1"]
    assert continuity(log + night[:1], others, "checked")["dropped events"] == 11
