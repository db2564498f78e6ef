import subprocess
import sys
from contextlib import suppress

import pytest
from archives import ARCHIVES, unpacked

import thaw
from thaw.runtime import failures
from thaw.runtime.workspace import Workspace
from thaw.serving.health import Health

KILLED = """
import os, sys
from thaw.runtime import failures
from thaw.runtime.workspace import Workspace

workspace = Workspace.open(sys.argv[1])
with workspace.locked(), failures.running(workspace, "refresh"):
    os._exit(9)
"""


def end(out, command, error=None):
    with suppress(thaw.StageError, KeyError), failures.recorded(out, command):
        if error:
            raise error
    return thaw.health(out)["last_failure"]


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_every_key_is_there_and_documented_whatever_the_folder_holds(archive, tmp_path, request):
    out = unpacked(archive, tmp_path) / "served"
    served, empty = thaw.health(out), thaw.health(Workspace.create(tmp_path / "new").path.text)
    lists = thaw.Results(out).table("recommendations")
    assert list(served) == list(empty) == list(Health.model_fields)
    assert (served["users"], empty["users"]) == (lists.user_id.nunique(), None)
    assert served["new_item_share"] == pytest.approx(lists.is_new.mean())
    assert served["published_at"] and served["hit_rate"] is None
    page = (request.config.rootpath / "docs/operations.md").read_text()
    assert [key for key in served if f"`{key}`" not in page] == []


def test_a_failure_stays_until_its_own_command_succeeds(tmp_path):
    out = Workspace.create(tmp_path).path.text
    assert end(out, "refresh") is None
    refit = end(out, "recommend", thaw.StageError("It broke."))
    assert (refit["command"], refit["message"]) == ("recommend", "It broke.")
    assert "secret" not in end(out, "refresh", KeyError("secret"))["message"]
    assert end(out, "refresh") == refit
    end(out, "refresh", thaw.StageError("Again."))
    last = end(out, "recommend")
    assert last["message"] == "Again." and last["resolved_at"]


def test_a_killed_command_is_a_failure_and_a_running_one_is_not(tmp_path):
    workspace = Workspace.create(tmp_path)
    with workspace.locked(), failures.running(workspace, "refresh"):
        found = thaw.health(tmp_path)
    assert (found["is_running"], found["last_failure"]) == (True, None)
    subprocess.run([sys.executable, "-c", KILLED, tmp_path], check=False)
    killed = thaw.health(tmp_path)["last_failure"]
    assert (killed["message"], killed["resolved_at"]) == ("The command was killed.", None)
    with workspace.locked(), failures.running(workspace, "forget"):
        pass
    assert thaw.health(tmp_path)["last_failure"] == killed
