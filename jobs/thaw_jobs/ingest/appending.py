"""Plans how a refresh adds to the stored log: which files stay, and which are written again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from thaw_core.io.event_files import EventFile, list_files
from thaw_core.stages.tables import Table

ROWS_PER_PARTITION = 2**20
"""A partition is merged in memory, and becomes one file of each table."""
SMALL_ROWS = ROWS_PER_PARTITION // 4
MAX_SMALL_FILES = 16
"""A table's small files are compacted once it has this many."""


@dataclass(frozen=True)
class StoredLog:
    """The files of the previous release's tables of events, by the table's name."""

    kept: dict[str, list[EventFile]]
    """The new tables take these as they are."""
    rewritten: dict[str, list[EventFile]]
    """Their rows go into the new files."""

    @classmethod
    def plan(cls, tables: dict[str, Table]) -> Self:
        """Keep every file, except those that are due for compaction or have other columns."""
        files = {name: list_files(table) for name, table in tables.items()}
        due = set[tuple[str, str]]()
        for name, table in tables.items():
            types = {field.name: field.type for field in table.SCHEMA}
            small = [file for file in files[name] if file.rows < SMALL_ROWS]
            unlike = [file for file in files[name] if file.types != types]
            chosen = unlike + (small if len(small) >= MAX_SMALL_FILES else [])
            due.update((name, file.path.name) for file in chosen)
        return cls(files, {name: [] for name in files}).rewriting(due)

    def rewriting(self, files: Collection[tuple[str, str]]) -> Self:
        """Also rewrite these files, each given by its table's name and its own."""
        kept, rewritten = {}, {}
        for name, own in self.kept.items():
            kept[name] = [file for file in own if (name, file.path.name) not in files]
            moved = [file for file in own if (name, file.path.name) in files]
            rewritten[name] = self.rewritten[name] + moved
        return replace(self, kept=kept, rewritten=rewritten)

    def rows_to_merge(self, days: Sequence[int]) -> int:
        """Return at most how many stored rows are merged with new rows of these sorted days."""
        near = sum(file.rows_near(days) for files in self.kept.values() for file in files)
        return near + sum(file.rows for files in self.rewritten.values() for file in files)
