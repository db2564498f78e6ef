"""Split and sample."""

import random
from collections import Counter

import pyarrow as pa
import pytest
from making import at, rows_of, stored
from protocol import cut_of, queries_of

from thaw_core.data.schemas import HIDDEN, ITEMS, TIME
from thaw_core.data.seen import MOMENT_ORDER, SeenSoFar
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.stages.specs.preparing import SplitTask
from thaw_core.stages.specs.training import QuestionsTask, SampleTask


def make_log(
    folder, events, extra_items=(), untitled=(), launches=None, views=(), hidden=(), guests=()
):
    users, items, times = map(list, zip(*events, strict=True))
    ids = sorted({*items, *extra_items})
    described = [
        {"item_id": item, "title": None if item in untitled else f"Title {item}"}
        | {"launched_at": (launches or {}).get(item)}
        | {"attributes": [{"name": "code", "value": item}]}
        for item in ids
    ]
    catalog = pa.Table.from_pylist(described, ITEMS).drop_columns("first_seen")
    is_purchase = [event not in views for event in events]
    log = pa.table({"user_id": users, "item_id": items, "timestamp": pa.array(times, TIME)})
    rows = [dict(zip(log.column_names, row, strict=True)) for row in hidden]
    made = {"items": catalog, "hidden": pa.Table.from_pylist(rows, HIDDEN)}
    sales = [{"item_id": item, "timestamp": time, "is_target": True} for item, time in guests]
    schema = pa.schema({"item_id": pa.string(), "timestamp": TIME, "is_target": pa.bool_()})
    made["guest_events"] = pa.Table.from_pylist(sales, schema)
    for role in ("is_target", "is_seen"):
        log = log.append_column(role, pa.array(is_purchase))
    return {name: stored(folder / name, t) for name, t in (made | {"interactions": log}).items()}


@pytest.fixture(scope="module")
def split(stage):
    def run(log, **settings):
        kind = "validation" if "served" in log else "test"
        return stage(SplitTask, {"split": settings, "seed": 0, "kind": kind}, log)

    return run


@pytest.fixture(scope="module")
def events():
    """Few users, days and items, so that ties and repeats are everywhere."""
    rng = random.Random(0)
    days = [rng.randrange(40) for _ in range(900)]
    return sorted(
        {(f"u{rng.randrange(90)}", f"i{rng.randrange(10 + d)}", at(86400 * d)) for d in days}
    )


@pytest.fixture(scope="module")
def log(events, tmp_path_factory):
    launches = {"early": at(0), "late": at(86400 * 39)}
    extra = ["unsold", "untitled", *launches]
    return make_log(tmp_path_factory.mktemp("log"), events, extra, ["untitled", "i0"], launches)


@pytest.fixture(scope="module")
def tested(split, log):
    return split(log, max_history=4)


def ids_of(found):
    return dict(rows_of(found["catalog"], "item", "item_id"))


def assert_queries_follow_the_protocol(found, events, allow_repeats=False):
    expected = queries_of(events, cut_of(events), allow_repeats)
    queries = rows_of(found["queries"], "user_id", "timestamp", "item_id", "is_cold")
    assert sorted(queries) == sorted(query[:4] for query in expected)
    return expected


def test_queries_follow_the_protocol_and_the_other_test_events_are_kept(tested, events):
    expected = assert_queries_follow_the_protocol(tested, events)
    counts = tables.read_counts(tested["counts"])
    reasons = Counter(reason for (reason,) in rows_of(tested["non_queries"], "reason"))
    assert at(counts["cut"] / 10**6) == cut_of(events)
    assert reasons["repeat"] == counts["no query: repeat"] > 0
    assert counts["training events"] + len(expected) + reasons.total() == len(events)


def test_a_moment_sees_all_earlier_events_and_none_of_its_own(tested, events):
    number = dict(rows_of(tested["catalog"], "item_id", "item"))
    earlier = {query[:2]: query[4] for query in queries_of(events, cut_of(events))}
    moments = tables.read(tested["moments"]).sort_by([(name, "ascending") for name in MOMENT_ORDER])
    for row, seen in zip(moments.to_pylist(), SeenSoFar().at(moments), strict=True):
        user, limit = row["user_id"], cut_of(events) if row["is_probe"] else row["timestamp"]
        before = sorted(
            (time, number[item]) for who, item, time in events if who == user and time < limit
        )
        assert set(seen) == {item for _, item in before}
        assert row["history"] == [item for _, item in before[-4:]]
        assert row["is_probe"] or earlier.pop((user, limit))
    assert not earlier


def test_training_holds_each_event_before_the_cut_once_and_no_other(tested, events):
    ids, pieces = ids_of(tested), rows_of(tested["sequences"], "user_id", "items", "previous")
    trained = Counter((user, ids[item]) for user, items, _ in pieces for item in items)
    assert trained == Counter(event[:2] for event in events if event[2] < cut_of(events))
    assert all(len(items) <= 4 and items[:-1] == previous[1:] for _, items, previous in pieces)
    popularity = dict(rows_of(tested["catalog"], "item_id", "events"))
    assert +Counter(popularity) == Counter(item for _, item in trained.elements())


def test_an_item_that_never_sold_is_a_cold_candidate(tested):
    assert ("unsold", True) in rows_of(tested["catalog"], "item_id", "is_cold")


def test_the_catalog_keeps_each_items_own_columns(tested):
    for item, title, attributes in rows_of(tested["catalog"], "item_id", "title", "attributes"):
        assert title in (None, f"Title {item}")
        assert attributes == [{"name": "code", "value": item}]


def test_validation_is_the_protocol_on_training_events_without_later_items(
    split, log, tested, events
):
    found = split(log | {"served": tested["counts"]})
    train = [event for event in events if event[2] < cut_of(events)]
    assert_queries_follow_the_protocol(found, train)
    assert set(ids_of(found).values()) == {item for _, item, _ in train} | {"early"}


