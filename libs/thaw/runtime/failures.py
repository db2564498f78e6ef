"""Each command's last failure in a folder, kept in its `failures.json` for alerting."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
from pydantic import BaseModel, TypeAdapter

from thaw.runtime.workspace import Workspace
from thaw_core.errors import InputError, StageError

_FAILURES, _RUNNING = "failures.json", "running.json"
_ALSO_RESOLVES = {"recommend": "refresh"}


class Failure(BaseModel):
    at: datetime
    command: str
    message: str
    resolved_at: datetime | None = None
    """When the command next succeeded."""


_BY_COMMAND = TypeAdapter(dict[str, Failure])


@contextmanager
def recorded(out: str | Path | None, command: str) -> Iterator[None]:
    """Record how a command ends, if its folder exists by then. It needs no lock."""
    message = None
    try:
        yield
    except (InputError, StageError) as error:
        message = str(error)
        raise
    except BaseException as error:  # another library's message may quote a URL or a key
        message = f"The command was stopped by {type(error).__name__}."
        raise
    finally:
        with suppress(InputError, OSError):  # the folder may be the very problem
            if out is not None:
                _record(Workspace.open(out), command, message)


@contextmanager
def running(workspace: Workspace, command: str) -> Iterator[None]:
    """Leave a mark while a command holds the lock. One that outlives the lock shows a kill."""
    if killed := _killed(workspace):
        _write(workspace, _read(workspace) | killed)
    failure = Failure(at=datetime.now(UTC), command=command, message="The command was killed.")
    (workspace.path / _RUNNING).write(_BY_COMMAND.dump_json({command: failure}))
    try:
        yield
    finally:
        with suppress(OSError):
            (workspace.path / _RUNNING).remove()


def latest(workspace: Workspace) -> Failure | None:
    """The last failure that no success has resolved, or else the last of all."""
    killed = _killed(workspace)
    is_dead = killed and not workspace.is_busy and killed == _killed(workspace)
    found = _read(workspace) | (killed if is_dead else {})
    return max(found.values(), key=lambda each: (not each.resolved_at, each.at), default=None)


def redact(workspace: Workspace, is_private: Callable[[pa.Array], bool]) -> None:
    """Replace the messages that quote something private."""
    found = _read(workspace)
    for failure in found.values():
        if is_private(pa.array([failure.message])):
            failure.message = "The message was removed, since it named a forgotten user."
            _write(workspace, found)


def _record(workspace: Workspace, command: str, message: str | None) -> None:
    found, now = _read(workspace), datetime.now(UTC)
    if message is not None:
        _write(workspace, found | {command: Failure(at=now, command=command, message=message)})
        return
    for name in found.keys() & {command, _ALSO_RESOLVES.get(command)}:
        if not found[name].resolved_at:
            found[name].resolved_at = now
            _write(workspace, found)


def _killed(workspace: Workspace) -> dict[str, Failure]:
    return _read(workspace, _RUNNING)


def _read(workspace: Workspace, file: str = _FAILURES) -> dict[str, Failure]:
    return _BY_COMMAND.validate_json((workspace.path / file).read() or "{}")


def _write(workspace: Workspace, found: dict[str, Failure]) -> None:
    (workspace.path / _FAILURES).write(_BY_COMMAND.dump_json(found, indent=1))
