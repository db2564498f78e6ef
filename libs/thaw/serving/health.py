"""The state of a served folder in a few figures, for alerting."""

from datetime import UTC, datetime, timedelta
from itertools import groupby
from typing import Any

from pydantic import BaseModel

from thaw.runtime import failures
from thaw.runtime.workspace import Workspace
from thaw.serving.manifest import LAST_MANIFEST, Release
from thaw_core.io import profile_rows, tables


class Health(BaseModel):
    """docs/operations.md describes each key. Raise `format` if one is removed or changes."""

    format: int = 1
    is_running: bool
    release: str | None = None
    published_at: datetime | None = None
    run: str | None = None
    fitted_at: datetime | None = None
    model_age_days: float | None = None
    last_event: datetime | None = None
    users: int | None = None
    coverage: float | None = None
    filled_share: float | None = None
    new_item_share: float | None = None
    changed_share: float | None = None
    scored_release: str | None = None
    hit_rate: float | None = None
    scored_events: int | None = None
    holdout_hit_rate: float | None = None
    holdout_scored_events: int | None = None
    last_failure: failures.Failure | None


def health(workspace: Workspace) -> Health:
    figures = {}
    if release := workspace.release:
        figures = _of_release(workspace, release) | _of_monitoring(workspace, release)
    return Health(is_running=workspace.is_busy, last_failure=failures.latest(workspace), **figures)


def scorings(workspace: Workspace, release: Release) -> list[dict[bool, dict[str, Any]]]:
    """The rows of `monitoring` for each replaced release, oldest first, by `is_holdout`."""
    if "monitoring" not in release.tables:
        return []
    rows = tables.read(workspace.snapshot(release.tables["monitoring"])).to_pylist()
    nights = groupby(rows, lambda row: (row["release"], row["scored_at"]))
    return [{row["is_holdout"]: row for row in night} for _, night in nights]


def _of_release(workspace: Workspace, release: Release) -> dict[str, Any]:
    (published,) = tables.read(workspace.snapshot(release.tables["published"])).to_pylist()
    known = tables.read_counts(workspace.snapshot(release.tables["profile"]))[profile_rows.USERS]
    manifest, users = workspace.path / LAST_MANIFEST, published["users"]
    return {
        "release": published.get("release") or release.id or None,
        "published_at": release.published_at or manifest.system.get_file_info(manifest.key).mtime,
        "run": release.fit.run,
        "fitted_at": release.fit.fitted_at,
        "model_age_days": round((datetime.now(UTC) - release.fit.fitted_at) / timedelta(1), 2),
        "last_event": release.last_event,
        "users": users,
        # Users with no event may have a list too.
        "coverage": min(1, users / known),
        "filled_share": published["slots"] / max(1, users * published["k"]),
        "new_item_share": published["new_share"],
    }


def _of_monitoring(workspace: Workspace, release: Release) -> dict[str, Any]:
    """The last change of the lists, and the last hit rates for which there were new events."""
    figures: dict[str, Any] = {}
    for night in scorings(workspace, release):
        served, held_out = night.get(False, {}), night.get(True, {})
        figures["changed_share"] = (served or held_out)["changed_share"]
        if any(row["events"] for row in night.values()):
            figures |= {
                "scored_release": (served or held_out)["release"],
                "hit_rate": served.get("hit_rate"),
                "scored_events": served.get("events"),
                "holdout_hit_rate": held_out.get("hit_rate"),
                "holdout_scored_events": held_out.get("events"),
            }
    return figures
