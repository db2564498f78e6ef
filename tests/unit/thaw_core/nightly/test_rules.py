"""Rules and variety, against a plain reading of them, and a stored bundle against the replay."""

from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nightly_shop import OPEN_DAYS, TOPICS, Shop, attributes, ranker_of, statistics_of

from thaw_core.data import mapping
from thaw_core.data.catalog import Catalog
from thaw_core.data.schemas import ATTRIBUTES
from thaw_core.data.times import DAY
from thaw_core.errors import InputError
from thaw_core.io.readers.attribute_cells import read_values
from thaw_core.nightly import lists, publishing, shortlists
from thaw_core.nightly.bundle import Bundle, Holdout
from thaw_core.nightly.catalogs import attributes_of, families_of
from thaw_core.nightly.exposure import POLICIES, ExposurePolicy
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.reasons import REASONS, explain
from thaw_core.nightly.rules import CatalogRules
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings import Rules

END = OPEN_DAYS * DAY
COUNTRIES = (("de",), ("FR",), ("UK", "FR"), (), ("Mars",), ("de|fr",))


@cache
def world():
    shop = Shop(users=120, sold=160, unsold=24)
    rows = statistics_of(shop.events, END)
    return (
        shop,
        shop.statistics(rows),
        shop.statistics().finished([rows]),
        attributes_of(shop.catalog.rows),
    )


@cache
def requests(allow_repeats=False):
    return world()[0].batch(END, allow_repeats).take(np.arange(len(COUNTRIES)))


def split(*cells):
    return {value.strip().lower() for cell in cells for value in cell.split("|")} - {""}


def values(item, column):
    return split(
        {name.lower(): cell for name, cell in world()[0].cells[item].items()}[column.lower()]
    )


def is_allowed(rules, item, country):
    for wanted, conditions in ((True, rules.keep), (False, rules.drop)):
        for rule in conditions:
            given_values = split(*(rule.values or country))
            if not given_values and rule.strict:
                return False
            if given_values and bool(given_values & values(item, rule.column)) != wanted:
                return False
    return f"i{item}" not in rules.blocked


def is_within_caps(rules, items):
    return all(
        count <= cap.max
        for cap in rules.caps
        for count in Counter(v for item in items for v in values(item, cap.column)).values()
    )


ids = st.integers(0, 200).map("i{}".format)
conditions = st.lists(
    st.one_of(
        st.fixed_dictionaries(
            {
                "column": st.just("topic"),
                "values": st.sets(st.sampled_from(TOPICS), min_size=2).map(sorted),
            }
        ),
        st.fixed_dictionaries(
            {"column": st.just("BRAND"), "values": st.just(["B1", "b2", "none"])}
        ),
        st.fixed_dictionaries(
            {"column": st.just("sold in"), "user": st.just("country"), "strict": st.booleans()}
        ),
    ),
    max_size=2,
)
any_rules = st.builds(
    Rules,
    keep=conditions,
    drop=conditions.map(lambda found: found[:1]),
    caps=st.lists(
        st.fixed_dictionaries(
            {"column": st.sampled_from(["topic", "brand", "sold in"]), "max": st.integers(1, 6)}
        ),
        max_size=2,
    ),
    blocked=st.lists(ids, max_size=20),
    pinned=st.lists(st.fixed_dictionaries({"item": ids, "rank": st.integers(1, 12)}), max_size=3),
)
policies = st.sampled_from([*POLICIES, ExposurePolicy(max_share=0.3, is_exact=True)])


def ruled(rules, run="default", policy=None, per_family=0, allow_repeats=False):
    """The replay's ranker under these rules, and a request from each of COUNTRIES."""
    shop, items, _, index = world()
    applied = CatalogRules.of(rules, index, shop.features.ids)
    policy = policy if policy and run == "default" else ExposurePolicy()
    parameters = ranker_of(items, run, allow_repeats).parameters.model_copy(
        update={"policy": policy, "per_family": per_family, "allow_repeats": allow_repeats}
    )
    batch = requests(allow_repeats)
    asked = [
        each._replace(allowed=applied.allowed_for((country,)))
        for each, country in zip(batch.requests, COUNTRIES, strict=True)
    ]
    return NightlyRanker(parameters, items, applied, families_of(shop.catalog, None)), replace(
        batch, requests=asked
    )


def bundle_of(ranker):
    items = world()[2]
    served = publishing.stored(ranker.parameters, items, ranker.rules)
    fallback = publishing.fallback_of(served, items)
    return Bundle("r1", 10, 50, items, ranker.rules, ranker.families, served, fallback, None)


def listed(found):
    return [row[row != NO_ITEM].tolist() for row in found.items]


