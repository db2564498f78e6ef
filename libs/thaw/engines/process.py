"""Run an engine's driver as a child process.

The caller's environment, signals, Spark session and Ray connection are never touched, and
everything that the engine prints goes to its log.
"""

import errno
import os
import re
import select
import shutil
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from thaw_core.errors import InputError, StageError
from thaw_core.stages.driver import STOP_SECONDS, TEMP_VARIABLE, DriverReply, dump_tasks
from thaw_core.stages.processes import end_session
from thaw_core.stages.task import Task

Environment = dict[str, str]
POLL_SECONDS = 0.5
FULL_DISK_BYTES = 2**20
"""A disk with less free space than this counts as full."""


@dataclass
class DriverProcess:
    """A running driver, with its log file and its private temporary folder."""

    process: subprocess.Popen[bytes]
    log: Path | None
    temp: Path
    unanswered: deque[list[Task]] = field(default_factory=deque)
    """The lists of tasks that it has been sent and has not replied to, oldest first."""

    def fileno(self) -> int:
        """The pipe of its replies, for `select`."""
        assert self.process.stdout
        return self.process.stdout.fileno()

    def send(self, tasks: list[Task]) -> None:
        """Queue tasks on the driver. An empty list only has it start its engine."""
        assert self.process.stdin
        self.unanswered.append(tasks)
        with suppress(BrokenPipeError):
            self.process.stdin.write(dump_tasks(tasks) + b"\n")
            self.process.stdin.flush()

    def is_idle(self) -> bool:
        """Read the replies that have come, and return whether that was the last one.

        Raises:
            InputError: If one of the tasks that were sent last refused its input.
            StageError: If it failed otherwise, or the driver died.
        """
        while self.unanswered and select.select([self], [], [], 0)[0]:
            # Unbuffered, since `select` cannot see a second reply in a buffer.
            with open(self.fileno(), "rb", buffering=0, closefd=False) as replies:
                line, tasks = replies.readline(), self.unanswered.popleft()
            if tasks and not self.unanswered:
                self._require_success(tasks, line)
        return not self.unanswered

    def run(self, tasks: list[Task], poll: Callable[[], None]) -> None:
        """Send the tasks, and call `poll` twice a second until they end. It raises as `is_idle`."""
        self.send(tasks)
        while not self.is_idle():
            if not select.select([self], [], [], POLL_SECONDS)[0]:
                poll()

    def _require_success(self, tasks: list[Task], line: bytes) -> None:
        reply = (
            DriverReply.model_validate_json(line) if line else DriverReply(error="its driver died")
        )
        if reply.error:
            self._require_space(tasks[0], reply.error)
        if reply.is_input_error:
            raise InputError(reply.error)
        if reply.error:
            log = self.log or "the log above"
            raise StageError(f"The {tasks[0].stage} stage failed ({reply.error}): see {log}")

    def _require_space(self, task: Task, error: str) -> None:
        """Raise if the failure came from a full disk, which the engines report in many ways."""
        folders = [self.temp, *([self.log.parent] if self.log else [])]
        free = {folder: shutil.disk_usage(folder).free for folder in folders}
        fullest = min(reversed(free), key=free.__getitem__)
        if free[fullest] < FULL_DISK_BYTES or os.strerror(errno.ENOSPC) in error:
            raise StageError(
                f"The disk of {fullest} is full ({free[fullest] / 10**6:,.0f} MB are left), so the "
                f"{task.stage} stage failed: free some space, and run the command again."
            )


@contextmanager
def start_driver(
    package: str, environment: Callable[[Path], Environment], log: Path | None, is_on_cluster: bool
) -> Iterator[DriverProcess]:
    """Start `python -m package`. On leaving the context, kill it and all that it started.

    Args:
        package: The driver's module.
        environment: Builds the driver's environment, given its private temporary folder.
        log: The file for the driver's output. With None it shares this process's standard error.
        is_on_cluster: Whether to wait for a graceful shutdown before killing the driver, so that
            it can release the cluster's resources.
    """
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
    with (
        # Not TMPDIR: Ray keeps sockets here, whose paths may have about 100 characters.
        TemporaryDirectory(prefix="thaw-", dir="/tmp", ignore_cleanup_errors=True) as temp,
        log.open("ab") if log else nullcontext() as output,
    ):
        process = subprocess.Popen(
            [sys.executable, "-m", package],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            cwd=temp if log else None,  # a submitter's paths may be relative
            env=environment(Path(temp)) | {TEMP_VARIABLE: temp},
            start_new_session=True,
        )
        try:
            yield DriverProcess(process, log, Path(temp))
        finally:
            try:
                with suppress(BrokenPipeError, subprocess.TimeoutExpired):
                    if is_on_cluster:
                        process.communicate(timeout=STOP_SECONDS + 5)
            finally:
                end_session(process.pid)
                with suppress(BrokenPipeError, ValueError):
                    process.communicate()


def source_folders(*packages: str) -> list[Path]:
    """Return the source folders of `thaw_core` and these packages, to send to a cluster.

    The cluster then runs the very code whose versions are in the fingerprints.
    """
    return [Path(str(files(package))) for package in ("thaw_core", *packages)]


def require_listening(address: str, setting: str) -> None:
    """Raise InputError unless `address`, or one in a comma-separated list of HOST:PORT, answers."""
    for each in address.split(","):
        try:
            url = urlsplit(f"//{each}")
            socket.create_connection((url.hostname, url.port or 0), timeout=5).close()
            return
        except (OSError, ValueError) as error:
            last_error = error
    raise InputError(f"Nothing answers at {address} ({last_error}): check resources.{setting}.")


def is_loopback(address: str) -> bool:
    """Whether a HOST:PORT, with or without a scheme, names this machine's loopback interface."""
    return bool(re.match(r"(\w+://)?(127\.[\d.]+|localhost):", address))


def inherited_environment(*prefixes: str) -> Environment:
    """Return this process's environment without the variables that start with these prefixes."""
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
