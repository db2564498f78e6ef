"""The guard in conftest.py. Its events are only announced here: nothing is started or contacted."""

import sys

import pytest

from thaw.runtime import hub
from thaw_core.errors import InputError
from thaw_core.settings import Embed


@pytest.mark.parametrize(
    "command",
    [["python", "-m", "thaw_jobs"], ["python", "-m", "thaw_workers"], ["bin/spark-submit"]],
)
def test_an_engine_cannot_start(command):
    with pytest.raises(pytest.fail.Exception, match="may not start"):
        sys.audit("subprocess.Popen", command[0], command, None, None)


def test_only_loopback_can_be_reached():
    sys.audit("socket.connect", None, ("127.0.0.1", 1))
    with pytest.raises(pytest.fail.Exception, match="only to loopback"):
        sys.audit("socket.connect", None, ("host.invalid", 1))


def test_a_pretrained_model_is_neither_cached_nor_downloaded():
    assert hub.folder(Embed()) is None
    with pytest.raises(InputError, match="could not be fetched"):
        hub.require(Embed(), print)
