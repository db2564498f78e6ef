"""How long each step took when it last ran, kept in the folder's `timings.json`."""

import json

from thaw.runtime.workspace import Workspace


def read(workspace: Workspace) -> dict[str, float | None]:
    """Return the seconds by step label. A step that has started and not finished has None."""
    return json.loads((workspace.path / "timings.json").read() or "{}")


def record(workspace: Workspace, label: str, seconds: float | None) -> None:
    """Record a step's duration, or with None its start. Other unfinished steps are dropped."""
    ended = {other: took for other, took in read(workspace).items() if took is not None}
    (workspace.path / "timings.json").write(json.dumps(ended | {label: seconds}, indent=1))
