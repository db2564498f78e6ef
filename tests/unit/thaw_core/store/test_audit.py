"""When the last release's audit spares a refit its own."""

import pytest
from making import make_task, stored

from thaw_core.settings import Sample
from thaw_core.stages.specs.training import AuditTask
from thaw_core.store.audit import audit_scope, earlier_audit_stands


def auditing(folder, items, judge, earlier):
    catalog = {"item": range(items), "item_id": [f"i{n}" for n in range(items)]}
    judges = [{"name": "llm", "judge": judge, "queries": 9}]
    names = ("questions", "catalog", "text_vectors", "counts", "served")
    inputs = dict.fromkeys(names, stored(folder / "catalog", catalog)) | earlier
    return make_task(folder, AuditTask, {"judges": judges, "sample": Sample(), "seed": 0}, inputs)


@pytest.mark.parametrize(
    ("adds", "items", "judge", "stands"),
    [
        (False, 130, {}, True),
        (False, 140, {}, False),
        (False, 100, {"revision": "later"}, False),
        (True, 100, {}, False),
    ],
)
def test_it_stands_if_the_same_judge_added_nothing_on_a_like_catalog(
    tmp_path, adds, items, judge, stands
):
    first = auditing(tmp_path / "first", 100, {}, {})
    assert not earlier_audit_stands(first)
    verdict = {"judge": ["llm"], "beats_chance": [True], "adds": [adds]}
    earlier = {
        "earlier_audit": stored(tmp_path / "audit", verdict),
        "earlier_scope": stored(tmp_path / "scope", audit_scope(first)),
    }
    assert earlier_audit_stands(auditing(tmp_path / "next", items, judge, earlier)) == stands
