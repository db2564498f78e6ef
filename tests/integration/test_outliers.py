"""Bots, wrong clocks and bestsellers, and how a log follows on from the one before it."""

import random
from datetime import timedelta

import pyarrow as pa
import pytest
from making import at, rows_of, stored

from thaw_core.data.schemas import HIDDEN, ITEMS, TIME
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.stages.specs.preparing import ContinuityTask, SplitTask
from thaw_core.stages.specs.ranking import RequestsTask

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
    same = {"is_listed": True, "is_available": True, "first_seen": END}
    items = pa.Table.from_pylist([{"item_id": name, "title": name} | same for name in ids], ITEMS)
    items = items.drop_columns("attributes")  # as in a folder of format 3
    made = {"interactions": log, "items": items, "hidden": HIDDEN.empty_table()}
    made["guest_events"] = (log_of(guests) if guests else log.slice(0, 0)).drop_columns("user_id")
    return {name: stored(folder / name, rows) for name, rows in made.items()}


REQUESTS = {"split": {}, "every": timedelta(1), "with_neighbours": True, "seed": 0, "now": NOW}


@pytest.fixture(scope="module")
def statistics(stage, tmp_path_factory):
    def run(more, guests=()):
        inputs = inputs_of(tmp_path_factory.mktemp("log"), USUAL + more, guests)
        found = stage(RequestsTask, REQUESTS, inputs)
        catalog, rows = (tables.read(found[name]).to_pandas() for name in ("catalog", "statistics"))
        return rows.merge(catalog[["item", "item_id"]]).set_index("item_id").sort_index()

    return run


def test_a_bot_has_one_vote_and_neither_wrong_clocks_nor_a_bestseller_age_the_rest(statistics):
    bot = [
        ("bot", item, at(100 * DAY - 2 * n - (item == "hit") - 1))
        for n in range(500)
        for item in ("unsold", "hit")
    ]
    clocks = [(f"u{n}", "hit", at(84_000 * DAY)) for n in range(8)] + [("u9", "hit", at(150 * DAY))]
    crowd = [(f"c{n}", "hit", at(100 * DAY - n - 1)) for n in range(1000)]
    usual, found = statistics([]), statistics(bot + clocks + crowd, guests=[("", "hit", END)] * 10)
    assert set(found.as_of) == set(usual.as_of) == {at(100 * DAY)}
    assert found.users[["unsold", "hit"]].tolist() == [1, 1 + 9 + 1000 + 10]
    assert found.weights["unsold"].tolist() == pytest.approx([1], abs=0.01)
    assert found.sales_2d[usual.index].tolist() == pytest.approx(usual.sales_2d.tolist())


def test_where_repeats_are_allowed_a_return_is_left_out_until_it_is_bought_again(stage, tmp_path):
    bought = [("u", item, at(1)) for item in ("i0", "i1", "i2")] + [("u", "i1", at(3))]
    returns = log_of([("u", "i0", at(2)), ("u", "i1", at(2))]).select(range(3))
    hidden = stored(tmp_path / "returns", returns.append_column("is_return", [[True, True]]))
    params = REQUESTS | {"split": {"allow_repeats": True}}
    inputs = inputs_of(tmp_path, bought) | {"hidden": hidden}
    found = stage(RequestsTask, params, inputs)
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
    params = {"split": {}, "seed": 0, "kind": "final"}
    found = stage(SplitTask, params, inputs)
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
    params = {"split": {"allow_repeats": True}, "seed": 0, "kind": "serving validation"}
    found = stage(SplitTask, params, inputs)
    assert tables.read_counts(found["counts"])["cut"] / 10**6 / DAY == pytest.approx(70, abs=3)
    assert rows_of(found["queries"], "user_id").count(("bot",)) == 5


@pytest.fixture
def continuity(stage, tmp_path):
    def run(earlier, events, log):
        inputs = {"earlier": earlier, "interactions": events}
        inputs = {name: stored(tmp_path / name, log_of(rows)) for name, rows in inputs.items()}
        found = stage(ContinuityTask, {"log": log, "now": NOW}, inputs)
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
