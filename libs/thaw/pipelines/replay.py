"""The steps that replay a split, which a backtest and a fit for serving share."""

from thaw.pipelines.builder import Dataset, PlanBuilder
from thaw.runtime.plan import VALIDATION
from thaw_core.errors import InputError
from thaw_core.nightly.recipes import reads_neighbours
from thaw_core.settings.runs import RUNS
from thaw_core.stages import tables as t
from thaw_core.stages.specs.preparing import IngestUsersTask, SplitTask
from thaw_core.stages.specs.replaying import READ_REQUESTS, RankerTask, ReplayInputs, StatisticsTask


def replayed_runs(builder: PlanBuilder) -> tuple[str, ...]:
    """The runs whose served lists differ from their frozen ones. Rules make that true of all."""
    has_rules = bool(builder.settings.rules or builder.settings.variety.max_per_family)
    runs = builder.runs.items()
    return tuple(name for name, run in runs if run.is_nightly or (has_rules and run.is_servable))


def add_users(builder: PlanBuilder, earlier: t.UsersTable | None = None) -> t.UsersTable | None:
    """The users file, or else `earlier`. Raise InputError if a rule needs one and there is none."""
    if source := builder.plan.sources.get("users"):
        params = IngestUsersTask.Params(users=source, ingest=builder.settings.ingest)
        return builder.add(
            IngestUsersTask, "users/", params, IngestUsersTask.Inputs()
        ).outputs.users
    if not earlier and (columns := builder.settings.rules.user_columns):
        raise InputError(f"A rule matches the users' column {columns[0]!r}: give --users FILE.")
    return earlier


def add_replay_inputs(
    builder: PlanBuilder,
    folder: str,
    data: Dataset,
    split: SplitTask.Outputs,
    served: t.CountsTable | None,
    models: dict[str, t.ModelTable],
) -> tuple[ReplayInputs, t.ReplayQueriesTable]:
    """All that a split's replay reads. A validation split ends at the cut of `served`."""
    settings, folder = builder.settings, f"{folder}replay/"
    params = StatisticsTask.Params(
        every=settings.replay.every,
        with_neighbours=any(map(reads_neighbours, builder.runs)),
        seed=settings.seed,
    )
    inputs = StatisticsTask.Inputs(
        interactions=data.log.interactions,
        guest_events=data.log.guest_events,
        catalog=split.catalog,
        moments=split.moments,
        queries=split.queries,
        counts=split.counts,
        served=served,
    )
    log = builder.add(StatisticsTask, folder, params, inputs).outputs
    modelled = [name for name in replayed_runs(builder) if not RUNS[name].is_baseline]
    # For serving only the ranker reads them. The margin is for the moments that are no requests.
    most = READ_REQUESTS * 11 // 10 if builder.plan.command == "recommend" else None
    vectors = {
        name: builder.add_encode(
            f"{folder}runs/{name}/",
            name,
            data,
            split.catalog,
            split.moments,
            models.get(name),
            False,
            most,
        )
        for name in modelled
    }
    replay = ReplayInputs(
        catalog=split.catalog,
        clock=log.clock,
        statistics=log.statistics,
        requests=log.requests,
        query_vectors={name: each.query_vectors for name, each in vectors.items()},
        item_vectors={name: each.item_vectors for name, each in vectors.items()},
        calibration={
            name: builder.add_calibration(
                folder, name, data, split.catalog, models[name], split.sequences
            )
            for name in modelled
            if RUNS[name].blended
        },
    )
    return replay, log.queries


def add_rankers(builder: PlanBuilder, validation: ReplayInputs) -> t.RankersTable:
    settings = builder.settings
    params = RankerTask.Params(
        runs=replayed_runs(builder),
        new_days=settings.serving.new_days,
        new_events=settings.serving.new_events,
        allow_repeats=settings.split.allow_repeats,
        family_column=settings.variety.column,
    )
    return builder.add(
        RankerTask, VALIDATION, params, RankerTask.Inputs(**dict(validation))
    ).outputs.rankers
