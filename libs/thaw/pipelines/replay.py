"""The steps that replay a split, which a backtest and a fit for serving share."""

from thaw.pipelines.builder import Dataset, PlanBuilder
from thaw.runtime.plan import VALIDATION
from thaw_core.nightly.recipes import reads_neighbours
from thaw_core.stages import tables as t
from thaw_core.stages.specs.preparing import SplitTask
from thaw_core.stages.specs.replaying import RankerTask, ReplayInputs, StatisticsTask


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
    blended = {name: models[name] for name, run in builder.runs.items() if run.blended}
    vectors = {
        name: builder.add_encode(
            f"{folder}runs/{name}/", name, data, split.catalog, split.moments, model, False
        )
        for name, model in blended.items()
    }
    replay = ReplayInputs(
        catalog=split.catalog,
        clock=log.clock,
        statistics=log.statistics,
        requests=log.requests,
        query_vectors={name: each.query_vectors for name, each in vectors.items()},
        item_vectors={name: each.item_vectors for name, each in vectors.items()},
        calibration={
            name: builder.add_calibration(folder, name, data, split.catalog, model, split.sequences)
            for name, model in blended.items()
        },
    )
    return replay, log.queries


def add_rankers(builder: PlanBuilder, validation: ReplayInputs) -> t.RankersTable:
    settings = builder.settings
    params = RankerTask.Params(
        runs=tuple(name for name, run in builder.runs.items() if run.is_nightly),
        new_days=settings.serving.new_days,
        new_events=settings.serving.new_events,
        allow_repeats=settings.split.allow_repeats,
    )
    return builder.add(
        RankerTask, VALIDATION, params, RankerTask.Inputs(**dict(validation))
    ).outputs.rankers
