"""What the user is told before and after a step."""

from collections import Counter
from collections.abc import Iterator

import pyarrow.compute as pc

from thaw.console.display import duration
from thaw.console.profiles import profile, when
from thaw.runtime.plan import Plan, Step
from thaw_core.io import count_rows, tables
from thaw_core.io.tables import Snapshot
from thaw_core.models.metadata import ModelMetadata
from thaw_core.settings import LIST_LENGTH, Sample
from thaw_core.settings.runs import NO_LLM
from thaw_core.stages.specs.evaluating import EvaluateTask
from thaw_core.stages.specs.preparing import (
    ContinuityTask,
    IngestCatalogTask,
    IngestTask,
    SplitTask,
)
from thaw_core.stages.specs.training import AuditTask, JudgeTask, SampleTask, TrainTask
from thaw_core.stages.task import Task
from thaw_core.store.metadata import read_metadata


def judging_ahead(plan: Plan, steps: list[Step]) -> Iterator[str]:
    """What the judge will be asked in these steps, as far as the settings tell."""
    jobs = Counter[tuple[str, Sample]]()
    for task in (step.to_task() for step in steps if step.stage == "judge"):
        assert isinstance(task, JudgeTask)
        sampling = plan.writers[task.inputs.pairs.path].to_task()
        assert isinstance(sampling, SampleTask)
        jobs[task.params.judge.model, sampling.params.sample] += 1
    for (model, sample), splits in jobs.items():
        most = sample.max_queries
        size = f"up to {most:,}" if most else f"{sample.share:.0%} of the"
        where = "in one split" if splits == 1 else f"in each of {splits} splits"
        yield (
            f"Profile {plan.settings.profile}: {model} will judge {size} training queries {where}, "
            f"with {sample.candidates} cold candidates each. A small audit comes first. It gives "
            "the expected time, or shows that the judge is of no use."
        )


def after(task: Task) -> Iterator[str]:
    """What to tell the user about a task that has just ended."""
    match task:
        case IngestTask() | IngestCatalogTask():
            yield from profile(task.outputs.profile.read_counts())
        case ContinuityTask():
            yield from continuity(task.outputs.continuity.read_counts())
        case SplitTask() if task.params.kind != "final":
            yield from split(task.outputs.counts.read_counts())
        case AuditTask():
            yield from audit(task.outputs.audit)
        case SampleTask() if not task.outputs.pairs.dataset().count_rows():
            yield (
                "No pairs, so judging is skipped: a pair needs two cold items with titles, "
                "and a sampled history with a title."
            )
        case TrainTask() if task.inputs.moments:
            yield choice(read_metadata(task.outputs.model))
        case EvaluateTask():
            yield from exposure(task.outputs.exposure, task.outputs.metrics, task.outputs.curves)


def audit(table: Snapshot) -> Iterator[str]:
    rows = {row["judge"]: row for row in tables.read(table).to_pylist()}
    if not rows:
        yield "Validation has no query with titles, so the judge could not be audited."
        return
    llm = rows["llm"]
    yield (
        f"The LLM prefers the real next item in {llm['accuracy']:.1%} of {llm['pairs']:,} pairs "
        f"({llm['low']:.1%} to {llm['high']:.1%}), text similarity in "
        f"{rows['text-similarity']['accuracy']:.1%}, and their blend in "
        f"{rows['default']['accuracy']:.1%}."
    )
    if llm["added"] is not None:
        yield (
            f"The trained model gets {rows[NO_LLM]['accuracy']:.1%} right, and the LLM adds "
            f"{100 * llm['added']:+.1f} points ({100 * llm['added_low']:+.1f} to "
            f"{100 * llm['added_high']:+.1f})."
        )
    if llm["unanswered"]:
        yield f"Pairs that the LLM gave no answer for, which count as ties: {llm['unanswered']:,}"
    if llm["job_tokens"]:
        yield (
            f"The full job is about {llm['job_tokens']:,.0f} tokens; expected time "
            f"{duration(llm['job_seconds'])}."
        )


def exposure(points: Snapshot, metrics: Snapshot, curves: Snapshot) -> Iterator[str]:
    """What each steered run's exposure was set to, and what it came to in this split."""
    for point in tables.read(points, where=pc.field("level").is_valid()).to_pylist():
        mine = pc.field("run") == point["run"]
        figures = tables.read(metrics, where=mine & (pc.field("k") == LIST_LENGTH)).to_pylist()
        unexposed = tables.read(curves, where=mine & (pc.field("level") == 0)).to_pylist()
        text = f"{point['run']}: exposure level {point['level']:.0%}, set by {point['chosen_by']}."
        for row in figures:
            if row["group"] == "warm" and (whole := unexposed[0]["warm_recall"]):
                text += (
                    f" Cold items took {row['cold_slot_share']:.0%} of the slots, and cost "
                    f"{1 - row['recall'] / whole:.1%} of warm recall@{LIST_LENGTH}."
                )
        yield text


def continuity(counts: dict[str, int]) -> Iterator[str]:
    if count_rows.GAP_FROM in counts:
        start, end = counts[count_rows.GAP_FROM], counts[count_rows.GAP_TO]
        yield (
            f"The log has a gap of {(end - start) / (86400 * 10**6):.1f} days, from {when(start)} "
            f"to {when(end)}. If events of that time are missing, give them to thaw refresh."
        )
    if dropped := counts.get(count_rows.DROPPED_EVENTS):
        yield f"Events that the folder held and this log lacks, which are dropped: {dropped:,}"
    if future := counts[count_rows.FUTURE_EVENTS]:
        yield f"Events dated in the future, which count as of the log's end: {future:,}"


def split(counts: dict[str, int]) -> Iterator[str]:
    warm, cold = counts[count_rows.WARM_ITEMS], counts[count_rows.COLD_ITEMS]
    yield (
        f"cut at {when(counts[count_rows.CUT])}: {warm:,} warm and {cold:,} cold items, "
        f"{counts[count_rows.WARM_QUERIES]:,} warm and "
        f"{counts[count_rows.COLD_QUERIES]:,} cold queries"
    )
    yield from (
        f"{name}: {n:,}"
        for name, n in counts.items()
        if n and name.startswith((count_rows.NO_QUERY, count_rows.EARLY_QUERIES))
    )
    if not counts[count_rows.COLD_QUERIES]:
        yield "No query is for a cold item, so cold recall is skipped."


def choice(card: ModelMetadata) -> str:
    chosen = card.choice
    text = f"{chosen.epochs} epoch{'s' * (chosen.epochs != 1)}"
    if chosen.preference_weight or len(card.trials) > 1:
        text += f", preference weight {chosen.preference_weight:g}"
    if chosen.validation_ndcg is None:
        return f"{text}, by default: validation has nothing to choose on"
    return f"{text}, chosen on validation"
