"""The `--out` folder: its tables, its plan, its lock, and which of its steps are up to date."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Literal, Self, get_args

from filelock import FileLock, Timeout

from thaw.runtime.leases import Lease
from thaw.runtime.plan import CATALOG_ONLY, VALIDATION, Command, Plan, Step, TableRef
from thaw.serving.manifest import LAST_MANIFEST, MANIFESTS, PUBLIC, Release
from thaw_core.data.hashing import digest
from thaw_core.errors import InputError, StageError
from thaw_core.format import FORMAT
from thaw_core.io import s3, tables
from thaw_core.io.storage import StoredPath
from thaw_core.io.tables import Snapshot
from thaw_core.settings import Resources
from thaw_core.stages.task import Task

State = Literal["done", "stale", "to do"]

ANSWERS = "answers"
KEPT_VERSION = 0
"""The version of a step whose inputs `thaw forget` has deleted. It is done while it has outputs."""
_FINGERPRINT_SCHEME = 1


class Workspace:
    def __init__(self, path: str | Path) -> None:
        self.path = StoredPath.of(path)
        tables.require_plain_path(self.path.key)
        self.logs, self.scratch = self.path / "logs", self.path / "scratch"
        self._marker, self._lock = self.path / "thaw.json", self.path / "lock"
        self._leases = self.path / "leases"
        self._lease: Lease | None = None

    @classmethod
    def open(cls, path: str | Path) -> Self:
        workspace = cls(path)
        if not workspace.exists():
            raise InputError(
                f"{path} is not a folder that thaw made: give the --out of a backtest."
            )
        if not 1 <= (stored := workspace.format) <= FORMAT:
            raise InputError(
                f"{path} has format {stored}, and this thaw reads up to {FORMAT}: upgrade thaw."
            )
        return workspace

    @classmethod
    def create(cls, path: str | Path) -> Self:
        """Open a workspace, or make one where there is nothing to overwrite."""
        workspace = cls(path)
        if not workspace.exists():
            try:
                if not workspace.path.is_remote:
                    Path(workspace.path.text).mkdir(parents=True, exist_ok=True)
                if workspace.path.entries():
                    raise InputError(
                        f"{path} holds files that thaw did not make: give --out a new folder."
                    )
                workspace.mark()
            except OSError as error:
                cause = error.strerror or error
                raise InputError(
                    f"{path} cannot be the output folder ({cause}): give --out another."
                ) from error
        return cls.open(path)

    @property
    def format(self) -> int:
        return json.loads(self._marker.read() or "{}").get("format", 0)

    def mark(self) -> None:
        """Record that the folder is thaw's, in today's format."""
        self._marker.write(json.dumps({"format": FORMAT}))

    def exists(self) -> bool:
        """Whether thaw has made this folder.

        The first request is not repeated for long, since a wrong endpoint is likelier now.
        """
        marker = self._marker
        try:
            system = (
                s3.file_system(marker.bucket, attempts=3) if marker.is_remote else marker.system
            )
            return system.get_file_info(marker.key).is_file
        except OSError as error:
            fix = (
                "the bucket, the AWS keys and AWS_ENDPOINT_URL" if marker.is_remote else "the path"
            )
            raise InputError(f"{self.path} cannot be reached ({error}): check {fix}.") from error

    @contextmanager
    def locked(self) -> Iterator[None]:
        """One committer at a time. The lock ends with its process, however that ends."""
        with ExitStack() as held:
            try:
                if self.path.is_remote:
                    self._lease = held.enter_context(Lease(self._leases))
                else:  # `status` takes the lock for an instant to see whether it is free
                    held.enter_context(FileLock(self._lock.text).acquire(timeout=1))
            except Timeout:
                raise InputError(
                    f"Another thaw command is running in {self.path}: wait, or use another --out."
                ) from None
            yield

    def require_lock(self) -> None:
        """Raise if the lock has been lost, which can happen to a lease on S3."""
        if self._lease:
            self._lease.check()

    @property
    def is_busy(self) -> bool:
        if self.path.is_remote:
            return Lease(self._leases).is_held
        try:
            with FileLock(self._lock.text).acquire(blocking=False):
                return False
        except OSError as error:  # a folder that is read-only has no command running either
            return isinstance(error, Timeout)

    def _plan_file(self, command: Command) -> StoredPath:
        return self.path / ("plan.json" if command == "backtest" else f"plan-{command}.json")

    def plan(self, command: Command) -> Plan | None:
        """The plan that a command last stored in this folder."""
        content = self._plan_file(command).read()
        return Plan.model_validate_json(content) if content else None

    def stored_plans(self) -> dict[Command, Plan]:
        return {command: plan for command in get_args(Command) if (plan := self.plan(command))}

    @property
    def plans(self) -> dict[Command, Plan]:
        if not (plans := self.stored_plans()):
            raise InputError(f"No command has started in {self.path}: run thaw backtest first.")
        return plans

    def drop_plan(self, command: Command) -> None:
        self._plan_file(command).remove()

    @property
    def release(self) -> Release | None:
        """The release whose lists are in the `recommendations` table."""
        return self.release_behind("recommendations")

    def release_behind(self, table: str) -> Release | None:
        """The release that a public table shows, so that thaw and Delta readers always agree."""
        number = tables.release_number(self.table(table))
        manifest = None if number is None else self.manifest(number).read()
        return Release.model_validate_json(manifest) if manifest else self.last_whole_release

    @property
    def last_whole_release(self) -> Release | None:
        content = (self.path / LAST_MANIFEST).read()
        return Release.model_validate_json(content) if content else None

    def manifest(self, number: int) -> StoredPath:
        return self.path / MANIFESTS / f"{number}.json"

    def require_release(self) -> Release:
        if (release := self.release) is None:
            raise InputError(f"{self.path} has no model for serving: run thaw recommend first.")
        return release

    def adopt(self, plan: Plan) -> None:
        """Store a plan, and delete its stale reports. `export` refuses its stale tables."""
        for step, state in zip(plan.steps, self.states(plan.steps), strict=True):
            for name in step.files if state != "done" else ():
                (self.path / name).remove()
        self._plan_file(plan.command).write(plan.model_dump_json(indent=1))

    def table(self, name: str) -> str:
        return str(self.path / "tables" / name)

    def snapshot(self, table: TableRef) -> Snapshot:
        name, version = table
        if version is not None:
            return Snapshot(path=self.table(name), version=version)
        if (snapshot := tables.latest(self.table(name))) is None:
            raise InputError(
                f"{self.table(name)}, a part of the published lists, has been deleted: put it "
                "back, or run thaw recommend with a new --out."
            )
        return snapshot

    def input_heads(self, step: Step) -> dict[str, tables.TableHead]:
        present = {}
        for name, table in step.inputs.items():
            if (head := tables.head(self.table(table))) is None:
                raise StageError(
                    f"The step {step.label} needs the table {table}, which has been deleted: run "
                    "the command again."
                )
            present[name] = head
        return present

    def scratch_of(self, step: Step, inputs: dict[str, tables.TableHead]) -> StoredPath:
        return self.scratch / f"{step.stage}-{_fingerprint(step, inputs)}"

    def task(self, step: Step, resources: Resources) -> Task:
        """The step as it would run on its inputs as they are now."""
        present = self.input_heads(step)
        fingerprint = _fingerprint(step, present)
        inputs = {
            name: Snapshot(path=self.table(step.inputs[name]), version=head.current)
            for name, head in present.items()
        } | {name: self.snapshot(table) for name, table in step.released.items()}
        stamp = tables.stamp(step.stage, fingerprint)
        return step.to_task(
            inputs={name: snapshot.model_dump() for name, snapshot in inputs.items()},
            outputs={
                name: {"path": self.table(table), "stamp": stamp}
                for name, table in step.outputs.items()
            },
            fingerprint=fingerprint,
            scratch=str(self.scratch_of(step, present)),
            answers=self.table(ANSWERS),
            known_vectors=[
                self.table(f"{root}text_vectors")
                for root in ("refresh/", "serving/", CATALOG_ONLY, "")
            ],
            resources=resources.model_dump(mode="json"),
        )

    def states(self, steps: list[Step]) -> list[State]:
        """Each step's state. `steps` must include all that they depend on, in running order."""
        names = [table for step in steps for table in step.outputs.values()]
        head = dict(zip(names, tables.heads(list(map(self.table, names))), strict=True)).get
        current: set[str] = set()
        states: list[State] = []
        for step in steps:
            outputs = [head(table) for table in step.outputs.values()]
            has_files = all((self.path / name).exists() for name in step.files)
            if has_files and current.issuperset(step.inputs.values()):
                inputs = {name: h for name, table in step.inputs.items() if (h := head(table))}
                fingerprint = _fingerprint(step, inputs)
                is_kept = step.version == KEPT_VERSION
                if all(each and (is_kept or each.fingerprint == fingerprint) for each in outputs):
                    current.update(step.outputs.values())
                    states.append("done")
                    continue
            states.append("stale" if any(outputs) else "to do")
        return states

    def current(self, name: str) -> Snapshot:
        """The newest version of a table.

        Raises:
            InputError: Unless the table is published, or is up to date for some command's plan.
        """
        plans = self.plans.values()
        known = {ANSWERS, *(table for plan in plans for table in plan.writers)}
        if release := self.release_behind("fallback") if name == "fallback" else self.release:
            of_ingest = {"interactions", "guest_events", "items", "rejected", "profile"} - known
            shown = {*PUBLIC, "user_vectors", "monitoring", *of_ingest}.intersection(release.tables)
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


def _fingerprint(step: Step, inputs: dict[str, tables.TableHead]) -> str:
    versions = {name: (head.table_id, head.version) for name, head in inputs.items()}
    params = step.params | ({"pinned": step.released} if step.released else {})
    return digest([_FINGERPRINT_SCHEME, step.stage, step.version, params, versions])
