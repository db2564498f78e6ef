"""From models to ranked lists, figures and the report."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from thaw_core.settings import (
    NOT_OF_A_BACKTEST,
    Exposure,
    Settings,
    Split,
)
from thaw_core.stages import tables as t
from thaw_core.stages.task import Task, TaskParams, TaskTables


class SweepPoint(BaseModel, frozen=True):
    setting: str
    value: str
    metrics: str
    """The key of its table in the report's `swept` inputs."""


class AudienceTask(Task):
    """For serving: today's catalog, and each user's history."""

    stage, engine, version = "audience", "spark", 2

    class Params(TaskParams):
        new_days: float
        new_events: int
        split: Split
        seed: int
        now: datetime

    class Inputs(TaskTables):
        interactions: t.InteractionsTable
        hidden: t.HiddenTable
        guest_events: t.GuestEventsTable
        items: t.ItemsTable

    class Outputs(TaskTables):
        catalog: t.CatalogTable
        moments: t.MomentsTable
        strangers: t.ColdUsersTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class EncodeTask(Task):
    """Each run's query and item vectors."""

    stage, engine, version = "encode", "ray", 2

    class Params(TaskParams):
        run: str

    class Inputs(TaskTables):
        catalog: t.CatalogTable
        text_vectors: t.TextVectorsTable | None
        model: t.ModelTable | None
        moments: t.MomentsTable

    class Outputs(TaskTables):
        query_vectors: t.QueryVectorsTable
        item_vectors: t.ItemVectorsTable
        scorer: t.ScorerTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class RankTask(Task):
    """The exact top 50 warm and top 50 cold items for each moment."""

    stage, engine, version = "rank", "spark", 1

    class Params(TaskParams):
        k: int | None
        """If not 50."""

    class Inputs(TaskTables):
        query_vectors: t.QueryVectorsTable
        item_vectors: t.ItemVectorsTable
        scorer: t.ScorerTable
        catalog: t.CatalogTable

    class Outputs(TaskTables):
        shortlists: t.ShortlistsTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class EvaluateTask(Task):
    """The final lists and the figures."""

    stage, engine, version = "evaluate", "spark", 1

    class Params(TaskParams):
        runs: tuple[str, ...]
        exposure: Exposure
        seed: int

    class Inputs(TaskTables):
        shortlists: dict[str, t.ShortlistsTable]
        """By run."""
        catalog: t.CatalogTable
        queries: t.QueriesTable
        validation_curves: t.CurvesTable | None
        """None in the validation split itself, which chooses exposure from its own curves."""

    class Outputs(TaskTables):
        rankings: t.RankingsTable
        metrics: t.MetricsTable
        comparisons: t.ComparisonsTable
        curves: t.CurvesTable
        exposure: t.ExposureTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class ReportTask(Task):
    """`DIR/report.html`."""

    stage, engine, version = "report", "none", 1
    files = ("report.html",)

    class Params(TaskParams):
        settings: Settings
        sweep: list[SweepPoint]

        def fingerprinted(self) -> dict[str, Any]:
            shown = self.settings.model_dump(mode="json", exclude=set(NOT_OF_A_BACKTEST))
            return super().fingerprinted() | {"settings": shown}

    class Inputs(TaskTables):
        models: dict[str, t.ModelTable]
        """By run."""
        rankings: t.RankingsTable
        metrics: t.MetricsTable
        comparisons: t.ComparisonsTable
        curves: t.CurvesTable
        exposure: t.ExposureTable
        profile: t.CountsTable
        audit: t.AuditTable | None
        catalog: t.CatalogTable
        moments: t.MomentsTable
        counts: t.CountsTable
        validation_metrics: t.MetricsTable
        swept: dict[str, t.MetricsTable]

    class Outputs(TaskTables):
        sweep: t.SweepTable

    params: Params
    inputs: Inputs
    outputs: Outputs
