"""Item-to-item lists from text alone, and their agreement with people's judgments."""

from typing import Any, Literal

from thaw_core.settings import Backbone, Similar, Tune
from thaw_core.settings.methods import Method
from thaw_core.stages import tables as t
from thaw_core.stages.task import Pretrained, Task, TaskParams, TaskTables


class TuneTask(Task):
    """A text encoder that is tuned on the catalog."""

    stage, engine, version = "tune", "ray", 1
    is_long = True

    class Params(TaskParams):
        backbone: Backbone
        method: Literal["ct", "varct"]
        tune: Tune
        seed: int

        def fingerprinted(self) -> dict[str, Any]:
            """Without the setting that only the other method reads."""
            unread = {"beta" if self.method == "ct" else "masked"}
            return super().fingerprinted() | {"tune": self.tune.model_dump(exclude=unread)}

    class Inputs(TaskTables):
        items: t.ItemsTable

    class Outputs(TaskTables):
        encoder: t.EncoderTable

    params: Params
    inputs: Inputs
    outputs: Outputs

    @property
    def pretrained(self) -> list[Pretrained]:
        return [self.params.backbone]


class RepresentTask(Task):
    """Each item's vector under the backbone, tuned or not."""

    stage, engine, version = "represent", "ray", 1

    class Params(TaskParams):
        backbone: Backbone

    class Inputs(TaskTables):
        items: t.ItemsTable
        encoder: t.EncoderTable | None

    class Outputs(TaskTables):
        vectors: t.BackboneVectorsTable

    params: Params
    inputs: Inputs
    outputs: Outputs

    @property
    def pretrained(self) -> list[Pretrained]:
        return [self.params.backbone]


class SimilarTask(Task):
    """Item-to-item lists."""

    stage, engine, version = "similar", "spark", 2

    class Params(TaskParams):
        similar: Similar
        seed: int

    class Inputs(TaskTables):
        items: t.ItemsTable
        vectors: dict[str, t.Table]
        """By the names in `settings.methods.VECTORS`."""
        judgments: t.JudgmentsTable | None

    class Outputs(TaskTables):
        similar: t.SimilarTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class ProposeTask(Task):
    """Tasks for reviewers."""

    stage, engine, version = "propose", "none", 1

    class Params(TaskParams):
        methods: list[Method]
        tasks: int
        seed: int

    class Inputs(TaskTables):
        items: t.ItemsTable
        vectors: dict[str, t.Table]
        """By the names in `settings.methods.VECTORS`."""
        judgments: t.JudgmentsTable | None

    class Outputs(TaskTables):
        tasks: t.ReviewTasksTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class AgreementTask(Task):
    """Each method's agreement, and the diversity curves."""

    stage, engine, version = "agreement", "spark", 2

    class Params(TaskParams):
        methods: list[Method]
        seed: int

    class Inputs(TaskTables):
        items: t.ItemsTable
        vectors: dict[str, t.Table]
        """By the names in `settings.methods.VECTORS`."""
        judgments: t.JudgmentsTable

    class Outputs(TaskTables):
        agreement: t.AgreementTable
        agreement_gaps: t.AgreementGapsTable
        diversity: t.DiversityTable

    params: Params
    inputs: Inputs
    outputs: Outputs


class SummaryTask(Task):
    """`DIR/agreement.html`."""

    stage, engine, version = "summary", "none", 2
    files = ("agreement.html",)

    class Params(TaskParams):
        pass

    class Inputs(TaskTables):
        agreement: t.AgreementTable
        agreement_gaps: t.AgreementGapsTable
        diversity: t.DiversityTable
        judgments: t.JudgmentsTable
        votes: t.VotesTable
        rejected_votes: t.RejectedVotesTable
        reviewers: t.ReviewersTable

    class Outputs(TaskTables):
        summary: t.SummaryTable

    params: Params
    inputs: Inputs
    outputs: Outputs
