"""The main loop of an engine's driver process, shared by Spark and Ray.

python -m PACKAGE             reads a JSON list of tasks from each line of standard input, runs
                              them, and writes a `DriverReply` line to standard output. An empty
                              list only starts the engine.
python -m PACKAGE TASKS.json  runs one such list as a cluster job, and prints its `DriverReply`
                              into the job's log
"""

import errno
import json
import logging
import os
import re
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from queue import Queue

from pydantic import BaseModel

from thaw_core import logs
from thaw_core.errors import InputError, StageError
from thaw_core.io.storage import StoredPath
from thaw_core.stages import specs  # noqa: F401  (which declares every kind of task)
from thaw_core.stages.processes import end_session
from thaw_core.stages.task import Task

logger = logging.getLogger(__name__)

TEMP_VARIABLE = "THAW_ENGINE_TEMP"
"""Names the driver's temporary folder, which it deletes if the command cannot."""
STOP_SECONDS = 20
_REPLY = "thaw reply: "
_ERROR_LINE = re.compile(r"^[\w.]+(?:Error|Exception): [^\n\x1b]+", re.MULTILINE)


class DriverReply(BaseModel):
    """The outcome of a list of tasks. `error` is None if all of them succeeded."""

    error: str | None = None
    is_input_error: bool = False


def dump_tasks(tasks: list[Task]) -> bytes:
    """Serialise tasks as one line of JSON."""
    return json.dumps([[type(task).__name__, task.model_dump_json()] for task in tasks]).encode()


def parse_tasks(content: bytes) -> list[Task]:
    """Read the tasks that `dump_tasks` wrote."""
    return [Task.kinds[kind].model_validate_json(task) for kind, task in json.loads(content)]


def implementation(package: str, kind: type[Task]) -> Callable[..., None]:
    """Import and return a spec's `run` function. Some are slow to import, so this is done late."""
    return import_module(f"{package}.stages.{kind.module or kind.stage}").run


def reply_in(log: str) -> DriverReply | None:
    """Return the last reply in a cluster job's log, or None if the job died before giving one."""
    lines = re.findall(f"^{_REPLY}(.*)", log, re.MULTILINE)
    return DriverReply.model_validate_json(lines[-1]) if lines else None


def main(run: Callable[[list[Task]], None], stop: Callable[[], None] = lambda: None) -> None:
    """Run tasks until standard input closes, or run the task file named on the command line.

    Args:
        run: Runs a list of tasks on the engine.
        stop: Releases the cluster's resources at shutdown. It gets `STOP_SECONDS` to finish.
    """
    logs.log_to_stderr()
    for path in sys.argv[1:]:
        unseen = f"The cluster cannot see {path}: give --out a shared path, or an s3:// URL."
        content = StoredPath(path).read()
        reply = DriverReply(error=unseen, is_input_error=True)
        reply = _run_logged(run, parse_tasks(content)) if content else reply
        print(f"\n{_REPLY}{reply.model_dump_json()}", flush=True)
        sys.exit(bool(reply.error))
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the engine prints goes to the log
    requests: Queue[bytes] = Queue()
    threading.Thread(target=_listen, args=(requests, stop), daemon=True).start()
    while True:
        tasks = parse_tasks(requests.get())
        reply = _run_logged(run, tasks)
        with suppress(BrokenPipeError):  # the command has exited, and `_listen` is cleaning up
            print(reply.model_dump_json(), file=replies, flush=True)


def _listen(requests: Queue[bytes], stop: Callable[[], None]) -> None:
    """Queue each request. When standard input closes, end the engine and this process.

    Standard input closes however the command ends, even by `kill -9`, so no engine outlives it.
    """
    for line in sys.stdin.buffer:
        requests.put(line)
    stopping = threading.Thread(target=stop, daemon=True)
    stopping.start()
    stopping.join(STOP_SECONDS)
    if temp := os.environ.get(TEMP_VARIABLE):
        end_session(os.getpid())
        shutil.rmtree(temp, ignore_errors=True)
    os._exit(1)


def _run_logged(run: Callable[[list[Task]], None], tasks: list[Task]) -> DriverReply:
    names = ", ".join(f"{task.stage}-{task.fingerprint}" for task in tasks) or "the engine"
    logger.info("Started %s", names)
    started = time.monotonic()
    reply = _attempt(run, tasks)
    seconds = time.monotonic() - started
    if reply.error:
        logger.error("Failed %s after %.1f s: %s", names, seconds, reply.error)
    else:
        logger.info("Finished %s in %.1f s", names, seconds)
    return reply


def _attempt(run: Callable[[list[Task]], None], tasks: list[Task]) -> DriverReply:
    """Run the tasks, and turn any error into a one-line reply."""
    try:
        run(tasks)
    except (InputError, StageError) as error:
        return DriverReply(error=str(error), is_input_error=isinstance(error, InputError))
    except Exception as error:
        with suppress(OSError):  # the log's disk may be full
            traceback.print_exc()
        if (full := os.strerror(errno.ENOSPC)) in "".join(traceback.format_exception(error)):
            return DriverReply(error=full)
        # Spark and Ray wrap a worker's error, and quote its traceback in the message.
        lines = _ERROR_LINE.findall("".join(traceback.format_exception_only(error)))
        causes = [line for line in lines if not line.startswith(("ray.", "py4j.", "pyspark."))]
        return DriverReply(error=[*causes, *lines, type(error).__name__][0][:300])
    return DriverReply()
