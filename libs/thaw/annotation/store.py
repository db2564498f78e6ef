"""Store reviewers' answers in SQLite.

Each answer names its own items, so it stays valid when the tasks change. No row is ever deleted: an
answer that is undone or replaced gets an `undone_at`. Reviewers' names are stored as typed, and
compared by `reviewer_key`.
"""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from thaw.runtime.workspace import Workspace
from thaw_core.errors import InputError
from thaw_core.similarity.votes import Vote, reviewer_key

STORE_FORMAT = 1
"""The `user_version` of review.sqlite. It is separate from the output folder's format."""

_TABLES = f"""
create table if not exists votes (
    id integer primary key, task text not null, reviewer text not null, labelled_by text not null,
    query text not null, candidates text not null, choice text, at text not null, undone_at text
);
create unique index if not exists once on votes (labelled_by, reviewer, task)
    where undone_at is null;
pragma user_version = {STORE_FORMAT};
"""
_UNDO = """
update votes set undone_at = :at
where task = :task and labelled_by = :labelled_by and undone_at is null
    and reviewer_key(reviewer) = reviewer_key(:reviewer)
"""
# thaw 0.3 kept an answer for each spelling of a name. Only the latest one counts.
_SELECT_CURRENT = """
select * from votes where id in (
    select max(id) from votes where undone_at is null
    group by labelled_by, reviewer_key(reviewer), task
) order by id
"""


class VoteStore:
    """The review.sqlite file of a local output folder. A database error raises `InputError`."""

    def __init__(self, workspace: Workspace) -> None:
        if workspace.path.is_remote:
            raise InputError(
                f"Reviewers' answers cannot be kept on S3: copy {workspace.path} to this machine, "
                "as with aws s3 sync, and review the copy."
            )
        self.path = Path(workspace.path.text, "review.sqlite")

    def create(self) -> None:
        with self._transaction() as database:
            database.executescript(_TABLES)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        """Open the database for one transaction, which is synced to disk when the block ends."""
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                database.row_factory = sqlite3.Row
                database.create_function("reviewer_key", 1, reviewer_key, deterministic=True)
                database.execute("pragma synchronous = extra")
                if (stored := database.execute("pragma user_version").fetchone()[0]) > STORE_FORMAT:
                    raise InputError(f"{self.path} has format {stored}: upgrade thaw.")
                yield database
        except sqlite3.Error as error:
            raise InputError(f"{self.path} cannot be used: {error}") from error

    def add(self, vote: Vote) -> bool:
        """Store an answer, and return whether it replaced the reviewer's earlier one."""
        values = vars(vote) | {"candidates": json.dumps(vote.candidates), "task": vote.task}
        values["at"] = _now()
        with self._transaction() as database:
            replaced = database.execute(_UNDO, values).rowcount
            database.execute(
                "insert into votes values "
                "(null, :task, :reviewer, :labelled_by, :query, :candidates, :choice, :at, null)",
                values,
            )
        return replaced > 0

    def undo(self, labelled_by: str, reviewer: str, task: str) -> None:
        values = {"labelled_by": labelled_by, "reviewer": reviewer, "task": task, "at": _now()}
        with self._transaction() as database:
            database.execute(_UNDO, values)

    def answered(self, labelled_by: str) -> list[tuple[str, str]]:
        """Return the (reviewer key, task) of each current answer, oldest first."""
        rows = (row for row in self._current_rows() if row["labelled_by"] == labelled_by)
        return [(reviewer_key(row["reviewer"]), row["task"]) for row in rows]

    def votes(self) -> list[dict[str, Any]]:
        """Return the current answers, as rows in the format of a judgments file."""
        return [
            {name: row[name] for name in ("query", "choice", "reviewer", "labelled_by")}
            | {"candidates": json.loads(row["candidates"])}
            for row in self._current_rows()
        ]

    def _current_rows(self) -> list[sqlite3.Row]:
        if not self.path.exists():
            return []
        with self._transaction() as database:
            return database.execute(_SELECT_CURRENT).fetchall()


def _now() -> str:
    return datetime.now(UTC).isoformat()
