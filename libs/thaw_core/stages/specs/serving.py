"""From a model and today's statistics to the tables that a shop reads."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from thaw_core.settings import Embed, Exposure, Rules, Variety
from thaw_core.stages import tables as t
from thaw_core.stages.task import Task, TaskParams, TaskTables


class FitSettings(BaseModel, frozen=True):
    """What a new fit's manifest records."""

    settings: dict[str, Any]
    """As they were given, so that a refit pins its pretrained models anew."""
    encoder: Embed
    """With its exact revision."""


class ExportTask(Task):
    """For serving: the model's query encoder as ONNX, which `thaw.load` runs without torch."""

    stage, engine, version = "encode", "ray", 1
    module = "export"

    class Params(TaskParams):
        run: str

    class Inputs(TaskTables):
        model: t.ModelTable
        catalog: t.CatalogTable
        text_vectors: t.TextVectorsTable | None

    class Outputs(TaskTables):
        query_encoder: t.EncoderTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class HoldoutSettings(BaseModel, frozen=True):
    share: float
    run: str
    seed: int


class PublishTask(Task):
    """For serving: each user's list."""

    stage, engine, version = "publish", "spark", 4

    class Params(TaskParams):
        run: str
        k: int
        max_history: int
        exposure: Exposure
        variety: Variety
        rules: Rules
        holdout: HoldoutSettings | None
        index: Literal["auto", "always", "never"]
        new_days: float
        new_events: int
        allow_repeats: bool
        now: datetime
        ranker: str | None
        """The parameters that a backtest fitted, as JSON."""

    class Inputs(TaskTables):
        catalog: t.ServingCatalogTable
        statistics: t.StatisticsTable
        requests: t.RequestsTable
        cold_users: t.ColdUsersTable
        users: t.UsersTable | None
        query_encoder: t.EncoderTable | None
        query_vectors: t.QueryVectorsTable | None
        item_vectors: t.ItemVectorsTable | None
        calibration: t.CalibrationTable | None
        rankers: t.RankersTable | None
        """With neither this nor the `ranker` param, the run's unfitted signals are used."""

    class Outputs(TaskTables):
        recommendations: t.RecommendationsTable
        fallback: t.FallbackTable
        item_vectors: t.PublicVectorsTable
        published: t.PublishedTable
        user_vectors: t.UserVectorsTable
        bundle: t.BundleTable
        ranker: t.RankersTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class ReleaseTask(Task):
    """For serving: the public tables, if the lists cover enough users."""

    stage, engine, version = "release", "none", 3

    class Params(TaskParams):
        fit: FitSettings | None
        """None in a refresh, which keeps the fit of the release before it."""
        min_coverage: float
        now: datetime | None
        """If the user has set it."""

    class Inputs(PublishTask.Outputs):
        interactions: t.InteractionsTable
        hidden: t.HiddenTable
        guest_events: t.GuestEventsTable
        items: t.ItemsTable
        profile: t.CountsTable
        rejected: t.RejectedTable
        continuity: t.CountsTable
        catalog: t.ServingCatalogTable
        text_vectors: t.TextVectorsTable | None
        model: t.ModelTable | None
        calibration: t.CalibrationTable | None
        query_encoder: t.EncoderTable | None
        users: t.UsersTable | None
        monitoring: t.MonitoringTable | None
        audit: t.AuditTable | None
        audit_scope: t.AuditScopeTable | None

    class Outputs(TaskTables):
        recommendations: t.RecommendationsTable
        fallback: t.FallbackTable
        item_vectors: t.PublicVectorsTable
        published: t.PublishedTable

    params: Params
    inputs: Inputs
    outputs: Outputs
