"""A command's stage graph: which steps there are, and which tables join them."""

import json
from collections.abc import Callable
from datetime import datetime
from difflib import get_close_matches
from itertools import takewhile
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel

from thaw_core.errors import InputError
from thaw_core.io.sources import Source
from thaw_core.settings import Settings
from thaw_core.stages.specs import STAGES
from thaw_core.stages.specs.evaluating import EvaluateReplayTask
from thaw_core.stages.tables import Table
from thaw_core.stages.task import Engine, Task

TableRef = tuple[str, int | None]
"""A released table's name. Format 1 also names a version, where later ones mean the newest."""

Command = Literal["backtest", "audit", "recommend", "refresh", "similar", "agreement"]
AnyTable = TypeVar("AnyTable", bound=Table)

VALIDATION = "validation/"
CATALOG_ONLY = "catalog-only/"
REPORT = "report.html"
AGREEMENT_REPORT = "agreement.html"
PLAN = "plan"
BACKTEST_STAGES = tuple(
    name
    for name in list(STAGES)[: list(STAGES).index("report") + 1]
    if name not in ("judgments", "continuity", "requests")
)
UNTIL = (PLAN, *BACKTEST_STAGES, "validate")
"""Where a backtest can stop."""
_UNNAMED = ("runs", "pending")
"""Folders that a step's label leaves out."""


class Step(BaseModel, frozen=True):
    """A task as a plan stores it. It is plain data, so that later versions can tell its state."""

    stage: str
    kind: str = ""
    """The name of its `Task` class."""
    version: int
    folder: str
    """Where its tables are, such as `validation/runs/default/`."""
    params: dict[str, Any]
    inputs: dict[str, str]
    """The tables that other steps write, by this step's name for each."""
    groups: dict[str, dict[str, str]] = {}
    """For each dict among the task's inputs, this step's name for the table of each key."""
    released: dict[str, TableRef] = {}
    """The inputs that belong to an earlier release."""
    outputs: dict[str, str]
    files: tuple[str, ...] = ()
    """What it writes into the workspace besides tables."""

    @classmethod
    def of(cls, task: Task, folder: str) -> Self:
        inputs = {name: value for name, value in task.inputs if isinstance(value, Table)}
        groups: dict[str, dict[str, str]] = {}
        for group, tables in task.inputs:
            if isinstance(tables, dict):
                groups[group] = {key: f"{group}/{key}" if key in inputs else key for key in tables}
                inputs |= {groups[group][key]: table for key, table in tables.items()}
        return cls(
            stage=task.stage,
            kind=type(task).__name__,
            version=task.version,
            folder=folder,
            params=task.params.fingerprinted(),
            inputs={name: table.path for name, table in inputs.items() if not table.is_released},
            groups=groups,
            released={name: (t.path, t.version) for name, t in inputs.items() if t.is_released},
            outputs={name: table.path for name, table in task.outputs if table},
            files=task.files,
        )

    def to_task(self, **fields: Any) -> Task:
        """The typed task. `fields` may replace its tables, which are otherwise just names."""
        spec = Task.kinds[self.kind]
        named = self.inputs | {name: table for name, (table, _) in self.released.items()}
        fields.setdefault("inputs", {name: {"path": path} for name, path in named.items()})
        fields.setdefault("outputs", {name: {"path": path} for name, path in self.outputs.items()})
        given = fields["inputs"]
        inputs = {name: given[name] for name in spec.part("inputs").model_fields if name in given}
        for group, names in self.groups.items():
            inputs[group] = {key: given[name] for key, name in names.items()}
        parts = {"params": self.params, "inputs": inputs, "outputs": fields["outputs"]}
        for name, part in parts.items():  # a step leaves out what is None
            fields[name] = dict.fromkeys(spec.part(name).model_fields) | part
        return spec.model_validate_json(json.dumps(fields))

    @property
    def label(self) -> str:
        parts = [
            part for part in self.folder.split("/")[:-1] if part not in (*_UNNAMED, self.stage)
        ]
        return " ".join(
            [self.stage, *parts, *["replay"] * (self.kind == EvaluateReplayTask.__name__)]
        )

    @property
    def is_validation(self) -> bool:
        return VALIDATION in self.folder


class BaseSnapshot(BaseModel, frozen=True):
    """What the plan of a serving command depends on besides its settings and files."""

    earlier: dict[str, TableRef]
    """The tables of the release that it builds on."""
    now: datetime

    def table(self, name: str, kind: type[AnyTable]) -> AnyTable | None:
        """That release's table of this name, if it has one."""
        if name not in self.earlier:
            return None
        path, version = self.earlier[name]
        return kind(path=path, version=version, is_released=True)


class Plan(BaseModel):
    """Steps in an order in which each comes after those that it reads from."""

    command: Command = "backtest"
    settings: Settings
    sources: dict[str, Source]
    basis: BaseSnapshot | None = None
    steps: list[Step] = []

    @property
    def writers(self) -> dict[str, Step]:
        return {table: step for step in self.steps for table in step.outputs.values()}

    def needed_for(self, is_goal: Callable[[Step], bool]) -> list[Step]:
        """The steps that are goals, and all the steps that they depend on."""
        wanted: set[str] = set()
        needed = []
        for step in reversed(self.steps):
            if is_goal(step) or wanted.intersection(step.outputs.values()):
                needed.append(step)
                wanted.update(step.inputs.values())
        return needed[::-1]

    def until(self, stage: str | None) -> list[Step]:
        if stage is not None and stage not in UNTIL:
            nearest = get_close_matches(stage, UNTIL, n=1, cutoff=0)[0]
            raise InputError(f"--until has no stage {stage!r}: did you mean {nearest!r}?")
        if stage == PLAN:
            return []
        if stage == "validate":
            return self.needed_for(lambda step: step.is_validation)
        order = list(STAGES)
        wanted = order[: order.index(stage) + 1] if stage in STAGES else order
        return self.needed_for(lambda step: step.stage in wanted)


def next_group(waiting: list[Step], unwritten: set[str], engine: Engine) -> list[Step]:
    """The steps that an engine should run next. There are none while all wait for their inputs.

    Ray's steps of one kind go together, to share actors. Others go one by one. A long step on the
    main split comes last, so that Spark has the validation split to work on meanwhile. A step that
    needs no engine, such as a release, keeps its place: no other step passes it either way.
    """
    before = list(takewhile(lambda step: STAGES[step.stage] != "none", waiting))
    ready = [
        step
        for step in before or waiting[:1]
        if STAGES[step.stage] == engine and unwritten.isdisjoint(step.inputs.values())
    ]
    if not ready:
        return []
    first = min(ready, key=lambda step: Task.kinds[step.kind].is_long and not step.is_validation)
    return [step for step in ready if step.kind == first.kind] if engine == "ray" else [first]
