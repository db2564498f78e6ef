"""The stage graphs of `recommend` and `refresh`."""

from dataclasses import dataclass
from typing import Any

from thaw.pipelines.builder import Dataset, Pin, PlanBuilder
from thaw.runtime.plan import VALIDATION, BaseSnapshot, Plan
from thaw.serving.manifest import ServingModel
from thaw_core.io.sources import Source
from thaw_core.models.metadata import Hyperparameters
from thaw_core.settings import Settings
from thaw_core.settings.runs import RUNS
from thaw_core.stages import tables as t
from thaw_core.stages.specs.preparing import ContinuityTask, IngestTask, ServingIngest
from thaw_core.stages.specs.ranking import AudienceTask
from thaw_core.stages.specs.serving import PublishTask, ReleaseTask


@dataclass(frozen=True)
class ValidationResult:
    """What a backtest's validation found for one run."""

    choice: Hyperparameters | None
    curve: list[dict[str, Any]]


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
    pairs = settings.audit.first_pairs
    audit = builder.add_audit(VALIDATION, data, validation, final, pairs) if is_judged else None
    validated = None if given else builder.add_evaluation(VALIDATION, data, validation, audit, None)
    chosen, model = validated.models.get(name) if validated else None, None
    if run.is_trained:
        preferences = builder.add_judge("", data, final, audit, chosen) if audit else None
        model = builder.add_train("", name, data, final, preferences, chosen or choice)
    curves = validated.figures.curves if validated else None
    _add_lists(builder, data, basis, model, curves, given.curve if given else None, None, settings)
    plan.steps = plan.needed_for(lambda step: step.stage == "release")
    return builder.finish()


def refresh_plan(
    settings: Settings, sources: dict[str, Source], fit: ServingModel, basis: BaseSnapshot, pin: Pin
) -> Plan:
    plan = Plan(command="refresh", settings=pin(settings), sources=sources, basis=basis)
    builder = PlanBuilder(plan, plan.settings, "refresh/")
    log = _add_ingest(builder, basis, adds=True)
    data = Dataset(log, builder.add_embed(log.items) if RUNS[fit.run].needs_text_vectors else None)
    _add_lists(builder, data, basis, basis.table("model", t.ModelTable), None, fit.curve, fit, None)
    return builder.finish()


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


def _add_lists(
    builder: PlanBuilder,
    data: Dataset,
    basis: BaseSnapshot,
    model: t.ModelTable | None,
    curves: t.CurvesTable | None,
    curve: list[dict[str, Any]] | None,
    fit: ServingModel | None,
    given: Settings | None,
) -> None:
    """From a model to the published lists."""
    settings, log = builder.settings, data.log
    (name,), serving = settings.runs, settings.serving
    today = builder.add(
        AudienceTask,
        "today/",
        AudienceTask.Params(
            new_days=serving.new_days,
            new_events=serving.new_events,
            split=settings.split,
            seed=settings.seed,
            now=basis.now,
        ),
        AudienceTask.Inputs(
            interactions=log.interactions,
            hidden=log.hidden,
            guest_events=log.guest_events,
            items=log.items,
        ),
    ).outputs
    vectors = builder.add_encode("today/", name, data, today.catalog, today.moments, model)
    pending = builder.add(
        PublishTask,
        "pending/",
        PublishTask.Params(run=name, k=serving.k, exposure=settings.exposure, curve=curve),
        PublishTask.Inputs(
            shortlists=builder.add_rank("today/", vectors, today.catalog, serving.k),
            catalog=today.catalog,
            strangers=today.strangers,
            item_vectors=vectors.item_vectors,
            curves=curves,
        ),
    ).outputs
    params = ReleaseTask.Params(
        command="refresh" if fit else "recommend",
        min_coverage=serving.min_coverage,
        fit=fit.model_dump(mode="json") if fit else None,
        settings=given.model_dump(mode="json", exclude={"resources"}) if given else None,
        encoder=settings.embed,
        curve=curve,
    )
    inputs = ReleaseTask.Inputs(
        **dict(pending),
        **dict(log),
        continuity=_add_continuity(builder, log, basis),
        text_vectors=data.text_vectors,
        model=model,
        curves=curves,
        catalog=today.catalog,
        user_vectors=vectors.query_vectors,
    )
    # Both commands release to the same tables, so that readers have one place to look.
    PlanBuilder(builder.plan, settings).add(ReleaseTask, "", params, inputs)
