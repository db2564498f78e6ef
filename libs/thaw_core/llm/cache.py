"""Every answer that the LLM has given, stored by the content of its question.

Actors write immutable files into the table's folder. One process commits them, as they arrive
and again at its next start, so an answer is safe as soon as its file is.
"""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.hashing import digest
from thaw_core.format import FORMAT
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Judge

ANSWERS = pa.schema(
    {
        **dict.fromkeys(["key", "judge", "model", "revision", "asking"], pa.string()),
        **dict.fromkeys(["value", "mass", "tokens", "seconds"], pa.float64()),
    }
)
WORDING_VERSION = 1
"""Raise it with any change to how a question becomes a prompt."""
MAX_MAGNITUDE = 9000
"""A larger value was computed by thaw 0.3.1 from a server's -9999, and is not read."""
_ABOUT_SPEED = re.compile("memory|max_num|eager|offload|swap|caching|chunked|parallel")


class CachedResponse(NamedTuple):
    value: float
    """A title's log-likelihood, or the log-odds of the letter A."""
    mass: float
    """The sum of the probabilities of a title's tokens, or A's share of the two letters'.

    thaw 0.3.1 stored 0 for the letters.
    """
    tokens: float
    seconds: float
    """Like `tokens`, its share of what the call cost."""


def identity(judge: Judge) -> str:
    """Everything besides the titles that decides an answer. Local engines agree, so they share."""
    other = "choice_template" if judge.asking == "lift" else "lift_template"
    options = {name: v for name, v in judge.vllm_options.items() if not _ABOUT_SPEED.search(name)}
    settings = judge.model_dump(exclude={"engine", "vllm_options", "server_options", other})
    if judge.url and judge.server_options:
        options |= {"server": judge.server_options}
    return digest([WORDING_VERSION, settings, options])


class ResponseCache:
    """One judge's answers, as they were when `refresh` was last called, and those added here."""

    def __init__(self, path: str, judge: Judge) -> None:
        self.path, self.judge, self.identity = path, judge, identity(judge)
        self._reads_unchecked = True
        self.refresh()

    def refresh(self) -> None:
        snapshot, mine = tables.latest(self.path), pc.field("judge") == self.identity
        mine &= pc.abs(pc.field("value")) < MAX_MAGNITUDE
        columns = ["key", *CachedResponse._fields]
        rows = tables.read(snapshot, columns, mine) if snapshot else ANSWERS.empty_table()
        rows = rows.append_column("is_unchecked", pc.equal(rows["mass"], 0))
        rows = rows.sort_by([(name, "ascending") for name in ("key", "is_unchecked", "value")])
        self._keys = rows["key"].to_numpy().astype("S24")
        self._stored = np.column_stack([rows[name].to_numpy() for name in CachedResponse._fields])
        self._added: dict[str, CachedResponse] = {}

    def key(self, history: Sequence[str], option: Sequence[str]) -> str:
        return digest([self.identity, history, option])

    def get(self, key: str) -> CachedResponse | None:
        row = np.searchsorted(self._keys, key.encode())
        if row < len(self._keys) and self._keys[row] == key.encode():
            answer = CachedResponse(*self._stored[row].tolist())
            if self._reads_unchecked or not self.is_unchecked(answer):
                return answer
        return self._added.get(key)

    def is_unchecked(self, answer: CachedResponse) -> bool:
        """Whether thaw 0.3.1 stored these letters' odds, perhaps from a model that was thinking."""
        return self.judge.asking == "choice" and answer.mass == 0

    def ignore_unchecked(self) -> None:
        self._reads_unchecked = False

    def add(self, answers: dict[str, CachedResponse]) -> StoredPath:
        """Write these answers as a file of the table, for `commit`."""
        self._added |= answers
        shared = self.judge.model_dump(include={"model", "revision", "asking"})
        rows = [
            {"key": key, "judge": self.identity} | shared | answer._asdict()
            for key, answer in answers.items()
        ]
        path = StoredPath(self.path) / f"answers-{uuid4()}.parquet"
        path.write_parquet(pa.Table.from_pylist(rows, ANSWERS))
        return path


def commit(path: str, files: list[StoredPath] | None = None) -> None:
    """Add these files to the table, or by default all that have been written and not added."""
    folder = StoredPath(path)
    if files is None:
        snapshot, written = tables.latest(path), {file.base_name for file in folder.entries()}
        written -= set(tables.dataset(snapshot).files if snapshot else ())
        files = [folder / name for name in written if re.fullmatch(r"answers-.*\.parquet", name)]
    if files:
        tables.commit_files(folder, files, ANSWERS, "append", json.dumps({"format": FORMAT}))