def test_allowing_repeats_makes_them_queries_and_candidates(split, log, events):
    found = split(log, allow_repeats=True)
    assert_queries_follow_the_protocol(found, events, allow_repeats=True)
    assert not any(seen for (seen,) in rows_of(found["moments"], "newly_seen"))


def test_a_sample_of_the_users_keeps_their_queries_and_histories_whole(split, log, tested):
    found, moment = split(log, max_history=4, user_share=0.5), ("user_id", "timestamp", "is_probe")
    users = {user for (user,) in rows_of(found["queries"], "user_id")}
    assert 25 < len(users) < 60
    for name, columns in (
        ("queries", ("user_id", "timestamp", "item_id")),
        ("moments", (*moment, "history", "newly_seen", "targets")),
    ):
        kept = [row for row in rows_of(tested[name], *columns) if row[0] in users or row[2] is True]
        assert rows_of(found[name], *columns) == kept


def test_a_given_cut_and_types_of_event(split, tmp_path):
    """u1 is all before the cut and u2 all after. A view is history, and no bar to a purchase."""
    events = [("u1", "a", at(1)), ("u1", "b", at(2)), ("u2", "a", at(8)), ("u2", "b", at(9))]
    views = [("u1", "a", at(1)), ("u2", "c", at(10))]
    later = [views[1], ("u2", "c", at(11)), ("u2", "d", at(12))]
    log = make_log(tmp_path, events + later, views=views, hidden=[("u2", "d", at(3))])
    found = split(log, cut=at(5).isoformat())
    assert rows_of(found["sequences"], "user_id", "are_targets") == [("u1", [False, True])]
    assert rows_of(found["queries"], "user_id", "item_id") == [("u2", "b"), ("u2", "c")]
    assert rows_of(found["non_queries"], "item_id", "reason") == [
        ("a", "no earlier event"),
        ("c", "not a target"),
        ("d", "repeat"),
    ]
    ids, moments = ids_of(found), tables.read(found["moments"]).sort_by("timestamp").to_pylist()
    asked = [row for row in moments if not row["is_probe"]]
    assert [[ids[item] for item in row["history"]] for row in asked] == [["a"], ["a", "b", "c"]]
    assert [{ids[item] for item in row["newly_seen"]} for row in asked] == [{"a", "d"}, {"b"}]


def test_ties_go_by_hash_and_a_very_long_history_takes_linear_space(split, tmp_path):
    baskets = [(f"u{n}", item, at(0)) for n in range(600) for item in "abc"]
    heavy = [("heavy", f"i{n}", at(n)) for n in range(100_000)]
    found = split(make_log(tmp_path, baskets + heavy))
    ids, pieces = ids_of(found), rows_of(found["sequences"], "user_id", "items")
    last = Counter(ids[items[-1]] for user, items in pieces if user != "heavy")
    assert all(150 < last[item] < 250 for item in "abc")
    assert [ids[item] for item in range(50)] != sorted(ids[item] for item in range(50))
    moments = tables.read(found["moments"], ["history", "newly_seen"])
    assert len(moments) > 30_000
    assert moments.nbytes < 100 * len(heavy)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ([(user, item, at(5)) for user in "uv" for item in "ab"], "the same time"),
        ([(f"u{n}", "a", at(n)) for n in range(9)], "no earlier event: 3"),
    ],
)
def test_a_log_with_nothing_to_learn_or_ask_is_refused(split, tmp_path, events, cause):
    with pytest.raises(InputError, match=cause):
        split(make_log(tmp_path, events))


def test_pairs_are_titled_cold_items_after_real_training_histories(stage, log, tested, events):
    def sample(**settings):
        inputs = log | tested
        pairs = stage(SampleTask, {"sample": settings, "seed": 0}, inputs)["pairs"]
        return rows_of(pairs, "user_id", "timestamp", "history", "candidates")

    few, many = sample(max_queries=20), sample(max_queries=0, share=0.5)
    cold = {item for item, is_cold in rows_of(tested["catalog"], "item_id", "is_cold") if is_cold}
    assert len(few) == 20
    assert all(row in many for row in few)
    assert len(many) == pytest.approx(0.5 * (0.7 * len(events) - 90), rel=0.2)
    assert {item for *_, candidates in many for item in candidates} == cold - {"untitled"}
    for user, time, history, candidates in many:
        earlier = {item for who, item, then in events if who == user and then < time}
        assert time < cut_of(events)
        assert history and set(history) <= earlier - {"i0"}
        assert len(set(candidates)) == 4


def test_an_audit_asks_about_real_items_against_ones_that_the_user_could_have_had(
    stage, log, tested, events
):
    params = {"sample": {"candidates": 4, "history": 5}, "seed": 0, "queries": 150}
    found = stage(QuestionsTask, params, log | tested)["questions"]
    rows = tables.read(found).sort_by("order").to_pylist()
    is_cold = dict(rows_of(tested["catalog"], "item_id", "is_cold"))
    cold_queries = tables.read_counts(tested["counts"])["cold queries"]
    assert [row["is_cold"] for row in rows] == [True] * cold_queries + [False] * (
        150 - cold_queries
    )
    for row in rows:
        user, time, (real, *others) = row["user_id"], row["timestamp"], row["candidates"]
        had = {item for who, item, then in events if who == user and then <= time}
        earlier = {item for who, item, then in events if who == user and then < time}
        assert (user, real, time) in events
        assert set(row["history"]) <= earlier
        assert len(set(others) - had) == 3
        assert {is_cold[item] for item in others} == {is_cold[real]}
        assert "late" not in others or time >= at(86400 * 39)
