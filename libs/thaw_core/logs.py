"""Logging set-up. thaw's loggers are silent until an application gives them a handler.

A record must never hold a secret: log no environment, Spark property or cluster address.
"""

import logging
import sys
import time

LOGGERS = ("thaw", "thaw_core", "thaw_jobs", "thaw_workers")
"""The top-level loggers. Each module logs to `logging.getLogger(__name__)`, below one of them."""
WORKER_VARIABLE = "THAW_IS_RAY_WORKER"
"""Set in the Ray processes that thaw starts, which then log to standard error."""
_FORMAT = "%(asctime)s.%(msecs)03dZ %(levelname)s %(name)s: %(message)s"


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, since the progress bar and Ray both replace it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def silence_by_default() -> None:
    """Stop Python from printing thaw's warnings when the application has configured no logging."""
    for name in LOGGERS:
        logging.getLogger(name).addHandler(logging.NullHandler())


def log_to_stderr(level: int | str = logging.INFO) -> None:
    """Write thaw's records of at least `level` to standard error, one line each, with UTC times.

    Only thaw's own processes call this. A second call changes the level and adds no handler.
    """
    formatter = logging.Formatter(_FORMAT, "%Y-%m-%dT%H:%M:%S")
    formatter.converter = time.gmtime
    handler = _StderrHandler()
    handler.setFormatter(formatter)
    for logger in map(logging.getLogger, LOGGERS):
        logger.setLevel(level)
        logger.propagate = False  # a root handler, such as Ray Train's, would repeat each line
        if not any(isinstance(other, _StderrHandler) for other in logger.handlers):
            logger.addHandler(handler)
