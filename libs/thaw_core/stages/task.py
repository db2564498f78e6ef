"""The base of every stage's spec. A spec is a `Task` subclass, and an instance is work to run."""

from collections.abc import Iterator
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Backbone, Embed, Judge, Resources
from thaw_core.stages.tables import Table

Engine = Literal["spark", "ray", "none"]
Pretrained = Embed | Backbone | Judge


class TaskParams(BaseModel):
    """Everything besides the inputs that decides a result. A stage sees no other setting.

    Fields have no defaults, so a planner that forgets one fails.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    def fingerprinted(self) -> dict[str, Any]:
        """The params as JSON. None is left out, so that an unused option changes no fingerprint."""
        values = self.model_dump(mode="json")
        return {name: value for name, value in values.items() if value is not None}


class TaskTables(BaseModel):
    """A task's inputs or outputs. A field is a table, None, or a dict of tables."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    def all(self) -> Iterator[Table]:
        for _, value in self:
            yield from value.values() if isinstance(value, dict) else filter(None, [value])


class Task(BaseModel):
    """One run of a stage: its params, the tables that it reads, and those that it writes.

    A subclass declares nested `Params`, `Inputs` and `Outputs` classes. Its docstring's first line
    says what it makes, and is its row in docs/commands.md.
    """

    model_config = ConfigDict(frozen=True)

    stage: ClassVar[str]
    """The name that users see. Several kinds of task may belong to one stage."""
    module: ClassVar[str] = ""
    """The module of the engine's `stages` package that runs it, if that is not named `stage`."""
    engine: ClassVar[Engine]
    version: ClassVar[int]
    """Part of the fingerprint. Raise it with any change to what the task computes."""
    is_long: ClassVar[bool] = False
    """Whether a Spark cluster should get its executors back while it runs."""
    files: ClassVar[tuple[str, ...]] = ()
    """What it writes into the output folder besides tables."""
    kinds: ClassVar[dict[str, type["Task"]]] = {}
    """Every spec by its class name, in the order of declaration, which is the order of running."""

    params: TaskParams
    inputs: TaskTables
    outputs: TaskTables
    fingerprint: str = ""
    scratch: str = ""
    """A folder that outlives a crash, for checkpoints, finished parts and progress."""
    answers: str = ""
    """The table of all that the LLM has answered. It saves work, and decides no result."""
    known_vectors: list[str] = []
    """Tables of text vectors that may save work in the same way."""
    resources: Resources = Resources()
    """How the work is spread. It is not part of the fingerprint."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Task.kinds[cls.__name__] = cls

    @classmethod
    def part(cls, name: str) -> Any:
        """The nested class of `params`, `inputs` or `outputs`."""
        return cls.model_fields[name].annotation

    @property
    def pretrained(self) -> list[Pretrained]:
        """The models to fetch before it runs."""
        return []

    @property
    def input_bytes(self) -> int:
        return sum(map(tables.size, self.inputs.all()))

    def is_done(self) -> bool:
        """Whether every output has been committed with this task's fingerprint."""
        heads = (tables.head(table.path) for table in self.outputs.all())
        return all(head and head.fingerprint == self.fingerprint for head in heads)

    def in_scratch(self, name: str) -> StoredPath:
        return StoredPath(self.scratch) / name
