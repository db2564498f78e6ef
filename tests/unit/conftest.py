"""Hold every unit test to its tier: it may start no engine and download nothing.

These are hooks and not an autouse fixture, so that they also cover the set-up of session fixtures,
and end before a test of another tier begins.
"""

import logging
import os
import re
import sys

import pytest
from huggingface_hub import constants as hub

from thaw_core.logs import LOGGERS

ENGINE_COMMAND = re.compile(r"spark-(submit|class)|raylet|gcs_server|-m thaw_(jobs|workers)\b")
LOOPBACK = re.compile(r"127\.[\d.]+|::1|localhost")
_patch = pytest.MonkeyPatch()
_is_guarding = False


def _refuse_engines_and_network(event, arguments):
    if not _is_guarding:
        return
    if event == "subprocess.Popen" and ENGINE_COMMAND.search(" ".join(map(str, arguments[1]))):
        pytest.fail("A unit test may not start Spark or Ray: move it to tests/integration.")
    address = arguments[1] if event == "socket.connect" else None
    if isinstance(address, tuple) and not LOOPBACK.fullmatch(str(address[0])):
        pytest.fail(f"A unit test may connect only to loopback, and not to {address[0]}.")


sys.addaudithook(_refuse_engines_and_network)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    global _is_guarding
    if "download_model" in item.fixturenames:
        pytest.fail("A unit test may not use a pretrained model: move it to tests/integration.")
    # An empty cache, so that a model which this machine happens to have cannot hide a download.
    for name, value in {"HF_HUB_CACHE": f"{os.devnull}/hub", "HF_HUB_OFFLINE": True}.items():
        _patch.setattr(hub, name, value)
        _patch.setenv(name, str(value))
    _is_guarding = True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown():
    global _is_guarding
    try:
        return (yield)
    finally:
        _is_guarding = False
        _patch.undo()


@pytest.fixture(autouse=True)
def restored_loggers(monkeypatch):
    """Undo the logging set-up of a test that runs the command line or a driver in this process."""
    monkeypatch.delenv("THAW_LOG_LEVEL", raising=False)
    loggers = map(logging.getLogger, LOGGERS)
    before = [(each, each.level, each.propagate, list(each.handlers)) for each in loggers]
    yield
    for logger, level, propagate, handlers in before:
        logger.setLevel(level)
        logger.propagate, logger.handlers = propagate, handlers


@pytest.fixture
def java(tmp_path_factory, monkeypatch):
    """A stand-in for Java that only tells its version, for commands that stop before Spark."""
    script = tmp_path_factory.mktemp("java") / "bin/java"
    script.parent.mkdir()
    script.write_text("#!/bin/sh\necho 'openjdk version \"17.0.1\"' >&2\n")
    script.chmod(0o755)
    monkeypatch.setenv("JAVA_HOME", str(script.parents[1]))
    return script