@given(
    any_rules,
    st.sampled_from(["default", "item-knn"]),
    policies,
    st.integers(0, 3),
    st.integers(1, 40),
)
def test_no_list_breaks_a_rule_and_none_is_shorter_than_it_must_be(
    rules, run, policy, per_family, k
):
    ranker, batch = ruled(rules, run, policy, per_family)
    found = ranker.lists(batch, k)
    np.testing.assert_array_equal(found.items, ranker.lists(batch, 50).items[:, :k])
    for row, (items, country) in enumerate(zip(listed(found), COUNTRIES, strict=True)):
        allowed = {n for n in range(world()[0].size) if is_allowed(rules, n, country)} - set(
            batch.seen[row]
        )
        assert len(set(items)) == len(items)
        assert allowed.issuperset(items)
        assert is_within_caps(rules, items)
        assert (np.diff(found.scores[row, : len(items)]) <= 0).all()
        if len(items) < k:
            assert not any(is_within_caps(rules, [*items, n]) for n in allowed - set(items))
        first = min(rules.pinned, key=lambda pin: pin.rank, default=None)
        if first and int(first.item[1:]) in allowed and first.rank <= len(items) == k:
            assert items.index(int(first.item[1:])) < first.rank


@settings(max_examples=25)
@given(any_rules, st.integers(0, 3), st.booleans())
def test_a_list_is_the_greedy_choice_from_the_whole_catalog(rules, per_family, allow_repeats):
    """So fetching only a few candidates at a time changes nothing."""
    rules = rules.model_copy(update={"pinned": ()})
    ranker, batch = ruled(rules, per_family=per_family, allow_repeats=allow_repeats)
    scores, titles = ranker.scorer(batch).scores().values, world()[0].catalog.titles
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lists, "_REFILL", 2)
        found = listed(ranker.lists(batch, 25))
    for items, row, request in zip(found, scores, batch.requests, strict=True):
        expected, is_varied = [], per_family > 0
        left = [n for n in np.argsort(-row, kind="stable").tolist() if np.isfinite(row[n])]
        while len(expected) < 25 and (
            left := [n for n in left if n not in expected and is_within_caps(rules, [*expected, n])]
        ):
            room, counts = (
                per_family * (len(expected) // 10 + 1),
                Counter(titles[n] for n in expected),
            )
            varied = [n for n in left if counts[titles[n]] < room or n in request.bought[0]]
            is_varied = is_varied and bool(varied)
            expected.append(varied[0] if is_varied else left[0])
        assert items == expected


@settings(max_examples=20)
@given(any_rules, policies, st.integers(0, 3))
def test_a_stored_bundle_gives_each_user_alone_the_replays_list(rules, policy, per_family):
    ranker, batch = ruled(rules, "default", policy, per_family)
    with TemporaryDirectory() as folder:
        mapping.save(Path(folder), "bundle", bundle_of(ranker), Bundle)
        bundle = mapping.load(Path(folder), "bundle", Bundle)
    together = bundle.answer(batch, np.zeros(len(batch), bool), 10)
    np.testing.assert_array_equal(together.lists.items, ranker.lists(batch, 10).items)
    for row, country in enumerate(COUNTRIES):
        alone = batch.take([row])
        alone.requests[0] = alone.requests[0]._replace(allowed=bundle.rules.allowed_for((country,)))
        answer = bundle.answer(alone, np.zeros(1, bool), 10)
        assert answer.lists.items[0].tolist() == together.lists.items[row].tolist()
        assert answer.reasons.items[0].tolist() == together.reasons.items[row].tolist()


@pytest.mark.parametrize("policy", POLICIES)
def test_new_items_stay_within_a_limit_and_a_trial_is_never_first(policy):
    ranker, batch = ruled(Rules(), policy=policy)
    found, plain = ranker.lists(batch, 25).items, ruled(Rules())[0].lists(batch, 1).items
    assert ranker.is_new[found].sum(axis=1).max() <= np.ceil(policy.max_share * 25)
    assert policy.is_limited or (found[:, :1] == plain).all()


def test_a_family_is_the_catalogs_column_or_else_the_start_of_the_title():
    titles = ["LUNCH BAG RED", "Lunch  bag, blue", "Lunch box", None, ""]
    assert_groups(families_of(Catalog(pa.table({"title": titles})), None), [0, 0, 1, -1, -1])
    cells = pa.array(
        [attributes({"Item_Group_ID": v, "maker": "x"}) for v in ("7", "8", "7", "", "8")],
        ATTRIBUTES,
    )
    catalog = Catalog(pa.table({"title": titles, "attributes": cells}))
    assert_groups(families_of(catalog, None), [0, 1, 0, -1, 1])
    assert_groups(families_of(catalog, "maker"), [0] * 5)


def assert_groups(found, expected):
    assert (found < 0).tolist() == [n < 0 for n in expected]
    assert np.array_equal(found[:, None] == found, np.equal.outer(expected, expected))


def test_a_rule_that_matches_nothing_is_named():
    def check(**rules):
        ranker, _ = ruled(Rules(**rules))
        return list(ranker.rules.check(ranker.items.features.ids, None))

    assert check(keep=[{"column": "Brand ", "values": ["B1"]}], blocked=["i1"]) == []
    assert "'b9'" in check(drop=[{"column": "brand", "values": ["b1", "b9"]}])[0]
    assert "'I1'" in check(pinned=[{"item": "I1"}])[0]
    with pytest.raises(InputError, match="'brnad': did you mean 'brand'"):
        check(caps=[{"column": "brnad", "max": 1}])


@pytest.mark.parametrize("run", ["default", "item-knn", "repeat"])
def test_a_reason_names_the_signals_without_which_the_item_loses_most(run):
    ranker, batch = ruled(
        Rules(pinned=[{"item": "i150", "rank": 2}]),
        run,
        ExposurePolicy(level=0.2),
        allow_repeats=True,
    )
    found = ranker.lists(batch, 20)
    reasons, losses = explain(ranker, batch, found), {}
    for reason in {signal.reason for signal in ranker.signals}:
        only = ranker.parameters.model_copy(
            update={"signals": [s for s in ranker.signals if s.reason == reason]}
        )
        part = NightlyRanker(only, ranker.items).scorer(batch).sums(slice(None))
        losses[reason] = part - part[:, :64].mean(axis=1, keepdims=True)
    for (row, slot), item in np.ndenumerate(found.items):
        said, liked = REASONS[reasons.codes[row, slot]], reasons.items[row, slot]
        expected = ["", "new", "pinned"][found.placed[row, slot]]
        assert said == (expected or max(losses, key=lambda reason: losses[reason][row, item]))
        assert (liked in batch.recent[row]) == (said == "like")
    assert (found.items[:, 1] == 150).all()
    assert len(set(reasons.codes.flat)) >= 3


def test_like_names_the_item_of_the_history_that_the_listed_one_resembles():
    items = world()[1]
    mixed = Shop(users=120, sold=160, unsold=24)
    mixed.events = [(0, 0, 1), (0, 1, 1), (0, 2, 1)]  # coffee, tent and puppy, in one order
    ranker, batch = ranker_of(items), mixed.batch(END)
    found = ranker.lists(batch, 20)
    reasons = explain(ranker, batch, found)
    is_like = (reasons.items != NO_ITEM) & (found.items % 8 < 3)
    assert is_like.sum() >= 10
    assert (reasons.items[is_like] == found.items[is_like] % 8).all()


def test_the_holdout_is_a_stable_share_that_a_larger_one_contains():
    users = [f"u{n}" for n in range(4000)]
    small, large, other = (
        {*filter(Holdout(*each, None).has, users)} for each in ((0.1, 0), (0.3, 0), (0.1, 1))
    )
    assert len(small) == pytest.approx(400, abs=60)
    assert small < large
    assert len(small & other) < 80
    assert sorted(small, key=users.index)[:3] == FIRST_HELD_OUT


FIRST_HELD_OUT = ["u7", "u16", "u22"]
"""A running A/B test depends on these never changing."""


@pytest.mark.parametrize(
    "rules",
    [
        Rules(),
        Rules(
            keep=[{"column": "sold in", "user": "country"}],
            caps=[{"column": "topic", "max": 2}],
            pinned=[{"item": "i3"}],
        ),
    ],
)
def test_an_index_finds_the_exact_lists_from_a_part_of_the_catalog(rules, monkeypatch):
    monkeypatch.setattr(shortlists, "BESTSELLERS", 64)
    shop = Shop(users=200, sold=2400, unsold=800)
    items, batch = shop.statistics().finished([statistics_of(shop.events, END)]), shop.batch(END)
    batch = batch.take(np.random.default_rng(0).permutation(len(batch)))
    applied = CatalogRules.of(rules, attributes_of(shop.catalog.rows), shop.features.ids)
    batch.requests[::3] = [
        r._replace(allowed=applied.allowed_for((("FR",),))) for r in batch.requests[::3]
    ]
    served = publishing.stored(ranker_of(items, level=0.2).parameters, items, applied)
    exact = Bundle(
        "r1", 10, 50, items, applied, families_of(shop.catalog, None), served, served, None
    )
    indexed, recall = publishing.with_index(exact, batch)
    found, wanted = (each.ranker.lists(batch, 10) for each in (indexed, exact))
    assert np.mean(
        [len({*a} & {*b}) for a, b in zip(found.items[1::2], wanted.items[1::2], strict=True)]
    ) / 10 == pytest.approx(recall)
    assert recall > 0.97
    assert indexed.served.refresh.shortlister.size <= 1024
    for row in range(0, 200, 25):
        assert (
            indexed.ranker.lists(batch.take([row]), 4).items[0].tolist()
            == found.items[row, :4].tolist()
        )


@pytest.mark.parametrize(
    ("cell", "value"), [("2.50", "2.50"), ("2.50", 2.5), ("3.0", 3), ("TRUE", True), ("a|1.0", "1")]
)
def test_a_rule_matches_a_value_however_the_file_and_the_rule_spell_it(cell, value):
    cells = [[{"name": "x", "value": each} for each in read_values(text)] for text in (cell, "007")]
    index = attributes_of(pa.table({"attributes": pa.array(cells, ATTRIBUTES)}))
    (rule,) = Rules(keep=[{"column": "x", "values": [value]}]).keep
    assert index.having("x", rule.values).tolist() == [True, False]
