"""The step that scores the lists which a refresh or a refit replaces."""

from thaw.pipelines.builder import PlanBuilder
from thaw.runtime.plan import BaseSnapshot
from thaw_core.stages import tables as t
from thaw_core.stages.specs.monitoring import MonitorTask
from thaw_core.stages.specs.preparing import IngestTask


def add_monitor(
    builder: PlanBuilder,
    log: IngestTask.Outputs,
    basis: BaseSnapshot,
    recommendations: t.RecommendationsTable,
) -> t.MonitoringTable:
    """`recommendations` are the pending lists."""
    inputs = MonitorTask.Inputs(
        interactions=log.interactions,
        recommendations=recommendations,
        earlier_interactions=basis.table("interactions", t.InteractionsTable),
        earlier_recommendations=basis.table("recommendations", t.RecommendationsTable),
        earlier_published=basis.table("published", t.PublishedTable),
        earlier_continuity=basis.table("continuity", t.CountsTable),
        earlier_monitoring=basis.table("monitoring", t.MonitoringTable),
    )
    params = MonitorTask.Params(now=basis.now)
    return builder.add(MonitorTask, "", params, inputs).outputs.monitoring
