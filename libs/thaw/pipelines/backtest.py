"""The stage graphs of `backtest` and `audit`."""

import re
from dataclasses import dataclass

from thaw.config import variants
from thaw.pipelines.builder import Dataset, Pin, PlanBuilder, unpinned
from thaw.pipelines.replay import add_rankers, add_replay_inputs, add_users
from thaw.runtime.plan import VALIDATION, Plan
from thaw_core.data.hashing import digest
from thaw_core.io.sources import Source
from thaw_core.settings import Settings
from thaw_core.settings.runs import NO_LLM
from thaw_core.stages import tables as t
from thaw_core.stages.specs.evaluating import (
    EvaluateReplayTask,
    EvaluateTask,
    ReportTask,
    SweepPoint,
)
from thaw_core.stages.specs.preparing import SplitTask
from thaw_core.stages.specs.ranking import RankTask
from thaw_core.stages.specs.replaying import ReplayTask
from thaw_core.stages.specs.training import AuditTask


@dataclass(frozen=True)
class Evaluation:
    """What one split gave. `models` are by run."""

    models: dict[str, t.ModelTable]
    rankers: t.RankersTable
    lists: ReplayTask.Outputs
    frozen: EvaluateTask.Outputs
    replayed: EvaluateReplayTask.Outputs


def backtest_plan(settings: Settings, sources: dict[str, Source], pin: Pin = unpinned) -> Plan:
    plan = Plan(settings=pin(settings), sources=sources)
    builder = PlanBuilder(plan, plan.settings)
    inputs, points, swept, replay_swept = _add_backtest(builder), [], {}, {}
    for name, value, changed in variants(settings):
        key = f"sweep/{name}/{_slug(value)}/"
        variant = _add_backtest(PlanBuilder(plan, pin(changed), key))
        swept[key], replay_swept[key] = variant.metrics, variant.replay_metrics
        points.append(SweepPoint(setting=name, value=str(value), key=key))
    inputs = inputs.model_copy(update={"swept": swept, "replay_swept": replay_swept})
    builder.add(ReportTask, "", ReportTask.Params(settings=plan.settings, sweep=points), inputs)
    return builder.finish()


def audit_plan(settings: Settings, sources: dict[str, Source], pin: Pin = unpinned) -> Plan:
    """Audit the judge, the same model asked the other way, and each judge that is swept."""
    plan = Plan(command="audit", settings=pin(settings), sources=sources)
    builder, judge = PlanBuilder(plan, plan.settings), plan.settings.judge
    others = {
        f"llm {name}={value}": (swept, settings.audit.pairs)
        for name, value, changed in variants(settings)
        if (swept := pin(changed).judge) != judge
    }
    if judge.engine != "server":  # which may not be able to answer the other way
        other = judge.model_copy(update={"asking": "choice" if judge.asking == "lift" else "lift"})
        others[f"llm-{other.asking}"] = other, min(settings.audit.first_pairs, settings.audit.pairs)
    log = builder.add_ingest()
    test, validation = builder.add_splits(log)
    data = Dataset(log, builder.add_embed(log.items))
    plain = builder.add_plain(data, validation)
    builder.add_audit("", data, validation, test, settings.audit.pairs, plain, others)
    return builder.finish()


def _add_backtest(builder: PlanBuilder) -> ReportTask.Inputs:
    """Add a whole backtest, and give the tables that its report reads."""
    log, pairs = builder.add_ingest(), builder.settings.audit.first_pairs
    reads_text = builder.is_judged or any(run.needs_text_vectors for run in builder.runs.values())
    data = Dataset(log, builder.add_embed(log.items) if reads_text else None)
    test, validation = builder.add_splits(log)
    audit = None
    if builder.is_judged:
        plain = builder.add_plain(data, validation)
        audit = builder.add_audit(VALIDATION, data, validation, test, pairs, plain)
    validated = _add_evaluation(builder, VALIDATION, data, validation, audit, test.counts)
    tested = _add_evaluation(builder, "", data, test, audit, validated)
    return ReportTask.Inputs(
        **dict(tested.replayed),
        models=tested.models,
        metrics=tested.frozen.metrics,
        comparisons=tested.frozen.comparisons,
        curves=tested.frozen.curves,
        exposure=tested.frozen.exposure,
        rankers=tested.lists.rankers,
        rule_costs=tested.lists.rule_costs,
        profile=log.profile,
        audit=audit.outputs.audit if audit else None,
        catalog=test.catalog,
        moments=test.moments,
        counts=test.counts,
        validation_metrics=validated.replayed.replay_metrics,
        swept={},
        replay_swept={},
    )


