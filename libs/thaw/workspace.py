"""The `--out` folder: its tables, its plan, its lock, and which of its steps are up to date."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Literal, Self, get_args

from filelock import FileLock, Timeout

from thaw.plan import CATALOG_ONLY, VALIDATION, Command, Plan, Step
from thaw.release import PUBLISHED, Release, Version
from thaw_core import tables
from thaw_core.errors import InputError
from thaw_core.files import replacing
from thaw_core.hashing import digest
from thaw_core.settings import Resources
from thaw_core.tasks import FORMAT, Snapshot, Task

State = Literal["done", "stale", "to do"]

ANSWERS = "answers"
_RELEASE = "release.json"


class Workspace:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        tables.require_plain_path(str(self.path))
        self.logs, self.scratch = self.path / "logs", self.path / "scratch"
        self._marker = self.path / "thaw.json"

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

    def _plan_file(self, command: Command) -> Path:
        return self.path / ("plan.json" if command == "backtest" else f"plan-{command}.json")

    def plan(self, command: Command) -> Plan | None:
        """What a command last asked for here."""
        file = self._plan_file(command)
        return Plan.model_validate_json(file.read_bytes()) if file.exists() else None

    @property
    def plans(self) -> dict[Command, Plan]:
        plans = {command: plan for command in get_args(Command) if (plan := self.plan(command))}
        if not plans:
            raise InputError(f"No command has started in {self.path}: run thaw backtest first.")
        return plans

    def forget(self, command: Command) -> None:
        self._plan_file(command).unlink(missing_ok=True)

    @property
    def release(self) -> Release | None:
        file = self.path / _RELEASE
        return Release.model_validate_json(file.read_bytes()) if file.exists() else None

    def require_release(self) -> Release:
        if (release := self.release) is None:
            raise InputError(f"{self.path} has no model for serving: run thaw recommend first.")
        return release

    def publish(self, release: Release) -> None:
        with replacing(self.path / _RELEASE) as draft:
            draft.write_text(release.model_dump_json(indent=1), encoding="utf-8")

    def adopt(self, plan: Plan) -> None:
        """Store a plan. `export` can refuse a stale table, but a stale file has to go."""
        for step, state in zip(plan.steps, self.states(plan.steps), strict=True):
            for name in step.files if state != "done" else ():
                (self.path / name).unlink(missing_ok=True)
        with replacing(self._plan_file(plan.command)) as draft:
            draft.write_text(plan.model_dump_json(indent=1), encoding="utf-8")

    def table(self, name: str) -> str:
        return str(self.path / "tables" / name)

    def snapshot(self, version: Version) -> Snapshot:
        return Snapshot(path=self.table(version[0]), version=version[1])

    def task(self, step: Step, resources: Resources) -> Task:
        """The step as it would run on its inputs as they are now. They must exist."""
        heads = {name: tables.head(self.table(table)) for name, table in step.inputs.items()}
        present = {name: head for name, head in heads.items() if head}
        fingerprint = _fingerprint(step, present)
        pinned = step.params.get("pinned", {})
        return Task(
            stage=step.stage,
            params=step.params,
            inputs={
                name: Snapshot(path=self.table(step.inputs[name]), version=head.version)
                for name, head in present.items()
            }
            | {name: self.snapshot(version) for name, version in pinned.items()},
            outputs={name: self.table(table) for name, table in step.outputs.items()},
            fingerprint=fingerprint,
            scratch=str(self.scratch / f"{step.stage}-{fingerprint}"),
            answers=self.table(ANSWERS),
            known_vectors=[
                self.table(f"{root}text_vectors")
                for root in ("refresh/", "serving/", CATALOG_ONLY, "")
            ],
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
        """A table, if it is published or is what some command's last settings and inputs give."""
        plans = self.plans.values()
        known = {ANSWERS, *(table for plan in plans for table in plan.writers)}
        if release := self.release:
            shown = [*PUBLISHED, *({"interactions", "items", "rejected", "profile"} - known)]
            if name in shown:
                columns = ("user_id", "vector") if name == "user_vectors" else None
                return self.snapshot(release.tables[name]).model_copy(update={"columns": columns})
            known.update(shown)
        # These stand in where no command has made the table of that very name.
        stand_in = (VALIDATION if name == "audit" else CATALOG_ONLY) + name
        name = stand_in if name not in known and stand_in in known else name
        if name not in known:
            nearest = get_close_matches(name, known, n=1, cutoff=0)[0]
            raise InputError(f"{self.path} has no table {name!r}: did you mean {nearest!r}?")
        chains = (plan.needed_for(lambda step: name in step.outputs.values()) for plan in plans)
        is_done = name == ANSWERS or any(self.states(steps)[-1:] == ["done"] for steps in chains)
        snapshot = tables.latest(self.table(name))
        if not is_done or snapshot is None:
            problem = "is from earlier settings or inputs" if snapshot else "has not been computed"
            raise InputError(f"The table {name} {problem}: run the command to its end.")
        return snapshot


def _fingerprint(step: Step, inputs: dict[str, tables.Head]) -> str:
    versions = {name: (head.table_id, head.version) for name, head in inputs.items()}
    return digest([FORMAT, step.stage, step.version, step.params, versions])
