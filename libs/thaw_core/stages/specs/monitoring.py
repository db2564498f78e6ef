"""Watching the published lists."""

from datetime import datetime

from thaw_core.stages import tables as t
from thaw_core.stages.task import Task, TaskParams, TaskTables


class MonitorTask(Task):
    """For serving: the last lists' hits among the new events, and how much the lists changed."""

    stage, engine, version = "monitor", "spark", 1

    class Params(TaskParams):
        now: datetime

    class Inputs(TaskTables):
        """Those named `earlier` are the last release's. With no lists there, no row is added."""

        interactions: t.InteractionsTable
        recommendations: t.RecommendationsTable
        earlier_interactions: t.InteractionsTable | None
        earlier_recommendations: t.RecommendationsTable | None
        earlier_published: t.PublishedTable | None
        earlier_continuity: t.CountsTable | None
        earlier_monitoring: t.MonitoringTable | None

    class Outputs(TaskTables):
        monitoring: t.MonitoringTable

    params: Params
    inputs: Inputs
    outputs: Outputs
