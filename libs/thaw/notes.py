"""What the user is told before and after a step."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import pyarrow.compute as pc

from thaw import forecast
from thaw.plan import Plan, Step
from thaw_core import tables
from thaw_core.cards import Card
from thaw_core.settings import LIST_LENGTH, Judge, Sample
from thaw_core.tasks import Snapshot, Task


def when(micros: int) -> str:
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=micros)
    return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")


def judging_ahead(plan: Plan, steps: list[Step]) -> Iterator[str]:
    """What the judge will be asked in these steps, as far as the settings tell."""
    jobs = Counter(
        (
            Judge(**step.params["judge"]),
            Sample(**plan.writers[step.inputs["pairs"]].params["sample"]),
        )
        for step in steps
        if step.stage == "judge"
    )
    for (judge, sample), splits in jobs.items():
        opening = f"Profile {plan.settings.profile}: {judge.model} will judge"
        where = "in one split" if splits == 1 else f"in each of {splits} splits"
        if not sample.max_queries:
            yield f"{opening} {sample.share:.0%} of the training queries {where}."
            continue
        sizes = (sample.history, sample.candidates, forecast.TYPICAL_TITLE_TOKENS)
        tokens = forecast.tokens(judge.asking, sample.max_queries * splits, *sizes)
        yield (
            f"{opening} up to {sample.max_queries:,} training queries {where}, with "
            f"{sample.candidates} cold candidates each: {forecast.expected_time(judge, tokens)}."
        )


def before(task: Task) -> Iterator[str]:
    if task.stage != "judge":
        return
    pairs, judge = tables.dataset(task.inputs["pairs"]), Judge(**task.params["judge"])
    if count := pairs.count_rows():
        some = pairs.head(1000, columns=["history_titles", "candidate_titles"])
        history, candidates = (pc.list_flatten(column) for column in some.columns)
        title = pc.mean(pc.utf8_length(candidates)).as_py() / forecast.CHARACTERS_PER_TOKEN
        sizes = len(history) / len(some), len(candidates) / len(some)
        tokens = forecast.tokens(judge.asking, count, *sizes, title)
        yield f"Judging {count:,} queries: {forecast.expected_time(judge, tokens)}."


def after(task: Task) -> Iterator[str]:
    def output(name: str) -> Snapshot:
        head = tables.head(task.outputs[name])
        assert head
        return Snapshot(path=task.outputs[name], version=head.version)

    if task.stage == "ingest":
        yield from profile(tables.read_counts(output("profile")))
    elif task.stage == "split":
        yield from split(tables.read_counts(output("counts")))
    elif task.stage == "sample" and not tables.dataset(output("pairs")).count_rows():
        yield (
            "No pairs, so judging is skipped: a pair needs two cold items with titles, "
            "and a sampled history with a title."
        )
    elif task.stage == "train" and "chosen" not in task.inputs:
        yield choice(Card.read(output("model")))
    elif task.stage == "evaluate":
        yield from exposure(*(output(name) for name in ("exposure", "metrics", "curves")))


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


def profile(counts: dict[str, int]) -> Iterator[str]:
    yield (
        f"{counts['events']:,} events, {counts['users']:,} users, {counts['items']:,} items, "
        f"{when(counts['first event'])} to {when(counts['last event'])}"
    )
    gaps = ("items without a title", "events on unlisted items")
    yield from (
        f"{name}: {n:,}" for name, n in counts.items() if n and (name in gaps or "dropped" in name)
    )


def split(counts: dict[str, int]) -> Iterator[str]:
    yield (
        f"cut at {when(counts['cut'])}: {counts['warm items']:,} warm and {counts['cold items']:,} "
        f"cold items, {counts['warm queries']:,} warm and {counts['cold queries']:,} cold queries"
    )
    yield from (
        f"{name}: {n:,}"
        for name, n in counts.items()
        if n and name.startswith(("no query", "queries before"))
    )
    if not counts["cold queries"]:
        yield "No query is for a cold item, so cold recall is skipped."


def choice(card: Card) -> str:
    chosen = card.choice
    text = f"{chosen.epochs} epochs"
    if chosen.preference_weight or len(card.trials) > 1:
        text += f", preference weight {chosen.preference_weight:g}"
    if chosen.validation_ndcg is None:
        return f"{text}, by default: validation has nothing to choose on"
    return f"{text}, chosen on validation"
