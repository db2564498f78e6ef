"""From the user's files to clean tables, splits and text vectors."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from thaw_core.io.sources import Source
from thaw_core.settings import Embed, Events, Ingest, Split
from thaw_core.stages import tables as t
from thaw_core.stages.task import Pretrained, Task, TaskParams, TaskTables


class ServingIngest(BaseModel, frozen=True):
    is_whole_catalog: bool
    """Whether items that the file lacks are withdrawn."""


class IngestTask(Task):
    """Clean events and items, and every dropped row with its reason."""

    stage, engine, version = "ingest", "spark", 4

    class Params(TaskParams):
        interactions: Source
        items: Source | None
        ingest: Ingest
        events: Events
        serving: ServingIngest | None
        """None in a backtest."""

    class Inputs(TaskTables):
        """The tables of the last release. The files add to them if `interactions` is given."""

        interactions: t.InteractionsTable | None
        hidden: t.HiddenTable | None
        guest_events: t.GuestEventsTable | None
        items: t.ItemsTable | None
        profile: t.CountsTable | None

    class Outputs(TaskTables):
        interactions: t.InteractionsTable
        hidden: t.HiddenTable
        guest_events: t.GuestEventsTable
        items: t.ItemsTable
        rejected: t.RejectedTable
        profile: t.CountsTable

    params: Params
    inputs: Inputs
    outputs: Outputs

    @property
    def input_bytes(self) -> int:
        sources = filter(None, [self.params.interactions, self.params.items])
        return super().input_bytes + sum(source.size for source in sources)


class IngestCatalogTask(Task):
    """Clean items, where there is no log."""

    stage, engine, version = "ingest", "spark", 4
    module = "ingest_catalog"

    class Params(TaskParams):
        items: Source
        ingest: Ingest

    class Inputs(TaskTables):
        pass

    class Outputs(TaskTables):
        items: t.ItemsTable
        rejected: t.RejectedTable
        profile: t.CountsTable

    params: Params
    inputs: Inputs
    outputs: Outputs

    @property
    def input_bytes(self) -> int:
        return self.params.items.size


class IngestUsersTask(Task):
    """Clean users with their attributes, where there is a users file."""

    stage, engine, version = "ingest", "spark", 4
    module = "ingest_users"

    class Params(TaskParams):
        users: Source
        ingest: Ingest

    class Inputs(TaskTables):
        pass

    class Outputs(TaskTables):
        users: t.UsersTable
        rejected_users: t.RejectedTable

    params: Params
    inputs: Inputs
    outputs: Outputs

    @property
    def input_bytes(self) -> int:
        return self.params.users.size


class JudgmentsTask(Task):
    """Checked votes, and one choice for each review task."""

    stage, engine, version = "judgments", "none", 2

    class Params(TaskParams):
        path: str
        state: str
        """A hash of the votes."""
        max_rejected: float

    class Inputs(TaskTables):
        items: t.ItemsTable

    class Outputs(TaskTables):
        judgments: t.JudgmentsTable
        votes: t.VotesTable
        rejected_votes: t.RejectedVotesTable
        reviewers: t.ReviewersTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class ContinuityTask(Task):
    """For serving: the log's end, any gap, and the events that a refit would lose."""

    stage, engine, version = "continuity", "spark", 1

    class Params(TaskParams):
        log: Literal["checked", "whole", "changes"]
        now: datetime | None

    class Inputs(TaskTables):
        interactions: t.InteractionsTable
        earlier: t.InteractionsTable | None
        """The log of the last release."""

    class Outputs(TaskTables):
        continuity: t.CountsTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class SplitTask(Task):
    """Training sequences, warm and cold items, and queries."""

    stage, engine, version = "split", "spark", 4

    class Params(TaskParams):
        split: Split
        seed: int
        kind: Literal["test", "validation", "final", "serving validation"]
        """A `final` split trains on every event, for serving, and has no query."""

    class Inputs(TaskTables):
        interactions: t.InteractionsTable
        hidden: t.HiddenTable
        guest_events: t.GuestEventsTable
        items: t.ItemsTable
        served: t.CountsTable | None
        """For a validation split, the counts of the split whose training events it divides."""

    class Outputs(TaskTables):
        catalog: t.CatalogTable
        sequences: t.SequencesTable
        queries: t.QueriesTable
        non_queries: t.NonQueriesTable
        moments: t.MomentsTable
        counts: t.CountsTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class EmbedTask(Task):
    """A text vector for each item."""

    stage, engine, version = "embed", "ray", 2

    class Params(TaskParams):
        embed: Embed

    class Inputs(TaskTables):
        items: t.ItemsTable

    class Outputs(TaskTables):
        text_vectors: t.TextVectorsTable

    params: Params
    inputs: Inputs
    outputs: Outputs

    @property
    def pretrained(self) -> list[Pretrained]:
        return [self.params.embed]
