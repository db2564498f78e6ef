"""Read what an audit found, and tell whether an earlier one still stands."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.hashing import digest
from thaw_core.data.schemas import AUDIT_SCOPE
from thaw_core.llm.cache import identity
from thaw_core.stages.specs.training import AuditTask
from thaw_core.stages.tables import AuditTable

SAMPLED_ITEMS = 1000
MAX_NEW_SHARE = 0.25
"""An audit stands until this share of the catalog is new to it."""


class AuditVerdict(NamedTuple):
    beats_chance: bool
    adds: bool
    """Whether the LLM also tells the trained model something that it does not know."""


def read_verdict(audit: AuditTable) -> AuditVerdict:
    """The verdict on the main LLM. With nothing to ask about, it fails both tests."""
    rows = audit.read(where=pc.field("judge") == "llm")
    return AuditVerdict(*(any(rows[name].to_pylist()) for name in AuditVerdict._fields))


def audit_scope(task: AuditTask) -> pa.Table:
    """What this audit is of: its judge and questions, and a sample of its catalog."""
    params, (main, *_) = task.params, task.params.judges
    asked = [identity(main.judge), main.queries, params.sample.candidates, params.sample.history]
    # A catalog is in hash order, so its first items are a sample that stays as it grows.
    items = task.inputs.catalog.read(["item_id"], pc.field("item") < SAMPLED_ITEMS)
    return pa.table([[digest(asked)], [items["item_id"].to_pylist()]], schema=AUDIT_SCOPE)


def earlier_audit_stands(task: AuditTask) -> bool:
    """Whether the last release found this judge to add nothing, on much the same catalog."""
    audit, scope = task.inputs.earlier_audit, task.inputs.earlier_scope
    if not audit or not scope or not audit.dataset().count_rows() or read_verdict(audit).adds:
        return False
    (then,), (now,) = scope.read().to_pylist(), audit_scope(task).to_pylist()
    new = set(now["items"]) - set(then["items"])
    return then["judge"] == now["judge"] and len(new) < MAX_NEW_SHARE * len(now["items"])
