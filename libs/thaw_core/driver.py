"""The main function of an engine's driver process, for Spark and Ray alike.

python -m PACKAGE             runs each line of standard input, a JSON list of tasks, and answers
                              with a line of `Reply`
python -m PACKAGE TASKS.json  runs one such list, as a job on a cluster, and logs its `Reply`
"""

import errno
import os
import re
import shutil
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import Queue

from pydantic import BaseModel, TypeAdapter

from thaw_core.errors import InputError, StageError
from thaw_core.processes import end_session
from thaw_core.storage import StoredPath
from thaw_core.tasks import Task

TASKS = TypeAdapter(list[Task])
TEMP_VARIABLE = "THAW_ENGINE_TEMP"
STOP_SECONDS = 20
_REPLY = "thaw reply: "
_ERROR_LINE = re.compile(r"^[\w.]+(?:Error|Exception): [^\n\x1b]+", re.MULTILINE)


class Reply(BaseModel):
    error: str | None = None
    is_input_error: bool = False


def reply_in(log: str) -> Reply | None:
    lines = re.findall(f"^{_REPLY}(.*)", log, re.MULTILINE)
    return Reply.model_validate_json(lines[-1]) if lines else None


def main(run: Callable[[list[Task]], None], stop: Callable[[], None] = lambda: None) -> None:
    """`stop` gives a cluster back what this driver holds of it."""
    for path in sys.argv[1:]:
        unseen = f"The cluster cannot see {path}: give --out a shared path, or an s3:// URL."
        content = StoredPath(path).read()
        reply = Reply(error=unseen, is_input_error=True)
        reply = _attempt(run, TASKS.validate_json(content)) if content else reply
        print(f"\n{_REPLY}{reply.model_dump_json()}", flush=True)
        sys.exit(bool(reply.error))
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the engine prints goes to the log
    requests: Queue[bytes] = Queue()
    threading.Thread(target=_listen, args=(requests, stop), daemon=True).start()
    while True:
        tasks = TASKS.validate_json(requests.get())
        reply = _attempt(run, tasks)
        with suppress(BrokenPipeError):  # the command has gone, and the listener is clearing up
            print(reply.model_dump_json(), file=replies, flush=True)


def _listen(requests: Queue[bytes], stop: Callable[[], None]) -> None:
    """Standard input closes when the command ends, even by `kill -9`. Nothing outlives it."""
    for line in sys.stdin.buffer:
        requests.put(line)
    stopping = threading.Thread(target=stop, daemon=True)
    stopping.start()
    stopping.join(STOP_SECONDS)
    if temp := os.environ.get(TEMP_VARIABLE):
        end_session(os.getpid())
        shutil.rmtree(temp, ignore_errors=True)
    os._exit(1)


def _attempt(run: Callable[[list[Task]], None], tasks: list[Task]) -> Reply:
    try:
        run(tasks)
    except (InputError, StageError) as error:
        return Reply(error=str(error), is_input_error=isinstance(error, InputError))
    except Exception as error:
        with suppress(OSError):  # the log's disk may be full
            traceback.print_exc()
        if (full := os.strerror(errno.ENOSPC)) in "".join(traceback.format_exception(error)):
            return Reply(error=full)
        # Spark and Ray wrap a worker's error, and quote its traceback in the message.
        lines = _ERROR_LINE.findall("".join(traceback.format_exception_only(error)))
        causes = [line for line in lines if not line.startswith(("ray.", "py4j.", "pyspark."))]
        return Reply(error=[*causes, *lines, type(error).__name__][0][:300])
    return Reply()
