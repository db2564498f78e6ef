"""The replay: a split's queries, asked of the nightly job."""

from datetime import timedelta

from thaw_core.settings import Exposure, Rules, Variety
from thaw_core.stages import tables as t
from thaw_core.stages.task import Task, TaskParams, TaskTables

READ_REQUESTS = 200_000
"""A ranker is fitted on some of so many requests: those of the users with the lowest hashes."""


class ReplayInputs(TaskTables):
    """The dicts are by run, and hold the runs that have a model."""

    catalog: t.CatalogTable
    clock: t.CountsTable
    statistics: t.StatisticsTable
    requests: t.RequestsTable
    query_vectors: dict[str, t.QueryVectorsTable]
    item_vectors: dict[str, t.ItemVectorsTable]
    calibration: dict[str, t.CalibrationTable]


class StatisticsTask(Task):
    """What each refresh after the cut adds to the items' sales and neighbours."""

    stage, engine, version = "statistics", "spark", 1

    class Params(TaskParams):
        every: timedelta
        with_neighbours: bool
        seed: int

    class Inputs(TaskTables):
        interactions: t.InteractionsTable
        guest_events: t.GuestEventsTable
        catalog: t.CatalogTable
        moments: t.MomentsTable
        queries: t.QueriesTable
        counts: t.CountsTable
        served: t.CountsTable | None
        """For a validation split, the counts of the split at whose cut it ends."""

    class Outputs(TaskTables):
        statistics: t.StatisticsTable
        requests: t.RequestsTable
        queries: t.ReplayQueriesTable
        clock: t.CountsTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class RankerTask(Task):
    """Each run's nightly ranker, fitted on the replayed validation split."""

    stage, engine, version = "ranker", "spark", 2

    class Params(TaskParams):
        runs: tuple[str, ...]
        new_days: float
        new_events: int
        allow_repeats: bool
        family_column: str | None

    class Inputs(ReplayInputs):
        pass

    class Outputs(TaskTables):
        rankers: t.RankersTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class ReplayTask(Task):
    """The lists that the nightly job would have given for each query."""

    stage, engine, version = "replay", "spark", 2

    class Params(TaskParams):
        exposure: Exposure
        variety: Variety
        rules: Rules
        is_validation: bool
        """Its catalog lacks the later items, so a rule may match nothing there."""
        k: int
        """The length of the served lists, for which exposure and variety are chosen."""

    class Inputs(ReplayInputs):
        rankers: t.RankersTable
        users: t.UsersTable | None

    class Outputs(TaskTables):
        lists: t.RankingsTable
        frozen_lists: t.RankingsTable
        """Of the baselines, with the statistics of the cut."""
        rankers: t.RankersTable
        """With their exposure policies."""
        rule_costs: t.RuleCostsTable

    params: Params
    inputs: Inputs
    outputs: Outputs
