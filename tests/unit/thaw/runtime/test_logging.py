"""What an operator's log says about steps and engines."""

import logging
import re
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from making import make_task

from thaw.engines.executor import Executor
from thaw.runtime.workspace import Workspace
from thaw_core import logs
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.settings import Resources


@pytest.fixture
def logged(caplog):
    """A function that gives thaw's records so far, with each duration as N."""
    caplog.set_level(logging.INFO, "thaw")
    return lambda: [
        f"{record.levelname} {re.sub(r'[0-9.]+ s', 'N s', record.getMessage())}"
        for record in caplog.records
        if record.name.startswith("thaw.")
    ]


def test_a_step_logs_its_start_its_end_and_its_skip(walk, logged):
    walk(until="ingest")
    walk(until="ingest")
    assert logged() == [
        "INFO Step ingest started",
        "INFO Step ingest finished in N s",
        "INFO Step ingest skipped: up to date",
    ]


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (InputError("No rows."), "ERROR Step ingest failed after N s: No rows."),
        (OSError("key=made-up"), "ERROR Step ingest failed after N s: OSError"),
        (KeyboardInterrupt(), "WARNING Step ingest interrupted after N s"),
    ],
)
def test_a_failure_is_logged_without_another_librarys_message(
    walk, logged, monkeypatch, error, line
):
    def fail(*_):
        raise error

    monkeypatch.setattr(tables, "write", fail)
    with pytest.raises(type(error)):
        walk(until="ingest")
    assert logged() == ["INFO Step ingest started", line]


def test_an_engine_logs_one_start_and_one_stop_and_no_property(tmp_path, logged, monkeypatch):
    driver = SimpleNamespace(send=lambda _: None, is_idle=lambda: True)
    monkeypatch.setattr("thaw.engines.jars.required", lambda *_: [])
    monkeypatch.setattr("thaw.engines.executor.start_driver", lambda *_: nullcontext(driver))
    resources = Resources(spark_conf={"spark.authenticate.secret": "made-up"})
    with Executor(Workspace.create(tmp_path), resources, 0, print) as executor:
        for _ in range(2):
            executor.run([make_task(tmp_path)], lambda: None)
    assert logged() == ["INFO Engine spark starting", "INFO Engine spark stopped after N s"]


def test_nothing_is_printed_unless_logging_is_configured(monkeypatch, capsys):
    for name in logs.LOGGERS:
        monkeypatch.setattr(logging.getLogger(name), "propagate", False)  # past pytest's handlers
        logging.getLogger(f"{name}.module").error("unseen")
    assert capsys.readouterr().err == ""


def test_configuring_twice_prints_each_record_once(capsys):
    logs.log_to_stderr()
    logs.log_to_stderr()
    logging.getLogger("thaw_workers.module").info("once")
    assert capsys.readouterr().err.count("INFO thaw_workers.module: once\n") == 1
