"""A Delta table that caches every LLM response under a hash of its question.

Actors write immutable Parquet files into the table's folder. One process commits them as they
arrive, and at its next start commits any that it had not. So a response is safe as soon as its file
is written.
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
PROMPT_VERSION = 1
"""Part of every cache key. Raise it with any change to how a question becomes a prompt."""
MAX_MAGNITUDE = 9000
"""Larger values are ignored: thaw 0.3.1 computed them from a server's placeholder of -9999."""
_SPEED_ONLY_OPTION = re.compile("memory|max_num|eager|offload|swap|caching|chunked|parallel")


class CachedResponse(NamedTuple):
    """The LLM's response for one option of a question."""

    value: float
    """For `lift`, the title's log-likelihood. For `choice`, the log-odds of the letter A."""
    mass: float
    """For `lift`, the summed probabilities of the title's tokens. For `choice`, P(A) / P(A or B).

    thaw 0.3.1 stored 0 for `choice`.
    """
    tokens: float
    """This response's share of the tokens that its backend call read."""
    seconds: float
    """This response's share of the call's duration."""


def identity(judge: Judge) -> str:
    """Hash every setting that can change a response.

    `judge.engine` is left out: transformers and vLLM give the same scores, so they share a cache.
    """
    unused_template = "choice_template" if judge.asking == "lift" else "lift_template"
    options = {
        name: v for name, v in judge.vllm_options.items() if not _SPEED_ONLY_OPTION.search(name)
    }
    settings = judge.model_dump(
        exclude={"engine", "vllm_options", "server_options", unused_template}
    )
    if judge.url and judge.server_options:
        options |= {"server": judge.server_options}
    return digest([PROMPT_VERSION, settings, options])


class ResponseCache:
    """One judge's responses: those committed by the last `refresh`, plus those added since."""

    def __init__(self, path: str, judge: Judge) -> None:
        self.path, self.judge, self.identity = path, judge, identity(judge)
        self._reads_unchecked = True
        self.refresh()

    def refresh(self) -> None:
        """Load this judge's committed responses into memory."""
        snapshot, is_wanted = tables.latest(self.path), pc.field("judge") == self.identity
        is_wanted &= pc.abs(pc.field("value")) < MAX_MAGNITUDE
        columns = ["key", *CachedResponse._fields]
        rows = tables.read(snapshot, columns, is_wanted) if snapshot else ANSWERS.empty_table()
        rows = rows.append_column("is_unchecked", pc.equal(rows["mass"], 0))
        rows = rows.sort_by([(name, "ascending") for name in ("key", "is_unchecked", "value")])
        self._keys = rows["key"].to_numpy().astype("S24")
        self._stored = np.column_stack([rows[name].to_numpy() for name in CachedResponse._fields])
        self._added: dict[str, CachedResponse] = {}

    def key(self, history: Sequence[str], option: Sequence[str]) -> str:
        """Return the cache key for one option after one history."""
        return digest([self.identity, history, option])

    def get(self, key: str) -> CachedResponse | None:
        """Return the cached response, or None if there is none that can be used."""
        row = np.searchsorted(self._keys, key.encode())
        if row < len(self._keys) and self._keys[row] == key.encode():
            answer = CachedResponse(*self._stored[row].tolist())
            if self._reads_unchecked or not self.is_unchecked(answer):
                return answer
        return self._added.get(key)

    def is_unchecked(self, answer: CachedResponse) -> bool:
        """Whether this is a `choice` response from thaw 0.3.1.

        That version did not check that the model's first token was its answer, so the value may
        come from the start of a reasoning trace.
        """
        return self.judge.asking == "choice" and answer.mass == 0

    def ignore_unchecked(self) -> None:
        """Treat all stored responses that are `is_unchecked` as missing from now on."""
        self._reads_unchecked = False

    def add(self, answers: dict[str, CachedResponse]) -> StoredPath:
        """Cache responses by key, and return the new file, which `commit` adds to the table."""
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
    """Append response files to the table. By default, all that are not committed yet."""
    folder = StoredPath(path)
    if files is None:
        snapshot, written = tables.latest(path), {file.base_name for file in folder.entries()}
        written -= set(tables.dataset(snapshot).files if snapshot else ())
        files = [folder / name for name in written if re.fullmatch(r"answers-.*\.parquet", name)]
    if files:
        tables.commit_files(folder, files, ANSWERS, "append", json.dumps({"format": FORMAT}))
