"""The two errors that the command line reports in one line, without a traceback."""


class InputError(Exception):
    """Bad input, settings or set-up. The message is one line: the cause, then the fix."""


class StageError(Exception):
    """A stage failed for a reason other than its input. The message names the log to read."""
