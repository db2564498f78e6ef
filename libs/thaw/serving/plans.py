"""The stage graphs of `recommend` and `refresh`."""

from dataclasses import dataclass
from typing import Any

from thaw.chains import Chains, Pin, pick
from thaw.plan import VALIDATION, Basis, Plan, Tables
from thaw.serving.manifest import PUBLIC, Fit
from thaw_core.cards import Choice
from thaw_core.runs import RUNS
from thaw_core.settings import Settings
from thaw_core.sources import Source

_LOG = "interactions hidden guest_events items profile"
_RELEASED = f"{_LOG} rejected continuity text_vectors model curves"


@dataclass(frozen=True)
class Chosen:
    """What a backtest's validation found for one run."""

    choice: Choice | None
    curve: list[dict[str, Any]]


def recommend_plan(
    settings: Settings, sources: dict[str, Source], chosen: Chosen | None, basis: Basis, pin: Pin
) -> Plan:
    """Validation comes wholly first, so that a judge that it has no use for is not asked again."""
    plan = Plan(command="recommend", settings=pin(settings), sources=sources, basis=basis)
    chains, (name,) = Chains(plan, plan.settings, "serving/"), settings.runs
    data = _add_ingest(chains, basis, adds=settings.serving.log == "changes")
    is_judged = chains.is_judged and not (
        chosen and chosen.choice and not chosen.choice.preference_weight
    )
    data = chains.embedded(data) if is_judged or RUNS[name].needs_text_vectors else data
    final, validation = chains.splits(data, is_serving=True)
    if is_judged:
        data |= chains.audit(VALIDATION, data | validation, final, settings.audit.first_pairs)
    validated = {} if chosen else chains.evaluated(VALIDATION, data | validation, None)
    card = {"chosen": validated[name]} if name in validated else {}
    split = chains.judged("", data | final, **card) if is_judged else data | final
    given = {"choice": chosen.choice.model_dump(mode="json")} if chosen and chosen.choice else {}
    data |= chains.trained("", name, split, card, **given)
    curve = {"curve": chosen.curve} if chosen else {}
    data |= pick(validated, "" if chosen else "curves")
    # Not "embed", which would have the encoder fetched for a run that reads no text vectors.
    fit = {"encoder": plan.settings.embed.model_dump()}
    fit["settings"] = settings.model_dump(mode="json", exclude={"resources"})
    _add_lists(chains, data, basis, {}, curve, fit | curve)
    plan.steps = plan.needed_for(lambda step: step.stage == "release")
    return plan


def refresh_plan(
    settings: Settings, sources: dict[str, Source], fit: Fit, basis: Basis, pin: Pin
) -> Plan:
    plan = Plan(command="refresh", settings=pin(settings), sources=sources, basis=basis)
    chains = Chains(plan, plan.settings, "refresh/")
    data = _add_ingest(chains, basis, adds=True)
    data = chains.embedded(data) if RUNS[fit.run].needs_text_vectors else data
    model = {"pinned": basis.tables("model")}
    _add_lists(
        chains, data, basis, model, {"curve": fit.curve}, {"fit": fit.model_dump(mode="json")}
    )
    return plan


def _add_ingest(chains: Chains, basis: Basis, adds: bool) -> Tables:
    """Read the files, which either add to the released log or replace it, and compare the two."""
    serving = chains.values["serving"]
    data = chains.ingested(
        is_serving=True,
        is_whole_catalog=adds and serving["catalog"] == "whole",
        pinned=basis.tables(_LOG if adds else "items profile"),
    )
    params = {"log": "changes" if adds else serving["log"], "now": serving["now"]}
    params["pinned"] = {"earlier": basis.earlier["interactions"]} if basis.earlier else {}
    return data | chains.step("continuity", "", params, pick(data, "interactions"), "continuity")


def _add_lists(
    chains: Chains,
    data: Tables,
    basis: Basis,
    model: dict[str, Any],
    curve: dict[str, Any],
    fit: dict[str, Any],
) -> None:
    """From a model, among `data` or pinned, to the published lists."""
    (name,), serving = chains.settings.runs, chains.values["serving"]

    def only(*keys: str) -> dict[str, Any]:
        return {"serving": {key: serving[key] for key in keys}}

    def among(names: str) -> Tables:
        return {table: data[table] for table in names.split() if table in data}

    params = only("new_days", "new_events") | chains.of("split", "seed")
    params |= {"now": basis.now.isoformat()}
    inputs = pick(data, "interactions hidden guest_events items")
    today = chains.step("audience", "today/", params, inputs, "catalog moments strangers")
    inputs = pick(today, "catalog moments") | among("text_vectors model")
    outputs = "query_vectors item_vectors scorer"
    vectors = chains.step("encode", "today/", {"run": name} | model, inputs, outputs)
    inputs = vectors | pick(today, "catalog")
    inputs = chains.step("rank", "today/", {"k": serving["k"]}, inputs, "shortlists")
    inputs |= pick(today, "catalog strangers") | pick(vectors, "item_vectors") | among("curves")
    params = {"run": name} | only("k") | chains.of("exposure") | curve
    inputs = chains.step("publish", "pending/", params, inputs, " ".join(PUBLIC))
    inputs |= among(_RELEASED) | pick(today, "catalog") | {"user_vectors": vectors["query_vectors"]}
    params = {"command": chains.plan.command, "min_coverage": serving["min_coverage"]} | fit | model
    # Both commands release to the same tables, so that readers have one place to look.
    Chains(chains.plan, chains.settings).step("release", "", params, inputs, " ".join(PUBLIC))
