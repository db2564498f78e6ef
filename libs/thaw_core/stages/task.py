"""The base class of stage specs. A spec is a `Task` subclass, and an instance is one run of it."""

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
    """The settings that decide a task's result. A stage can read no other setting.

    Fields have no defaults, so a pipeline that forgets one fails.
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
        """Yield every table, including those in dicts."""
        for _, value in self:
            yield from value.values() if isinstance(value, dict) else filter(None, [value])


class Task(BaseModel):
    """One run of a stage: its params, the tables that it reads, and those that it writes.

    A subclass declares nested `Params`, `Inputs` and `Outputs` classes. The first line of its
    docstring says what it makes, and `make docs` copies that line into docs/commands.md.
    """

    model_config = ConfigDict(frozen=True)

    stage: ClassVar[str]
    """The name that users see. Several kinds of task may belong to one stage."""
    module: ClassVar[str] = ""
    """The implementing module in the engine's `stages` package. By default it is named `stage`."""
    engine: ClassVar[Engine]
    """Where it runs. `none` means in the command's own process."""
    version: ClassVar[int]
    """Part of the fingerprint. Raise it with any change to what the task computes."""
    is_long: ClassVar[bool] = False
    """Whether it runs long enough that thaw should first release a Spark cluster's executors."""
    files: ClassVar[tuple[str, ...]] = ()
    """The files that it writes into the output folder, besides its tables."""
    kinds: ClassVar[dict[str, type["Task"]]] = {}
    """Every spec by class name. Specs run in the order in which they are declared."""

    params: TaskParams
    inputs: TaskTables
    outputs: TaskTables
    fingerprint: str = ""
    """A hash of the stage, its version, the params and the input tables' versions."""
    scratch: str = ""
    """A folder that survives a crash, for checkpoints, finished parts and progress."""
    answers: str = ""
    """The path of the table that caches the LLM's responses. It never changes a result."""
    known_vectors: list[str] = []
    """The paths of text vector tables that `embed` may use as a cache."""
    resources: Resources = Resources()
    """Cores, workers and cluster addresses. They are not part of the fingerprint."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Task.kinds[cls.__name__] = cls

    @classmethod
    def part(cls, name: str) -> Any:
        """Return the class of the field `params`, `inputs` or `outputs`."""
        return cls.model_fields[name].annotation

    @property
    def pretrained(self) -> list[Pretrained]:
        """The pretrained models to download before the task runs."""
        return []

    @property
    def input_bytes(self) -> int:
        """The stored size of the inputs, by which Spark's shuffles are sized."""
        return sum(map(tables.size, self.inputs.all()))

    def is_done(self) -> bool:
        """Whether every output has been committed with this task's fingerprint."""
        heads = (tables.head(table.path) for table in self.outputs.all())
        return all(head and head.fingerprint == self.fingerprint for head in heads)

    def in_scratch(self, name: str) -> StoredPath:
        """Return the path of a file or folder within the task's scratch folder."""
        return StoredPath(self.scratch) / name
