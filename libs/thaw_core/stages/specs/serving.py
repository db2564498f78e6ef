"""From ranked lists to the tables that a shop reads."""

from typing import Any, Literal

from thaw_core.settings import Embed, Exposure
from thaw_core.stages import tables as t
from thaw_core.stages.task import Task, TaskParams, TaskTables


class PublishTask(Task):
    """For serving: each user's list."""

    stage, engine, version = "publish", "spark", 2

    class Params(TaskParams):
        run: str
        k: int
        exposure: Exposure
        curve: list[dict[str, Any]] | None

    class Inputs(TaskTables):
        shortlists: t.ShortlistsTable
        catalog: t.CatalogTable
        strangers: t.ColdUsersTable
        item_vectors: t.ItemVectorsTable
        curves: t.CurvesTable | None

    class Outputs(TaskTables):
        recommendations: t.RecommendationsTable
        fallback: t.FallbackTable
        item_vectors: t.PublicVectorsTable
        published: t.PublishedTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class ReleaseTask(Task):
    """For serving: the public tables, if the lists cover enough users."""

    stage, engine, version = "release", "none", 1

    class Params(TaskParams):
        command: Literal["recommend", "refresh"]
        min_coverage: float
        fit: dict[str, Any] | None
        settings: dict[str, Any] | None
        encoder: Embed
        curve: list[dict[str, Any]] | None

    class Inputs(TaskTables):
        recommendations: t.RecommendationsTable
        fallback: t.FallbackTable
        item_vectors: t.PublicVectorsTable
        published: t.PublishedTable
        interactions: t.InteractionsTable
        hidden: t.HiddenTable
        guest_events: t.GuestEventsTable
        items: t.ItemsTable
        profile: t.CountsTable
        rejected: t.RejectedTable
        continuity: t.CountsTable
        text_vectors: t.TextVectorsTable | None
        model: t.ModelTable | None
        curves: t.CurvesTable | None
        catalog: t.CatalogTable
        user_vectors: t.QueryVectorsTable

    class Outputs(TaskTables):
        recommendations: t.RecommendationsTable
        fallback: t.FallbackTable
        item_vectors: t.PublicVectorsTable
        published: t.PublishedTable

    params: Params
    inputs: Inputs
    outputs: Outputs
