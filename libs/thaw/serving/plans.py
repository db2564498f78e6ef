"""The stage graphs of `recommend` and `refresh`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from thaw.chains import Chains, Pin, pick
from thaw.plan import VALIDATION, Plan, Tables
from thaw.release import Fit, Version
from thaw_core.cards import Choice
from thaw_core.runs import RUNS
from thaw_core.settings import Settings
from thaw_core.sources import Source


@dataclass(frozen=True)
class Basis:
    """What a plan depends on besides its settings and files."""

    earlier: dict[str, Version]
    """The published tables that ingest builds on."""
    now: datetime


@dataclass(frozen=True)
class Chosen:
    """What a backtest's validation found for one run."""

    choice: Choice | None
    curve: list[dict[str, Any]]


def recommend_plan(
    settings: Settings, sources: dict[str, Source], chosen: Chosen | None, basis: Basis, pin: Pin
) -> Plan:
    """Validation comes wholly first, so that a judge that it has no use for is not asked again."""
    plan = Plan(command="recommend", settings=pin(settings), sources=sources)
    chains, (name,) = Chains(plan, plan.settings, "serving/"), settings.runs
    data = chains.ingested(is_serving=True, pinned=basis.earlier)
    is_judged = chains.is_judged and not (
        chosen and chosen.choice and not chosen.choice.preference_weight
    )
    data = chains.embedded(data) if is_judged or RUNS[name].needs_text_vectors else data
    final, validation = chains.splits(data, is_final=True)
    if is_judged:
        data |= chains.audit(VALIDATION, data | validation, final, settings.audit.first_pairs)
    validated = {} if chosen else chains.evaluated(VALIDATION, data | validation, None)
    card = {"chosen": validated[name]} if name in validated else {}
    split = chains.judged("", data | final, **card) if is_judged else data | final
    given = {"choice": chosen.choice.model_dump(mode="json")} if chosen and chosen.choice else {}
    data |= chains.trained("", name, split, card, **given)
    curve = {"curve": chosen.curve} if chosen else {}
    _serve(chains, data, basis, {}, pick(validated, "" if chosen else "curves"), curve)
    plan.steps = plan.needed_for(lambda step: step.stage == "publish")
    return plan


def refresh_plan(
    settings: Settings,
    sources: dict[str, Source],
    fit: Fit,
    model: Version | None,
    basis: Basis,
    pin: Pin,
) -> Plan:
    plan = Plan(command="refresh", settings=pin(settings), sources=sources)
    chains, is_whole = Chains(plan, plan.settings, "refresh/"), settings.serving.catalog == "whole"
    data = chains.ingested(is_serving=True, is_whole_catalog=is_whole, pinned=basis.earlier)
    data = chains.embedded(data) if RUNS[fit.run].needs_text_vectors else data
    _serve(
        chains, data, basis, {"pinned": {"model": model}} if model else {}, {}, {"curve": fit.curve}
    )
    return plan


def _serve(
    chains: Chains,
    data: Tables,
    basis: Basis,
    model: dict[str, Any],
    curves: Tables,
    curve: dict[str, Any],
) -> None:
    """From a model, among `data` or pinned, to the published lists."""
    (name,), serving = chains.settings.runs, chains.values["serving"]

    def only(*keys: str) -> dict[str, Any]:
        return {"serving": {key: serving[key] for key in keys}}

    params = only("new_days", "new_events") | chains.of("split", "seed")
    params |= {"now": basis.now.isoformat()}
    inputs = pick(data, "interactions hidden items")
    today = chains.step("audience", "today/", params, inputs, "catalog moments strangers")
    inputs = pick(today, "catalog moments")
    inputs |= {table: data[table] for table in ("text_vectors", "model") if table in data}
    outputs = "query_vectors item_vectors scorer"
    vectors = chains.step("encode", "today/", {"run": name} | model, inputs, outputs)
    inputs = vectors | pick(today, "catalog")
    inputs = chains.step("rank", "today/", {"k": serving["k"]}, inputs, "shortlists")
    inputs |= pick(today, "catalog strangers") | pick(vectors, "item_vectors") | curves
    params = {"run": name} | only("k", "min_coverage") | chains.of("exposure") | curve
    # Both commands publish to the same tables, so that readers have one place to look.
    outputs = "recommendations fallback item_vectors published"
    Chains(chains.plan, chains.settings).step("publish", "", params, inputs, outputs)
