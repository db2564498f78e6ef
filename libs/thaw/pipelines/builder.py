"""Build a plan from typed tasks. The pipelines of all commands are made of these pieces."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from thaw.runtime.plan import VALIDATION, Plan, Step
from thaw_core.errors import InputError
from thaw_core.models.metadata import Hyperparameters
from thaw_core.settings import Judge, Settings
from thaw_core.settings.runs import NO_LLM, RUNS
from thaw_core.stages import tables as t
from thaw_core.stages.specs.preparing import EmbedTask, IngestTask, ServingIngest, SplitTask
from thaw_core.stages.specs.ranking import CalibrateTask, EncodeTask
from thaw_core.stages.specs.training import (
    AuditedJudge,
    AuditTask,
    JudgeTask,
    QuestionShape,
    QuestionsTask,
    SampleTask,
    TrainTask,
)
from thaw_core.stages.task import Task, TaskParams, TaskTables

Pin = Callable[[Settings], Settings]
"""Gives the pretrained models their exact revisions."""
AnyTask = TypeVar("AnyTask", bound=Task)


def unpinned(settings: Settings) -> Settings:
    return settings


@dataclass(frozen=True)
class Dataset:
    """The ingested log, and its items' text vectors if any run needs them."""

    log: IngestTask.Outputs
    text_vectors: t.TextVectorsTable | None


@dataclass(frozen=True)
class Teaching:
    """A split's preferences, and the audit that must let `default` try them, if one must."""

    preferences: t.PreferencesTable
    gate: t.AuditTable | None


@dataclass(frozen=True)
class ReleasedAudit:
    """The audit that a release keeps of its fit, if it had one."""

    audit: t.AuditTable | None = None
    scope: t.AuditScopeTable | None = None


