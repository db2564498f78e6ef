"""The stage graphs of `similar` and `agreement`."""

from collections.abc import Iterable

from thaw.chains import Chains, Pin, pick
from thaw.plan import AGREEMENT_REPORT, CATALOG_ONLY, Plan, Tables
from thaw.similarity.reading import Judged
from thaw.stages import STAGES
from thaw_core.errors import InputError
from thaw_core.settings import Settings
from thaw_core.similar.methods import TUNED, VECTORS
from thaw_core.sources import Source


def similar_plan(
    settings: Settings, sources: dict[str, Source], judged: Judged | None, pin: Pin
) -> Plan:
    plan = Plan(command="similar", settings=pin(settings), sources=sources)
    chains, method = Chains(plan, plan.settings), settings.similar.method
    proposers = list(settings.review.methods or _proposers(method))
    if judged is None and "feedback" in (method, *proposers):
        raise InputError("The feedback method learns from people's choices: give --judgments.")
    items = _items(plan)
    # In a folder of their own, so that `agreement` on later answers leaves these lists up to date.
    taught = pick(_judgments(chains, "feedback/", items, judged), "judgments") if judged else {}
    inputs = _represented(plan, items, [method]) | (taught if method == "feedback" else {})
    chains.step("similar", "", chains.of("similar", "seed"), inputs, "similar")
    inputs = _represented(plan, items, proposers + ["feedback"] * bool(judged)) | taught
    params = {"methods": proposers, "tasks": settings.review.tasks} | chains.of("seed")
    chains.step("propose", "", params, inputs, "tasks")
    return _in_order(plan)


def agreement_plan(
    settings: Settings, sources: dict[str, Source], judged: Judged, pin: Pin
) -> Plan:
    plan = Plan(command="agreement", settings=pin(settings), sources=sources)
    chains, items = Chains(plan, plan.settings), _items(plan)
    methods = list(dict.fromkeys(settings.methods))
    judgments = _judgments(chains, "", items, judged)
    inputs = _represented(plan, items, methods) | pick(judgments, "judgments")
    params, outputs = {"methods": methods} | chains.of("seed"), "agreement agreement_gaps diversity"
    inputs = chains.step("agreement", "", params, inputs, outputs) | judgments
    chains.step("summary", "", {}, inputs, "summary", (AGREEMENT_REPORT,))
    return _in_order(plan)


def _proposers(method: str) -> list[str]:
    """The method under review, then those that need nothing more than it does."""
    free = ["sentence"] if VECTORS.get(method) == "text_vectors" else []
    others = [name for name in (*free, "tfidf", "bm25") if name != method]
    return [method, *[*others, method][:2], "random"]


def _items(plan: Plan) -> Tables:
    chains = Chains(plan, plan.settings, CATALOG_ONLY)
    params = {"items": plan.sources["items"].model_dump()} | chains.of("ingest")
    return pick(chains.step("ingest", "", params, {}, "items rejected profile"), "items")


def _judgments(chains: Chains, folder: str, items: Tables, judged: Judged) -> Tables:
    params = judged.model_dump() | {"max_rejected": chains.settings.ingest.max_rejected}
    outputs = "judgments votes rejected_votes reviewers"
    return chains.step("judgments", folder, params, items, outputs)


def _represented(plan: Plan, items: Tables, methods: Iterable[str]) -> Tables:
    """The items, and the vectors that these methods need."""
    chains, found = Chains(plan, plan.settings, CATALOG_ONLY), dict(items)
    for name in sorted({VECTORS[method] for method in methods if method in VECTORS}):
        if name == "text_vectors":
            found |= chains.embedded(items)
            continue
        params, inputs = chains.of("backbone"), items
        if name in TUNED:
            tune = plan.settings.tune.model_dump(exclude={"beta" if name == "ct" else "masked"})
            recipe = params | {"method": name, "tune": tune} | chains.of("seed")
            inputs = items | chains.step("tune", f"{name}/", recipe, items, "encoder")
        found[name] = chains.step("represent", f"{name}/", params, inputs, "vectors")["vectors"]
    return found


def _in_order(plan: Plan) -> Plan:
    """Judgments are checked before any model is run."""
    order = ["ingest", "judgments", *STAGES]
    plan.steps.sort(key=lambda step: order.index(step.stage))
    return plan
