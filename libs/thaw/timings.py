"""How long each step took when it last ran. One that has begun and not ended has no time."""

import json

from thaw.workspace import Workspace
from thaw_core.files import replacing


def read(workspace: Workspace) -> dict[str, float | None]:
    path = workspace.path / "timings.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def record(workspace: Workspace, label: str, seconds: float | None) -> None:
    ended = {other: took for other, took in read(workspace).items() if took is not None}
    with replacing(workspace.path / "timings.json") as draft:
        draft.write_text(json.dumps(ended | {label: seconds}, indent=1))
