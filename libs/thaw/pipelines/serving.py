"""The stage graphs of `recommend` and `refresh`."""

from dataclasses import dataclass

from thaw.pipelines.builder import Dataset, Pin, PlanBuilder, ReleasedAudit
from thaw.pipelines.monitoring import add_monitor
from thaw.pipelines.replay import add_rankers, add_replay_inputs, add_users
from thaw.runtime.plan import VALIDATION, BaseSnapshot, Plan
from thaw_core.io.sources import Source
from thaw_core.models.metadata import Hyperparameters
from thaw_core.nightly import recipes
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.settings import Settings
from thaw_core.settings.runs import BACKBONES, RUNS
from thaw_core.stages import tables as t
from thaw_core.stages.specs.preparing import ContinuityTask, IngestTask, ServingIngest
from thaw_core.stages.specs.ranking import RequestsTask
from thaw_core.stages.specs.serving import (
    ExportTask,
    FitSettings,
    HoldoutSettings,
    PublishTask,
    ReleaseTask,
)


@dataclass(frozen=True)
class ValidationResult:
    """What a backtest's validation chose for one run."""

    choice: Hyperparameters | None
    ranker: RankerParameters | None


@dataclass(frozen=True)
class FittedTables:
    """What a release keeps of its fit. A run may have any of these, or none."""

    model: t.ModelTable | None
    calibration: t.CalibrationTable | None
    ranker: t.RankersTable | RankerParameters | None
    audit: ReleasedAudit | None


def recommend_plan(
    settings: Settings,
    sources: dict[str, Source],
    given: ValidationResult | None,
    basis: BaseSnapshot,
    pin: Pin,
) -> Plan:
    """The judge waits for validation, so that it is not asked if validation has no use for it."""
    plan = Plan(command="recommend", settings=pin(settings), sources=sources, basis=basis)
    builder, (name,) = PlanBuilder(plan, plan.settings, "serving/"), settings.runs
    log = _add_ingest(builder, basis, adds=settings.serving.log == "changes")
    choice, run = given.choice if given else None, RUNS[name]
    is_judged = builder.is_judged and not (choice and not choice.preference_weight)
    data = Dataset(
        log, builder.add_embed(log.items) if is_judged or run.needs_text_vectors else None
    )
    final, validation = builder.add_splits(log, is_serving=True)
    plain, audit, kept = None if given else builder.add_plain(data, validation), None, None
    if is_judged:
        pairs, may_stand = settings.audit.first_pairs, plain and settings.audit.required
        earlier = _released_audit(basis) if may_stand else None
        audit = builder.add_audit(VALIDATION, data, validation, final, pairs, plain, None, earlier)
        kept = ReleasedAudit(audit.outputs.audit, audit.outputs.audit_scope) if plain else None
    validated, model, calibration = {}, None, None
    if run.is_trained:
        if not given:
            teaching = builder.add_judge(VALIDATION, data, validation, audit) if audit else None
            validated[name] = builder.add_train(
                VALIDATION, name, data, validation, teaching, None, plain
            ).model
        chosen = validated.get(name)
        teaching = builder.add_judge("", data, final, audit, chosen) if audit else None
        model = builder.add_train("", name, data, final, teaching, chosen or choice).model
        if run.blended:
            calibration = builder.add_calibration(
                "", name, data, final.catalog, model, final.sequences
            )
    ranker: t.RankersTable | RankerParameters | None = given.ranker if given else None
    if not given and (run.blended or len(recipes.variants(name, settings.split.allow_repeats)) > 1):
        replay, _ = add_replay_inputs(
            builder, VALIDATION, data, validation, final.counts, validated
        )
        ranker = add_rankers(builder, replay)
    recorded = settings.model_dump(mode="json", exclude={"resources"})
    fit = FitSettings(settings=recorded, encoder=plan.settings.embed)
    _add_lists(builder, data, basis, FittedTables(model, calibration, ranker, kept), fit)
    plan.steps = plan.needed_for(lambda step: step.stage == "release")
    return builder.finish()


def refresh_plan(
    settings: Settings, sources: dict[str, Source], basis: BaseSnapshot, pin: Pin
) -> Plan:
    plan = Plan(command="refresh", settings=pin(settings), sources=sources, basis=basis)
    builder, (name,) = PlanBuilder(plan, plan.settings, "refresh/"), settings.runs
    log = _add_ingest(builder, basis, adds=True)
    data = Dataset(log, builder.add_embed(log.items) if RUNS[name].needs_text_vectors else None)
    fitted = FittedTables(
        basis.table("model", t.ModelTable),
        basis.table("calibration", t.CalibrationTable),
        basis.table("ranker", t.RankersTable),
        _released_audit(basis),
    )
    _add_lists(builder, data, basis, fitted, None)
    return builder.finish()


def _released_audit(basis: BaseSnapshot) -> ReleasedAudit:
    return ReleasedAudit(
        basis.table("audit", t.AuditTable), basis.table("audit_scope", t.AuditScopeTable)
    )


