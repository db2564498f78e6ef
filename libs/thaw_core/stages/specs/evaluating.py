"""From lists to figures and the report."""

from typing import Any

from pydantic import BaseModel

from thaw_core.settings import NOT_OF_A_BACKTEST, Exposure, Settings
from thaw_core.stages import tables as t
from thaw_core.stages.task import Task, TaskParams, TaskTables


class SweepPoint(BaseModel, frozen=True):
    setting: str
    value: str
    key: str
    """Of its tables in the report's `swept` and `replay_swept` inputs."""


class EvaluateTask(Task):
    """The frozen lists and their figures."""

    stage, engine, version = "evaluate", "spark", 2

    class Params(TaskParams):
        runs: tuple[str, ...]
        exposure: Exposure
        seed: int

    class Inputs(TaskTables):
        shortlists: dict[str, t.ShortlistsTable]
        """By run."""
        baseline_lists: t.RankingsTable | None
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


class EvaluateReplayTask(Task):
    """The replayed lists and their figures."""

    stage, engine, version = "evaluate", "spark", 1
    module = "evaluate_replay"

    class Params(TaskParams):
        runs: tuple[str, ...]
        seed: int

    class Inputs(TaskTables):
        lists: t.RankingsTable
        rankings: t.RankingsTable
        """The frozen lists, which hold for the runs that no refresh changes."""
        catalog: t.CatalogTable
        queries: t.ReplayQueriesTable

    class Outputs(TaskTables):
        replay_rankings: t.RankingsTable
        replay_metrics: t.MetricsTable
        replay_comparisons: t.ComparisonsTable
        replay_breakdown: t.BreakdownTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class ReportTask(Task):
    """The verdict, and `DIR/report.html`."""

    stage, engine, version = "report", "none", 3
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
        metrics: t.MetricsTable
        comparisons: t.ComparisonsTable
        curves: t.CurvesTable
        exposure: t.ExposureTable
        replay_rankings: t.RankingsTable
        replay_metrics: t.MetricsTable
        replay_comparisons: t.ComparisonsTable
        replay_breakdown: t.BreakdownTable
        rankers: t.RankersTable
        rule_costs: t.RuleCostsTable
        profile: t.CountsTable
        audit: t.AuditTable | None
        catalog: t.CatalogTable
        moments: t.MomentsTable
        counts: t.CountsTable
        validation_metrics: t.MetricsTable
        """Of the replay."""
        swept: dict[str, t.MetricsTable]
        replay_swept: dict[str, t.MetricsTable]

    class Outputs(TaskTables):
        sweep: t.SweepTable
        replay_sweep: t.SweepTable
        verdict: t.VerdictTable

    params: Params
    inputs: Inputs
    outputs: Outputs