def _add_evaluation(
    builder: PlanBuilder,
    folder: str,
    data: Dataset,
    split: SplitTask.Outputs,
    audit: AuditTask | None,
    basis: t.CountsTable | Evaluation,
) -> Evaluation:
    """From a split to its figures under both protocols.

    The `basis` of a test split is its validation, whose choices it takes. That of a validation
    split is the counts of the split that it serves.
    """
    settings, runs = builder.settings, builder.runs
    validated, served = (basis, None) if isinstance(basis, Evaluation) else (None, basis)
    teaching = builder.add_judge(folder, data, split, audit) if audit else None
    chosen, models = validated.models if validated else {}, {}
    plain = None if validated else builder.add_plain(data, split)
    for name in (name for name, run in runs.items() if run.is_trained):
        trained = builder.add_train(folder, name, data, split, teaching, chosen.get(name), plain)
        models[name], plain = trained.model, trained if name == NO_LLM else plain
    replay, queries = add_replay_inputs(builder, folder, data, split, served, models)
    rankers = validated.rankers if validated else add_rankers(builder, replay)
    lists = builder.add(
        ReplayTask,
        f"{folder}replay/",
        ReplayTask.Params(
            exposure=settings.exposure,
            variety=settings.variety,
            rules=settings.rules,
            is_validation=not validated,
            k=settings.serving.k,
        ),
        ReplayTask.Inputs(**dict(replay), rankers=rankers, users=add_users(builder)),
    ).outputs
    shortlists = {
        name: _add_shortlists(builder, f"{folder}runs/{name}/", name, data, split, models.get(name))
        for name, run in runs.items()
        if run.has_frozen_vectors
    }
    frozen = builder.add(
        EvaluateTask,
        folder,
        EvaluateTask.Params(runs=tuple(runs), exposure=settings.exposure, seed=settings.seed),
        EvaluateTask.Inputs(
            shortlists=shortlists,
            baseline_lists=lists.frozen_lists if len(shortlists) < len(runs) else None,
            catalog=split.catalog,
            queries=split.queries,
            validation_curves=validated.frozen.curves if validated else None,
        ),
    ).outputs
    replayed = builder.add(
        EvaluateReplayTask,
        folder,
        EvaluateReplayTask.Params(runs=tuple(runs), seed=settings.seed),
        EvaluateReplayTask.Inputs(
            lists=lists.lists, rankings=frozen.rankings, catalog=split.catalog, queries=queries
        ),
    ).outputs
    return Evaluation(models, rankers, lists, frozen, replayed)


def _add_shortlists(
    builder: PlanBuilder,
    folder: str,
    name: str,
    data: Dataset,
    split: SplitTask.Outputs,
    model: t.ModelTable | None,
) -> t.ShortlistsTable:
    vectors = builder.add_encode(
        folder, name, data, split.catalog, split.moments, model, blended=True
    )
    inputs = RankTask.Inputs(**dict(vectors), catalog=split.catalog)
    return builder.add(RankTask, folder, RankTask.Params(), inputs).outputs.shortlists


def _slug(value: object) -> str:
    """A folder name for a value, which no other value has."""
    text = str(value)
    if re.fullmatch(r"\w[\w.-]{0,40}", text):
        return text
    return "-".join([*re.findall(r"\w+", text[-40:]), digest(text)[:6]])
