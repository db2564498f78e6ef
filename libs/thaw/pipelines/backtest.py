"""The stage graphs of `backtest` and `audit`."""

import re

from thaw.config import variants
from thaw.pipelines.builder import Dataset, Pin, PlanBuilder, unpinned
from thaw.runtime.plan import VALIDATION, Plan
from thaw_core.data.hashing import digest
from thaw_core.io.sources import Source
from thaw_core.settings import Settings
from thaw_core.stages.specs.ranking import ReportTask, SweepPoint


def backtest_plan(settings: Settings, sources: dict[str, Source], pin: Pin = unpinned) -> Plan:
    plan = Plan(settings=pin(settings), sources=sources)
    builder = PlanBuilder(plan, plan.settings)
    inputs, points, swept = _add_backtest(builder), [], {}
    for name, value, changed in variants(settings):
        metrics = _add_backtest(
            PlanBuilder(plan, pin(changed), f"sweep/{name}/{_slug(value)}/")
        ).metrics
        swept[metrics.path] = metrics
        points.append(SweepPoint(setting=name, value=str(value), metrics=metrics.path))
    params = ReportTask.Params(settings=plan.settings, sweep=points)
    builder.add(ReportTask, "", params, inputs.model_copy(update={"swept": swept}))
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
    builder.add_audit("", data, validation, test, settings.audit.pairs, others)
    return builder.finish()


def _add_backtest(builder: PlanBuilder) -> ReportTask.Inputs:
    """Add a whole backtest, and give the tables that its report reads."""
    log, pairs = builder.add_ingest(), builder.settings.audit.first_pairs
    reads_text = builder.is_judged or any(run.needs_text_vectors for run in builder.runs.values())
    data = Dataset(log, builder.add_embed(log.items) if reads_text else None)
    test, validation = builder.add_splits(log)
    audit = (
        builder.add_audit(VALIDATION, data, validation, test, pairs) if builder.is_judged else None
    )
    validated = builder.add_evaluation(VALIDATION, data, validation, audit, None)
    tested = builder.add_evaluation("", data, test, audit, validated)
    return ReportTask.Inputs(
        **dict(tested.figures),
        models=tested.models,
        profile=log.profile,
        audit=audit.audit if audit else None,
        catalog=test.catalog,
        moments=test.moments,
        counts=test.counts,
        validation_metrics=validated.figures.metrics,
        swept={},
    )


def _slug(value: object) -> str:
    """A folder name for a value, which no other value has."""
    text = str(value)
    if re.fullmatch(r"\w[\w.-]{0,40}", text):
        return text
    return "-".join([*re.findall(r"\w+", text[-40:]), digest(text)[:6]])
