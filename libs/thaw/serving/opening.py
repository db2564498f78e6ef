"""Open a release's bundle. For a local folder this needs only the install for serving."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from thaw_core.data import mapping
from thaw_core.errors import InputError
from thaw_core.format import FORMAT
from thaw_core.nightly.bundle import BUNDLE, QUERY_ENCODER, SHARD, Bundle, HistoryShard

Encoder = Callable[[NDArray], NDArray]
"""From the items of one history, oldest first, to its query vector."""


@dataclass(frozen=True)
class OpenRelease:
    bundle: Bundle
    shards: list[HistoryShard] | None
    """None for a release of formats 1 to 3, which kept no histories."""
    encoder: Encoder | None
    now: datetime | None
    """The present that the user set for this release, if they did."""

    @classmethod
    def mapped(cls, folder: Path, now: datetime | None) -> Self:
        bundle, graph = mapping.load(folder, BUNDLE, Bundle), folder / QUERY_ENCODER
        names = sorted(file.stem for file in folder.glob(f"{SHARD}*.json"))
        shards = [mapping.load(folder, name, HistoryShard) for name in names]
        encoder = _onnx_encoder(graph, bundle.items.features.vectors) if graph.exists() else None
        return cls(bundle, shards, encoder, now)

    @property
    def lacks_encoder(self) -> bool:
        return self.encoder is None and self.bundle.items.features.vectors.shape[1] > 0


def _onnx_encoder(graph: Path, vectors: NDArray) -> Encoder:
    import onnxruntime  # a baseline needs none

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(graph.read_bytes(), options, ["CPUExecutionProvider"])
    return lambda items: session.run(None, {"history": vectors[items].astype(np.float64)})[0]


def open_releases(out: str | Path) -> tuple[OpenRelease, OpenRelease]:
    """The releases behind `recommendations` and `fallback`, which only a killed command parts."""
    if "://" not in str(out) and (found := _open_local(Path(out).expanduser())):
        return found
    try:
        from thaw.serving import stored
    except ModuleNotFoundError as error:
        raise InputError(
            f"The install for serving cannot load {out} (it lacks {error.name}): give it a local "
            "folder in which this version of thaw has published a baseline, `default` or a sasrec "
            "run, or use the full install."
        ) from error
    return stored.open_releases(out)


def _open_local(root: Path) -> tuple[OpenRelease, OpenRelease] | None:
    """None unless both releases have a whole bundle, of a format that this version knows."""
    manifests, opened = [_manifest(root, name) for name in ("recommendations", "fallback")], []
    for manifest in manifests[: 1 + (manifests[0] != manifests[1])]:
        if "bundle" not in manifest.get("tables", ()) or manifest["format"] > FORMAT:
            return None
        files = (root / "tables" / manifest["tables"]["bundle"][0]).glob(f"*/{BUNDLE}.json")
        if (file := next(files, None)) is None:
            return None
        now = manifest["now"] and datetime.fromisoformat(manifest["now"])
        opened.append(OpenRelease.mapped(file.parent, now))
    return None if any(each.lacks_encoder for each in opened) else (opened[0], opened[-1])


def _manifest(root: Path, table: str) -> dict[str, Any]:
    """As `Workspace.release_behind`, from the JSON of the table's log, since deltalake is large."""
    file = root / "release.json"
    for commit in sorted(
        (root / "tables" / table / "_delta_log").glob("[0-9]*.json"), reverse=True
    ):
        actions = (
            json.loads(line) for line in commit.read_bytes().splitlines() if b'"txn"' in line
        )
        transactions = [action["txn"] for action in actions if "txn" in action]
        if numbers := [each["version"] for each in transactions if each["appId"] == "thaw-release"]:
            named = root / "releases" / f"{numbers[0]}.json"
            file = named if named.exists() else file
            break
    return json.loads(file.read_bytes()) if file.is_file() else {}
