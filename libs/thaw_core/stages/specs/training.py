"""From a split to the LLM's preferences and to trained models."""

from typing import Any

from pydantic import BaseModel

from thaw_core.models.metadata import Hyperparameters
from thaw_core.settings import Judge, Sample, Train
from thaw_core.settings.runs import RUNS
from thaw_core.stages import tables as t
from thaw_core.stages.task import Pretrained, Task, TaskParams, TaskTables


class QuestionShape(BaseModel, frozen=True):
    candidates: int
    history: int


class AuditedJudge(BaseModel, frozen=True):
    name: str
    judge: Judge
    queries: int
    """How many of the questions it is asked."""


class QuestionsTask(Task):
    """The audit's questions: validation queries, each with its real item and random ones."""

    stage, engine, version = "sample", "spark", 2
    module = "questions"

    class Params(TaskParams):
        sample: QuestionShape
        queries: int
        seed: int

    class Inputs(TaskTables):
        interactions: t.InteractionsTable
        catalog: t.CatalogTable
        queries: t.QueriesTable

    class Outputs(TaskTables):
        questions: t.QuestionsTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class SampleTask(Task):
    """Training histories, each with random cold candidates."""

    stage, engine, version = "sample", "spark", 3

    class Params(TaskParams):
        sample: Sample
        seed: int

    class Inputs(TaskTables):
        interactions: t.InteractionsTable
        catalog: t.CatalogTable
        counts: t.CountsTable

    class Outputs(TaskTables):
        pairs: t.PairsTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class AuditTask(Task):
    """Each judge's accuracy, and the default judge's weights."""

    stage, engine, version = "audit", "ray", 3

    class Params(TaskParams):
        judges: list[AuditedJudge]
        sample: Sample
        seed: int

    class Inputs(TaskTables):
        questions: t.QuestionsTable
        catalog: t.CatalogTable
        text_vectors: t.TextVectorsTable
        counts: t.CountsTable
        served: t.CountsTable
        """The counts of the main split, from which the full job's cost follows."""
        model: t.ModelTable | None
        """That of `default-no-llm`. With it and `moments`, the audit tells what a judge adds."""
        moments: t.MomentsTable | None
        earlier_audit: t.AuditTable | None
        """That of the last release, which is kept if it still stands."""
        earlier_scope: t.AuditScopeTable | None

    class Outputs(TaskTables):
        audit: t.AuditTable
        audit_scope: t.AuditScopeTable
        blend: t.BlendTable

    params: Params
    inputs: Inputs
    outputs: Outputs

    @property
    def pretrained(self) -> list[Pretrained]:
        return [each.judge for each in self.params.judges]


class JudgeTask(Task):
    """The LLM's preferences between cold items."""

    stage, engine, version = "judge", "ray", 4
    is_long = True

    class Params(TaskParams):
        judge: Judge
        required: bool
        """Whether the judge must have beaten chance in the audit."""
        must_add: bool
        """Whether it must also have added to the model, since only `default` learns from it."""

    class Inputs(TaskTables):
        pairs: t.PairsTable
        catalog: t.CatalogTable
        text_vectors: t.TextVectorsTable
        audit: t.AuditTable
        blend: t.BlendTable
        chosen: t.ModelTable | None
        """A validation model. If it gave preferences no weight, the judge is not asked."""

    class Outputs(TaskTables):
        preferences: t.PreferencesTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class TrainTask(Task):
    """A model for each run."""

    stage, engine, version = "train", "ray", 7
    is_long = True

    class Params(TaskParams):
        run: str
        train: Train
        max_history: int
        seed: int
        choice: Hyperparameters | None
        """What another folder's backtest chose. With it, this task refits."""
        for_serving: bool | None
        """Serving reads only the backbone, so its validation need not fit the frozen blend."""

        def fingerprinted(self) -> dict[str, Any]:
            """Without the settings that this run ignores, so that they do not retrain it."""
            run, values = RUNS[self.run], super().fingerprinted()
            applies = {
                "max_shift": run.items == "text",
                "preference_weights": run.labels == "soft",
                "aug_weights": run.labels in ("hard", "shuffled"),
            }
            train = self.train.model_dump(mode="json")
            return values | {"train": {n: v for n, v in train.items() if applies.get(n, True)}}

    class Inputs(TaskTables):
        catalog: t.CatalogTable
        text_vectors: t.TextVectorsTable | None
        sequences: t.SequencesTable
        preferences: t.PreferencesTable | None
        moments: t.MomentsTable | None
        """Validation queries. With them, this task chooses the hyperparameters."""
        chosen: t.ModelTable | None
        """A validation model. With it, this task refits with that model's choice."""
        plain: t.ModelTable | None
        """For `default`: this split's `default-no-llm`, which stands for a weight of 0."""
        plain_epochs: t.EpochsTable | None
        audit: t.AuditTable | None
        """With it, preferences are tried only if the audit showed that the LLM adds something."""

    class Outputs(TaskTables):
        model: t.ModelTable
        epochs: t.EpochsTable

    params: Params
    inputs: Inputs
    outputs: Outputs
