"""Reviewers' answers, in SQLite. Each names its own items, so it outlives the task list."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from thaw.workspace import Workspace
from thaw_core.errors import InputError
from thaw_core.similar.votes import Vote
from thaw_core.tasks import FORMAT

_TABLES = f"""
create table if not exists votes (
    id integer primary key, task text not null, reviewer text not null, labelled_by text not null,
    query text not null, candidates text not null, choice text, at text not null, undone_at text
);
create unique index if not exists once on votes (labelled_by, reviewer, task)
    where undone_at is null;
pragma user_version = {FORMAT};
"""


class Store:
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
        """When the block has ended, what it wrote is on the disk."""
        try:
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                database.row_factory = sqlite3.Row
                database.execute("pragma synchronous = extra")
                if (stored := database.execute("pragma user_version").fetchone()[0]) > FORMAT:
                    raise InputError(f"{self.path} has format {stored}: upgrade thaw.")
                yield database
        except sqlite3.Error as error:
            raise InputError(f"{self.path} cannot be used: {error}") from error

    def add(self, vote: Vote) -> None:
        """A reviewer's first answer to a task stands, so a request may be repeated."""
        values = vars(vote) | {"candidates": json.dumps(vote.candidates), "task": vote.task}
        with self._transaction() as database:
            database.execute(
                "insert or ignore into votes values "
                "(null, :task, :reviewer, :labelled_by, :query, :candidates, :choice, :at, null)",
                values | {"at": _now()},
            )

    def undo(self, labelled_by: str, reviewer: str, task: str) -> None:
        with self._transaction() as database:
            database.execute(
                "update votes set undone_at = ? "
                "where labelled_by = ? and reviewer = ? and task = ? and undone_at is null",
                (_now(), labelled_by, reviewer, task),
            )

    def answered(self, labelled_by: str) -> list[tuple[str, str]]:
        """The reviewer and the task of each answer that stands, oldest first."""
        with self._transaction() as database:
            rows = database.execute(
                "select reviewer, task from votes "
                "where labelled_by = ? and undone_at is null order by id",
                (labelled_by,),
            )
            return [(row["reviewer"], row["task"]) for row in rows]

    def votes(self) -> list[dict[str, Any]]:
        if not self.path.exists():
            return []
        with self._transaction() as database:
            rows = database.execute(
                "select query, candidates, choice, reviewer, labelled_by from votes "
                "where undone_at is null"
            )
            return [dict(row) | {"candidates": json.loads(row["candidates"])} for row in rows]


def _now() -> str:
    return datetime.now(UTC).isoformat()
