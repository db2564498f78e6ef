"""A command's stage graph: which steps there are, and which tables join them."""

from collections.abc import Callable, Iterable
from datetime import datetime
from difflib import get_close_matches
from typing import Any, Literal

from pydantic import BaseModel

from thaw.stages import PLAN, STAGES, UNTIL
from thaw_core.errors import InputError
from thaw_core.settings import Settings
from thaw_core.sources import Source

Tables = dict[str, str]
"""From a stage's name for a table to the table's name in the workspace."""

TableRef = tuple[str, int | None]
"""A released table's name. Format 1 also names a version, where later ones mean the newest."""

Command = Literal["backtest", "audit", "recommend", "refresh", "similar", "agreement"]

VALIDATION = "validation/"
CATALOG_ONLY = "catalog-only/"
REPORT = "report.html"
AGREEMENT_REPORT = "agreement.html"
_UNNAMED = ("runs", "pending")
"""Folders that a step's label leaves out."""


class Step(BaseModel, frozen=True):
    stage: str
    version: int
    folder: str
    """Where its tables are, such as `validation/runs/default/`."""
    params: dict[str, Any]
    inputs: Tables
    outputs: Tables
    files: tuple[str, ...] = ()
    """What it writes into the workspace besides tables."""

    @property
    def label(self) -> str:
        return " ".join(
            [self.stage, *(part for part in self.folder.split("/")[:-1] if part not in _UNNAMED)]
        )

    @property
    def is_validation(self) -> bool:
        return VALIDATION in self.folder


class Basis(BaseModel, frozen=True):
    """What the plan of a serving command depends on besides its settings and files."""

    earlier: dict[str, TableRef]
    """The tables of the release that it builds on."""
    now: datetime

    def tables(self, names: str) -> dict[str, TableRef]:
        """Those of these that the release has."""
        return {name: self.earlier[name] for name in names.split() if name in self.earlier}


class Plan(BaseModel):
    """Steps in an order in which each comes after those that it reads from."""

    command: Command = "backtest"
    settings: Settings
    sources: dict[str, Source]
    basis: Basis | None = None
    steps: list[Step] = []

    @property
    def writers(self) -> dict[str, Step]:
        return {table: step for step in self.steps for table in step.outputs.values()}

    def needed_for(self, is_goal: Callable[[Step], bool]) -> list[Step]:
        """The goals, and all that they depend on."""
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


def waves(steps: Iterable[Step]) -> list[list[Step]]:
    """Runs of steps of one stage, none of which reads another's tables."""
    found: list[list[Step]] = []
    for step in steps:
        written = {
            table for other in (found[-1] if found else []) for table in other.outputs.values()
        }
        if found and found[-1][0].stage == step.stage and written.isdisjoint(step.inputs.values()):
            found[-1].append(step)
        else:
            found.append([step])
    return found
