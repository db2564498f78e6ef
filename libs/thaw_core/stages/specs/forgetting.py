"""Removing users from the released log."""

from thaw_core.stages import tables as t
from thaw_core.stages.task import Task, TaskParams, TaskTables


class ForgetTask(Task):
    """For `thaw forget`: the released log without the users."""

    stage, engine, version = "forget", "spark", 1

    class Params(TaskParams):
        user_ids: str
        """The path of a Parquet file with a `user_id` column, so that no plan holds the ids."""

    class Inputs(TaskTables):
        interactions: t.InteractionsTable
        hidden: t.HiddenTable | None
        users: t.UsersTable | None

    class Outputs(TaskTables):
        interactions: t.InteractionsTable
        hidden: t.HiddenTable
        users: t.UsersTable

    params: Params
    inputs: Inputs
    outputs: Outputs
