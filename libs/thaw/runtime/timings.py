"""How long each step took when it last ran. One that has begun and not ended has no time."""

import json

from thaw.runtime.workspace import Workspace


def read(workspace: Workspace) -> dict[str, float | None]:
    return json.loads((workspace.path / "timings.json").read() or "{}")


def record(workspace: Workspace, label: str, seconds: float | None) -> None:
    ended = {other: took for other, took in read(workspace).items() if took is not None}
    (workspace.path / "timings.json").write(json.dumps(ended | {label: seconds}, indent=1))