def _add_ingest(builder: PlanBuilder, basis: BaseSnapshot, adds: bool) -> IngestTask.Outputs:
    """Read the files, which either add to the released log or replace it."""
    earlier = IngestTask.Inputs(
        interactions=basis.table("interactions", t.InteractionsTable) if adds else None,
        hidden=basis.table("hidden", t.HiddenTable) if adds else None,
        guest_events=basis.table("guest_events", t.GuestEventsTable) if adds else None,
        items=basis.table("items", t.ItemsTable),
        profile=basis.table("profile", t.CountsTable),
    )
    is_whole = adds and builder.settings.serving.catalog == "whole"
    return builder.add_ingest(ServingIngest(is_whole_catalog=is_whole), earlier)


def _add_continuity(
    builder: PlanBuilder, log: IngestTask.Outputs, basis: BaseSnapshot
) -> t.CountsTable:
    serving = builder.settings.serving
    kind = "changes" if builder.plan.command == "refresh" else serving.log
    earlier = basis.table("interactions", t.InteractionsTable)
    inputs = ContinuityTask.Inputs(interactions=log.interactions, earlier=earlier)
    params = ContinuityTask.Params(log=kind, now=serving.now)
    return builder.add(ContinuityTask, "", params, inputs).outputs.continuity


def _add_requests(
    builder: PlanBuilder, log: IngestTask.Outputs, basis: BaseSnapshot
) -> RequestsTask.Outputs:
    settings = builder.settings
    runs = [*settings.runs, *[settings.serving.holdout_run] * (settings.serving.holdout > 0)]
    params = RequestsTask.Params(
        split=settings.split,
        every=settings.replay.every,
        with_neighbours=any(map(recipes.reads_neighbours, runs)),
        seed=settings.seed,
        now=basis.now,
    )
    inputs = RequestsTask.Inputs(
        interactions=log.interactions,
        hidden=log.hidden,
        guest_events=log.guest_events,
        items=log.items,
    )
    return builder.add(RequestsTask, "today/", params, inputs).outputs


def _add_lists(
    builder: PlanBuilder,
    data: Dataset,
    basis: BaseSnapshot,
    fitted: FittedTables,
    fit: FitSettings | None,
) -> None:
    """From a fitted run to the published lists."""
    settings, today = builder.settings, _add_requests(builder, data.log, basis)
    (name,), serving = settings.runs, settings.serving
    model, calibration, ranker, vectors = fitted.model, fitted.calibration, fitted.ranker, None
    if not RUNS[name].is_baseline:
        vectors = builder.add_encode(
            "today/", name, data, today.catalog, today.moments, model, blended=False
        )
    if model and RUNS[name].blended and not calibration:  # a model of format 1 or 2
        calibration = builder.add_calibration("", name, data, today.catalog, model, today.moments)
    encoder = None if fit else basis.table("query_encoder", t.EncoderTable)
    if model and not encoder and RUNS[name].model in BACKBONES:
        sources = ExportTask.Inputs(
            model=model, catalog=today.catalog, text_vectors=data.text_vectors
        )
        encoder = builder.add(
            ExportTask, "export/", ExportTask.Params(run=name), sources
        ).outputs.query_encoder
    users = add_users(builder, basis.table("users", t.UsersTable))
    holdout = HoldoutSettings(
        share=serving.holdout, run=serving.holdout_run, seed=serving.holdout_seed
    )
    pending = builder.add(
        PublishTask,
        "pending/",
        PublishTask.Params(
            run=name,
            k=serving.k,
            max_history=settings.split.max_history,
            exposure=settings.exposure,
            variety=settings.variety,
            rules=settings.rules,
            holdout=holdout if holdout.share else None,
            index=serving.index,
            new_days=serving.new_days,
            new_events=serving.new_events,
            allow_repeats=settings.split.allow_repeats,
            now=basis.now,
            ranker=ranker.model_dump_json() if isinstance(ranker, RankerParameters) else None,
        ),
        PublishTask.Inputs(
            catalog=today.catalog,
            statistics=today.statistics,
            requests=today.moments,
            cold_users=today.cold_users,
            users=users,
            query_encoder=encoder,
            query_vectors=vectors.query_vectors if vectors else None,
            item_vectors=vectors.item_vectors if vectors else None,
            calibration=calibration,
            rankers=ranker if isinstance(ranker, t.RankersTable) else None,
        ),
    ).outputs
    params = ReleaseTask.Params(fit=fit, min_coverage=serving.min_coverage, now=serving.now)
    inputs = ReleaseTask.Inputs(
        **dict(pending),
        **dict(data.log),
        continuity=_add_continuity(builder, data.log, basis),
        catalog=today.catalog,
        text_vectors=data.text_vectors,
        model=model,
        calibration=calibration,
        query_encoder=encoder,
        users=users,
        monitoring=add_monitor(builder, data.log, basis, pending.recommendations),
        audit=fitted.audit.audit if fitted.audit else None,
        audit_scope=fitted.audit.scope if fitted.audit else None,
    )
    # Both commands release to the same tables, so that readers have one place to look.
    PlanBuilder(builder.plan, settings).add(ReleaseTask, "", params, inputs)
