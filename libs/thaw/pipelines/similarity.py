"""The stage graphs of `similar` and `agreement`."""

from collections.abc import Iterable

from thaw.annotation.reading import JudgmentsFile
from thaw.pipelines.builder import Pin, PlanBuilder
from thaw.runtime.plan import CATALOG_ONLY, Plan
from thaw_core.errors import InputError
from thaw_core.io.sources import Source
from thaw_core.settings import Settings
from thaw_core.settings.methods import VECTORS, Method
from thaw_core.stages import tables as t
from thaw_core.stages.specs.preparing import IngestCatalogTask, JudgmentsTask
from thaw_core.stages.specs.similarity import (
    AgreementTask,
    ProposeTask,
    RepresentTask,
    SimilarTask,
    SummaryTask,
    TuneTask,
)


def similar_plan(
    settings: Settings, sources: dict[str, Source], votes: JudgmentsFile | None, pin: Pin
) -> Plan:
    plan = Plan(command="similar", settings=pin(settings), sources=sources)
    builder, method = PlanBuilder(plan, plan.settings), settings.similar.method
    proposers = list(settings.review.methods or _proposers(method))
    if votes is None and "feedback" in (method, *proposers):
        raise InputError("The feedback method learns from people's choices: give --judgments.")
    items = _add_items(plan)
    # In a folder of their own, so that `agreement` on later answers leaves these lists up to date.
    judgments = _add_judgments(builder, "feedback/", items, votes).judgments if votes else None
    builder.add(
        SimilarTask,
        "",
        SimilarTask.Params(similar=settings.similar, seed=settings.seed),
        SimilarTask.Inputs(
            items=items,
            vectors=_add_vectors(plan, items, [method]),
            judgments=judgments if method == "feedback" else None,
        ),
    )
    vectors = _add_vectors(plan, items, [*proposers, *["feedback"] * bool(votes)])
    builder.add(
        ProposeTask,
        "",
        ProposeTask.Params(methods=proposers, tasks=settings.review.tasks, seed=settings.seed),
        ProposeTask.Inputs(items=items, vectors=vectors, judgments=judgments),
    )
    return builder.finish()


def agreement_plan(
    settings: Settings, sources: dict[str, Source], votes: JudgmentsFile, pin: Pin
) -> Plan:
    plan = Plan(command="agreement", settings=pin(settings), sources=sources)
    builder, items = PlanBuilder(plan, plan.settings), _add_items(plan)
    methods = list(dict.fromkeys(settings.methods))
    checked = _add_judgments(builder, "", items, votes)
    figures = builder.add(
        AgreementTask,
        "",
        AgreementTask.Params(methods=methods, seed=settings.seed),
        AgreementTask.Inputs(
            items=items, vectors=_add_vectors(plan, items, methods), judgments=checked.judgments
        ),
    ).outputs
    builder.add(
        SummaryTask, "", SummaryTask.Params(), SummaryTask.Inputs(**dict(figures), **dict(checked))
    )
    return builder.finish()


def _proposers(method: Method) -> list[Method]:
    """The method under review, then those that need nothing more than it does."""
    free: list[Method] = ["sentence"] if VECTORS.get(method) == "text_vectors" else []
    free += ["tfidf", "bm25"]
    others = [name for name in free if name != method]
    return [method, *[*others, method][:2], "random"]


def _add_items(plan: Plan) -> t.ItemsTable:
    builder = PlanBuilder(plan, plan.settings, CATALOG_ONLY)
    params = IngestCatalogTask.Params(items=plan.sources["items"], ingest=plan.settings.ingest)
    return builder.add(IngestCatalogTask, "", params, IngestCatalogTask.Inputs()).outputs.items


def _add_judgments(
    builder: PlanBuilder, folder: str, items: t.ItemsTable, votes: JudgmentsFile
) -> JudgmentsTask.Outputs:
    most = builder.settings.ingest.max_rejected
    params = JudgmentsTask.Params(path=votes.path, state=votes.state, max_rejected=most)
    return builder.add(JudgmentsTask, folder, params, JudgmentsTask.Inputs(items=items)).outputs


def _add_vectors(plan: Plan, items: t.ItemsTable, methods: Iterable[str]) -> dict[str, t.Table]:
    """The item vectors that these methods need."""
    builder, settings = PlanBuilder(plan, plan.settings, CATALOG_ONLY), plan.settings
    vectors: dict[str, t.Table] = {}
    for name in sorted({VECTORS[method] for method in methods if method in VECTORS}):
        if name == "text_vectors":
            vectors[name] = builder.add_embed(items)
            continue
        encoder = None
        if name != "untuned":
            tuning = TuneTask.Params(
                backbone=settings.backbone, method=name, tune=settings.tune, seed=settings.seed
            )
            encoder = builder.add(
                TuneTask, f"{name}/", tuning, TuneTask.Inputs(items=items)
            ).outputs.encoder
        params = RepresentTask.Params(backbone=settings.backbone)
        inputs = RepresentTask.Inputs(items=items, encoder=encoder)
        vectors[name] = builder.add(RepresentTask, f"{name}/", params, inputs).outputs.vectors
    return vectors
