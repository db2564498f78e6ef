"""The `--out` folder: its tables, its plan, its lock, and which of its steps are up to date."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock, Timeout

from thaw.plan import Plan, Step
from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.files import replacing
from thaw_core.hashing import digest
from thaw_core.settings import Resources
from thaw_core.tasks import FORMAT, Snapshot, Task

State = Literal["done", "stale", "to do"]


class Workspace:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        tables.require_plain_path(str(self.path))
        self.logs, self.scratch = self.path / "logs", self.path / "scratch"
        self._marker, self._plan = self.path / "thaw.json", self.path / "plan.json"

    @classmethod
    def open(cls, path: str | Path) -> Self:
        workspace = cls(path)
        if not workspace._marker.exists():
            raise InputError(
                f"{path} is not a folder that thaw made: give the --out of a backtest."
            )
        stored = json.loads(workspace._marker.read_bytes()).get("format", 0)
        if stored != FORMAT:
            raise InputError(
                f"{path} has format {stored}, and this thaw reads format {FORMAT}: upgrade thaw."
            )
        return workspace

    @classmethod
    def create(cls, path: str | Path) -> Self:
        """Open a workspace, or make one where there is nothing to overwrite."""
        workspace = cls(path)
        if not workspace._marker.exists():
            try:
                workspace.path.mkdir(parents=True, exist_ok=True)
                if any(workspace.path.iterdir()):
                    raise InputError(
                        f"{path} holds files that thaw did not make: give --out a new folder."
                    )
                workspace._marker.write_text(json.dumps({"format": FORMAT}))
            except OSError as error:
                raise InputError(
                    f"{path} cannot be the output folder ({error.strerror}): give --out another."
                ) from error
        return cls.open(path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One committer at a time. The lock ends with its process, however that ends."""
        try:
            # `status` takes the lock for an instant to see whether it is free.
            lock = FileLock(self.path / "lock").acquire(timeout=1)
        except Timeout:
            raise InputError(
                f"Another thaw command is running in {self.path}: wait, or use another --out."
            ) from None
        with lock:
            yield

    @property
    def is_busy(self) -> bool:
        try:
            with FileLock(self.path / "lock").acquire(blocking=False):
                return False
        except OSError as error:  # a folder that is read-only has no command running either
            return isinstance(error, Timeout)

    @property
    def plan(self) -> Plan:
        """What the last command asked for."""
        if not self._plan.exists():
            raise InputError(f"No backtest has started in {self.path}: run thaw backtest first.")
        return Plan.model_validate_json(self._plan.read_bytes())

    def adopt(self, plan: Plan) -> None:
        """Make this the plan. `export` can refuse a stale table, but a stale file has to go."""
        for step, state in zip(plan.steps, self.states(plan.steps), strict=True):
            for name in step.files if state != "done" else ():
                (self.path / name).unlink(missing_ok=True)
        with replacing(self._plan) as draft:
            draft.write_text(plan.model_dump_json(indent=1), encoding="utf-8")

    def table(self, name: str) -> str:
        return str(self.path / "tables" / name)

    def task(self, step: Step, resources: Resources) -> Task:
        """The step as it would run on its inputs as they are now. They must exist."""
        heads = {name: tables.head(self.table(table)) for name, table in step.inputs.items()}
        present = {name: head for name, head in heads.items() if head}
        fingerprint = _fingerprint(step, present)
        return Task(
            stage=step.stage,
            params=step.params,
            inputs={
                name: Snapshot(path=self.table(step.inputs[name]), version=head.version)
                for name, head in present.items()
            },
            outputs={name: self.table(table) for name, table in step.outputs.items()},
            fingerprint=fingerprint,
            scratch=str(self.scratch / f"{step.stage}-{fingerprint}"),
            resources=resources,
        )

    def states(self, steps: list[Step]) -> list[State]:
        """Of steps that include all they depend on. One is done only if all before it are."""
        head = cache(lambda table: tables.head(self.table(table)))
        current: set[str] = set()
        states: list[State] = []
        for step in steps:
            outputs = [head(table) for table in step.outputs.values()]
            has_files = all((self.path / name).exists() for name in step.files)
            if has_files and current.issuperset(step.inputs.values()):
                inputs = {name: h for name, table in step.inputs.items() if (h := head(table))}
                fingerprint = _fingerprint(step, inputs)
                if all(output and output.fingerprint == fingerprint for output in outputs):
                    current.update(step.outputs.values())
                    states.append("done")
                    continue
            states.append("stale" if any(outputs) else "to do")
        return states

    def current(self, name: str) -> Snapshot:
        """A table, if it is what the last command's settings and inputs give."""
        plan = self.plan
        if name not in plan.writers:
            nearest = get_close_matches(name, plan.writers, n=1, cutoff=0)[0]
            raise InputError(f"{self.path} has no table {name!r}: did you mean {nearest!r}?")
        state = self.states(plan.needed_for(lambda step: name in step.outputs.values()))[-1]
        head = tables.head(self.table(name))
        if state != "done" or head is None:
            problem = "is from earlier settings or inputs" if head else "has not been computed"
            raise InputError(f"The table {name} {problem}: run the backtest to its end.")
        return Snapshot(path=self.table(name), version=head.version)


def _fingerprint(step: Step, inputs: dict[str, tables.Head]) -> str:
    versions = {name: (head.table_id, head.version) for name, head in inputs.items()}
    return digest([FORMAT, step.stage, step.version, step.params, versions])
