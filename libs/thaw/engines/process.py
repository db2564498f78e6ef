"""An engine's driver as a child process.

The caller's own environment, signals, Spark session and Ray connection are never touched, and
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
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

from thaw_core.errors import InputError, StageError
from thaw_core.stages.driver import STOP_SECONDS, TEMP_VARIABLE, DriverReply, dump_tasks
from thaw_core.stages.processes import end_session
from thaw_core.stages.task import Task

Environment = dict[str, str]
FULL_DISK_BYTES = 2**20


@dataclass(frozen=True)
class DriverProcess:
    process: subprocess.Popen[bytes]
    log: Path | None
    temp: Path

    def run(self, tasks: list[Task], tick: Callable[[], None]) -> None:
        """Run the tasks, calling `tick` a few times a second until they end."""
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        with suppress(BrokenPipeError):
            requests.write(dump_tasks(tasks) + b"\n")
            requests.flush()
        while not select.select([replies], [], [], 0.5)[0]:
            tick()
        line = replies.readline()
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
        """Raise if a stage has failed for want of disk space, which engines report in many ways."""
        folders = [self.temp, *([self.log.parent] if self.log else [])]
        free = {folder: shutil.disk_usage(folder).free for folder in folders}
        fullest = min(reversed(free), key=free.__getitem__)
        if free[fullest] < FULL_DISK_BYTES or os.strerror(errno.ENOSPC) in error:
            raise StageError(
                f"The disk of {fullest} is full ({free[fullest] / 10**6:,.0f} MB are left), so the "
                f"{task.stage} stage failed: free some space, and run the command again."
            )


@contextmanager
def started(
    package: str, environment: Callable[[Path], Environment], log: Path | None, is_guest: bool
) -> Iterator[DriverProcess]:
    """Start `python -m package`. `environment` is given a private temporary folder.

    A guest of a cluster gets time to take its leave. With no `log`, it prints where this does.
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
                    if is_guest:
                        process.communicate(timeout=STOP_SECONDS + 5)
            finally:
                end_session(process.pid)
                with suppress(BrokenPipeError, ValueError):
                    process.communicate()


def source_folders(*packages: str) -> list[Path]:
    """A cluster is sent thaw's own code, so that it runs what the fingerprints say."""
    return [Path(str(files(package))) for package in ("thaw_core", *packages)]


def require_listening(address: str, setting: str) -> None:
    """`address` is HOST:PORT, or several with commas, of which one has to answer."""
    for each in address.split(","):
        try:
            url = urlsplit(f"//{each}")
            socket.create_connection((url.hostname, url.port or 0), timeout=5).close()
            return
        except (OSError, ValueError) as error:
            fault = error
    raise InputError(f"Nothing answers at {address} ({fault}): check resources.{setting}.")


def is_loopback(address: str) -> bool:
    return bool(re.match(r"(\w+://)?(127\.[\d.]+|localhost):", address))


def inherited(*dropped: str) -> Environment:
    """This process's environment, less the variables that would aim an engine elsewhere."""
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