class PlanBuilder:
    """Adds steps to a plan, under one set of settings. A step that the plan has is shared."""

    def __init__(self, plan: Plan, settings: Settings, root: str = "") -> None:
        self.plan, self.settings, self.root = plan, settings, root
        self.runs = {name: RUNS[name] for name in settings.applicable_runs}
        if not self.runs:
            raise InputError("The run repeat needs repeats: set split.allow_repeats=true.")
        self.is_judged = any(run.labels for run in self.runs.values())

    def add(
        self, kind: type[AnyTask], folder: str, params: TaskParams, inputs: TaskTables
    ) -> AnyTask:
        """Add a step that writes its tables under `folder`, and give its task."""

        def task_in(folder: str) -> AnyTask:
            outputs = {name: {"path": folder + name} for name in kind.part("outputs").model_fields}
            return kind.model_validate({"params": params, "inputs": inputs, "outputs": outputs})

        step, place = (
            Step.of(task_in(self.root + folder), self.root + folder),
            {"folder", "outputs"},
        )
        for other in self.plan.steps:
            if other.kind == step.kind and other.model_dump(exclude=place) == step.model_dump(
                exclude=place
            ):
                return task_in(other.folder)
        self.plan.steps.append(step)
        return task_in(step.folder)

    def finish(self) -> Plan:
        """Order the steps: of those whose inputs are there, the earliest kind of task runs next."""
        kinds, written = list(Task.kinds), set[str]()
        waiting = sorted(self.plan.steps, key=lambda step: kinds.index(step.kind))
        self.plan.steps = []
        while waiting:
            step = next(step for step in waiting if written.issuperset(step.inputs.values()))
            waiting.remove(step)
            self.plan.steps.append(step)
            written.update(step.outputs.values())
        return self.plan

    def add_ingest(
        self, serving: ServingIngest | None = None, earlier: IngestTask.Inputs | None = None
    ) -> IngestTask.Outputs:
        params = IngestTask.Params(
            interactions=self.plan.sources["interactions"],
            items=self.plan.sources.get("items"),
            ingest=self.settings.ingest,
            events=self.settings.events,
            serving=serving,
        )
        nothing = IngestTask.Inputs(**dict.fromkeys(IngestTask.Inputs.model_fields))
        return self.add(IngestTask, "", params, earlier or nothing).outputs

    def add_embed(self, items: t.ItemsTable) -> t.TextVectorsTable:
        params, inputs = EmbedTask.Params(embed=self.settings.embed), EmbedTask.Inputs(items=items)
        return self.add(EmbedTask, "", params, inputs).outputs.text_vectors

    def add_splits(
        self, log: IngestTask.Outputs, is_serving: bool = False
    ) -> tuple[SplitTask.Outputs, SplitTask.Outputs]:
        """The main split, and its validation split. For serving, the main one has no test."""

        def add_split(folder: str, kind: str, served: t.CountsTable | None) -> SplitTask.Outputs:
            params = SplitTask.Params(split=self.settings.split, seed=self.settings.seed, kind=kind)
            inputs = SplitTask.Inputs(
                interactions=log.interactions,
                hidden=log.hidden,
                guest_events=log.guest_events,
                items=log.items,
                served=served,
            )
            return self.add(SplitTask, folder, params, inputs).outputs

        main = add_split("", "final" if is_serving else "test", None)
        kind = "serving validation" if is_serving else "validation"
        return main, add_split(VALIDATION, kind, main.counts)

    def add_audit(
        self,
        folder: str,
        data: Dataset,
        validation: SplitTask.Outputs,
        main: SplitTask.Outputs,
        pairs: int,
        plain: TrainTask.Outputs | None,
        others: dict[str, tuple[Judge, int]] | None = None,
        earlier: ReleasedAudit | None = None,
    ) -> AuditTask:
        """Audit the judge, as an addition to the model `plain` if there is one.

        `others` are more judges to audit, each on this many of the pairs.
        """
        sample, seed = self.settings.sample, self.settings.seed
        assert data.text_vectors

        def queries(pairs: int) -> int:
            return -(-pairs // (sample.candidates - 1))

        shape = QuestionShape(candidates=sample.candidates, history=sample.history)
        questions = self.add(
            QuestionsTask,
            f"{folder}auditing/",
            QuestionsTask.Params(sample=shape, queries=queries(pairs), seed=seed),
            QuestionsTask.Inputs(
                interactions=data.log.interactions,
                catalog=validation.catalog,
                queries=validation.queries,
            ),
        ).outputs.questions
        audited = {"llm": (self.settings.judge, pairs), **(others or {})}
        judges = [
            AuditedJudge(name=name, judge=judge, queries=queries(count))
            for name, (judge, count) in audited.items()
        ]
        inputs = AuditTask.Inputs(
            questions=questions,
            catalog=validation.catalog,
            text_vectors=data.text_vectors,
            counts=validation.counts,
            served=main.counts,
            model=plain.model if plain else None,
            moments=validation.moments if plain else None,
            earlier_audit=earlier.audit if earlier else None,
            earlier_scope=earlier.scope if earlier else None,
        )
        params = AuditTask.Params(judges=judges, sample=sample, seed=seed)
        return self.add(AuditTask, folder, params, inputs)

    def add_plain(self, data: Dataset, validation: SplitTask.Outputs) -> TrainTask.Outputs | None:
        """Validate `default` with no preferences, unless it is sure to use them or is not run."""
        settings = self.settings
        may_go_without = settings.audit.required or 0 in settings.train.preference_weights
        if "default" not in self.runs or not may_go_without:
            return None
        return self.add_train(VALIDATION, NO_LLM, data, validation, None, None)

    def add_judge(
        self,
        folder: str,
        data: Dataset,
        split: SplitTask.Outputs,
        audit: AuditTask,
        chosen: t.ModelTable | None = None,
    ) -> Teaching:
        settings = self.settings
        assert data.text_vectors
        pairs = self.add(
            SampleTask,
            folder,
            SampleTask.Params(sample=settings.sample, seed=settings.seed),
            SampleTask.Inputs(
                interactions=data.log.interactions, catalog=split.catalog, counts=split.counts
            ),
        ).outputs.pairs
        gate = audit.outputs.audit if settings.audit.required and audit.inputs.model else None
        learners = [name for name, run in self.runs.items() if run.labels]
        params = JudgeTask.Params(
            judge=settings.judge,
            required=settings.audit.required,
            must_add=gate is not None and learners == ["default"],
        )
        inputs = JudgeTask.Inputs(
            pairs=pairs,
            catalog=split.catalog,
            text_vectors=data.text_vectors,
            audit=audit.outputs.audit,
            blend=audit.outputs.blend,
            chosen=chosen,
        )
        return Teaching(self.add(JudgeTask, folder, params, inputs).outputs.preferences, gate)

    def add_train(
        self,
        folder: str,
        name: str,
        data: Dataset,
        split: SplitTask.Outputs,
        teaching: Teaching | None,
        chosen: t.ModelTable | Hyperparameters | None,
        plain: TrainTask.Outputs | None = None,
    ) -> TrainTask.Outputs:
        """With no `chosen`, the step chooses its hyperparameters on the split's queries.

        `plain` is the split's `default-no-llm`, which `default` need not train again.
        """
        run = RUNS[name]
        plain, teaching = plain if name == "default" else None, teaching if run.labels else None
        params = TrainTask.Params(
            run=name,
            train=self.settings.train,
            max_history=self.settings.split.max_history,
            seed=self.settings.seed,
            choice=chosen if isinstance(chosen, Hyperparameters) else None,
            for_serving=(self.plan.command == "recommend" and run.blended) or None,
        )
        inputs = TrainTask.Inputs(
            catalog=split.catalog,
            text_vectors=data.text_vectors if run.needs_text_vectors else None,
            sequences=split.sequences,
            preferences=teaching.preferences if teaching else None,
            moments=None if chosen else split.moments,
            chosen=chosen if isinstance(chosen, t.ModelTable) else None,
            plain=plain.model if plain else None,
            plain_epochs=plain.epochs if plain else None,
            audit=teaching.gate if teaching and plain and not chosen else None,
        )
        return self.add(TrainTask, f"{folder}runs/{name}/", params, inputs).outputs

    def add_encode(
        self,
        folder: str,
        name: str,
        data: Dataset,
        catalog: t.CatalogTable,
        moments: t.MomentsTable,
        model: t.ModelTable | None,
        blended: bool,
        most_moments: int | None = None,
    ) -> EncodeTask.Outputs:
        inputs = EncodeTask.Inputs(
            catalog=catalog,
            text_vectors=data.text_vectors if RUNS[name].needs_text_vectors else None,
            model=model,
            moments=moments,
        )
        return self.add(
            EncodeTask,
            folder,
            EncodeTask.Params(
                run=name, blended=blended and RUNS[name].blended, most_moments=most_moments
            ),
            inputs,
        ).outputs

    def add_calibration(
        self,
        folder: str,
        name: str,
        data: Dataset,
        catalog: t.CatalogTable,
        model: t.ModelTable,
        histories: t.SequencesTable | t.MomentsTable,
    ) -> t.CalibrationTable:
        inputs = CalibrateTask.Inputs(
            catalog=catalog,
            text_vectors=data.text_vectors,
            model=model,
            sequences=histories if isinstance(histories, t.SequencesTable) else None,
            moments=histories if isinstance(histories, t.MomentsTable) else None,
        )
        params, place = CalibrateTask.Params(run=name), f"{folder}calibration/{name}/"
        return self.add(CalibrateTask, place, params, inputs).outputs.calibration
