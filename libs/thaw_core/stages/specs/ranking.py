"""From models to vectors, and to the lists of the frozen protocol."""

from datetime import datetime, timedelta

from thaw_core.settings import Split
from thaw_core.stages import tables as t
from thaw_core.stages.task import Task, TaskParams, TaskTables


class RequestsTask(Task):
    """For serving: today's catalog and item statistics, and each user's history."""

    stage, engine, version = "requests", "spark", 3

    class Params(TaskParams):
        split: Split
        every: timedelta
        with_neighbours: bool
        seed: int
        now: datetime

    class Inputs(TaskTables):
        interactions: t.InteractionsTable
        hidden: t.HiddenTable
        guest_events: t.GuestEventsTable
        items: t.ItemsTable

    class Outputs(TaskTables):
        catalog: t.ServingCatalogTable
        statistics: t.StatisticsTable
        moments: t.RequestsTable
        cold_users: t.ColdUsersTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class EncodeTask(Task):
    """Each run's query and item vectors."""

    stage, engine, version = "encode", "ray", 4

    class Params(TaskParams):
        run: str
        blended: bool
        """If not, a blended run gives its bare backbone's vectors, for the nightly ranker."""
        most_moments: int | None
        """If given, about so many are encoded: those of the users with the lowest hashes."""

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


class CalibrateTask(Task):
    """Typical histories, against which a new item's fit to a user is judged."""

    stage, engine, version = "encode", "ray", 1
    module = "calibrate"

    class Params(TaskParams):
        run: str

    class Inputs(TaskTables):
        catalog: t.CatalogTable
        text_vectors: t.TextVectorsTable | None
        model: t.ModelTable
        sequences: t.SequencesTable | None
        moments: t.MomentsTable | None
        """Stands in for the sequences of a model of format 1 or 2, which no release has kept."""

    class Outputs(TaskTables):
        calibration: t.CalibrationTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class RankTask(Task):
    """The exact top 50 warm and top 50 cold items for each moment, frozen at the cut."""

    stage, engine, version = "rank", "spark", 1

    class Params(TaskParams):
        pass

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
