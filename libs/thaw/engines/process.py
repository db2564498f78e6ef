"""An engine's driver as a child process.

The caller's own environment, signals, Spark session and Ray connection are never touched, and
everything that the engine prints goes to its log.
"""

import os
import select
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from thaw_core.driver import TASKS, TEMP_VARIABLE, Reply
from thaw_core.errors import InputError, StageError
from thaw_core.processes import end_session
from thaw_core.tasks import Task

Environment = dict[str, str]


@dataclass(frozen=True)
class Engine:
    process: subprocess.Popen[bytes]
    log: Path

    def run(self, tasks: list[Task], tick: Callable[[], None]) -> None:
        """Run the tasks, calling `tick` a few times a second until they end."""
        requests, replies = self.process.stdin, self.process.stdout
        assert requests and replies
        with suppress(BrokenPipeError):
            requests.write(TASKS.dump_json(tasks) + b"\n")
            requests.flush()
        while not select.select([replies], [], [], 0.5)[0]:
            tick()
        line = replies.readline()
        reply = Reply.model_validate_json(line) if line else Reply(error="its driver died")
        if reply.is_input_error:
            raise InputError(reply.error)
        if reply.error:
            raise StageError(f"The {tasks[0].stage} stage failed ({reply.error}): see {self.log}")


@contextmanager
def started(
    package: str, environment: Callable[[Path], Environment], log: Path
) -> Iterator[Engine]:
    """Start `python -m package`. `environment` is given a private temporary folder."""
    log.parent.mkdir(parents=True, exist_ok=True)
    # Not TMPDIR: Ray keeps sockets here, whose paths may have about 100 characters.
    with TemporaryDirectory(prefix="thaw-", dir="/tmp") as temp, log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", package],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            cwd=temp,
            env=environment(Path(temp)) | {TEMP_VARIABLE: temp},
            start_new_session=True,
        )
        try:
            yield Engine(process, log)
        finally:
            end_session(process.pid)
            with suppress(BrokenPipeError):
                process.communicate()


def inherited(*dropped: str) -> Environment:
    """This process's environment, less the variables that would aim an engine elsewhere."""
    return {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
