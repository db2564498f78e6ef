"""The main function of an engine's driver process, for Spark and Ray alike.

python -m PACKAGE TASK.json ...   runs these tasks, for a scheduler
python -m PACKAGE                 runs each line of standard input, a JSON list of tasks,
                                  and answers with a line of `Reply`, for the `thaw` command
"""

import os
import shutil
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from queue import Queue

from pydantic import BaseModel, TypeAdapter

from thaw_core.errors import InputError
from thaw_core.processes import end_session
from thaw_core.tasks import Task

TASKS = TypeAdapter(list[Task])
TEMP_VARIABLE = "THAW_ENGINE_TEMP"


class Reply(BaseModel):
    error: str | None = None
    is_input_error: bool = False


def main(run: Callable[[list[Task]], None]) -> None:
    if paths := sys.argv[1:]:
        run([Task.model_validate_json(Path(path).read_bytes()) for path in paths])
        return
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever the engine prints goes to the log
    requests: Queue[bytes] = Queue()
    threading.Thread(target=_listen, args=(requests,), daemon=True).start()
    while True:
        tasks = TASKS.validate_json(requests.get())
        print(_attempt(run, tasks).model_dump_json(), file=replies, flush=True)


def _listen(requests: Queue[bytes]) -> None:
    """Standard input closes when the command ends, even by `kill -9`. Nothing outlives it."""
    for line in sys.stdin.buffer:
        requests.put(line)
    if temp := os.environ.get(TEMP_VARIABLE):
        end_session(os.getpid())
        shutil.rmtree(temp, ignore_errors=True)
    os._exit(1)


def _attempt(run: Callable[[list[Task]], None], tasks: list[Task]) -> Reply:
    try:
        run(tasks)
    except Exception as error:
        traceback.print_exc()
        cause: BaseException = error
        # Ray wraps a worker's exception, and keeps the original as `cause`.
        while inner := getattr(cause, "cause", None) or cause.__cause__:
            if type(cause) is InputError or not isinstance(inner, BaseException):
                break
            cause = inner
        if isinstance(cause, InputError):
            return Reply(error=str(cause), is_input_error=True)
        return Reply(error=traceback.format_exception_only(cause)[0].splitlines()[0][:300])
    return Reply()
