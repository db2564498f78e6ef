"""How long each step took when it last ran, kept in the folder's `timings.json`."""

import json
from collections.abc import Iterable

from thaw.runtime.workspace import Workspace


def read(workspace: Workspace) -> dict[str, float | None]:
    """Return the seconds by step label. A step that has started and not finished has None."""
    return json.loads((workspace.path / "timings.json").read() or "{}")


def record(workspace: Workspace, finished: dict[str, float], running: Iterable[str]) -> None:
    """Add the durations of finished steps, and say which steps are running now."""
    ended = {label: took for label, took in read(workspace).items() if took is not None}
    seconds = ended | finished | dict.fromkeys(running)
    (workspace.path / "timings.json").write(json.dumps(seconds, indent=1))
