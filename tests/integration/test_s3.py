"""A folder on a real S3 server, with no Spark: SeaweedFS on loopback."""

import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from uuid import uuid4

import pyarrow as pa
import pytest
from archives import ARCHIVES, unpacked
from cluster import Cluster
from making import latest, outputs_of, rows_of
from pyarrow import fs
from toy import toy_split, training_task

import thaw
from thaw.runtime import leases, session
from thaw.runtime.workspace import Workspace
from thaw.serving import release, retention
from thaw_core.errors import InputError, StageError
from thaw_core.io import sources, tables
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Ingest
from thaw_core.stages.parts import Parts
from thaw_core.stages.tables import CountsTable
from thaw_core.store import models
from thaw_core.store.training import read_config, read_training_data, train_and_save
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.selection import ModelSelection

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not on the PATH")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("s3")) as started:
        started.start_s3()
        yield started


@pytest.fixture
def folder(server, monkeypatch):
    for name, value in server.variables.items():
        if name.startswith("AWS_"):
            monkeypatch.setenv(name, value)
    monkeypatch.setattr(leases, "RENEW_SECONDS", 0.5)
    return StoredPath(f"s3://thaw/{uuid4().hex}")


def counts_table(path, fingerprint):
    return CountsTable(path=str(path), stamp=tables.stamp("test", fingerprint))


def test_parts_and_whole_tables_are_committed_and_replaced(folder):
    first, second = (counts_table(folder / "out", fingerprint) for fingerprint in "fg")
    parts = Parts(first, folder / "parts")
    parts.write(1, pa.table({"name": ["b"], "value": [1]}))
    assert (parts.missing(2), tables.head(first.path)) == ([0], None)
    parts.write(0, pa.table({"name": ["a"], "value": [0]}))
    parts.commit(2)
    before = latest(first.path)
    second.write_counts({"c": 7})
    assert tables.head(second.path).fingerprint == "g"
    assert (tables.read_counts(before), second.read_counts()) == ({"a": 0, "b": 1}, {"c": 7})


def test_a_model_and_its_checkpoint_come_back_as_they_do_from_a_disk(folder, tmp_path):
    vectors = []
    for number, place in enumerate((tmp_path, folder)):
        split = toy_split(tmp_path / f"split{number}")  # or the first training would be reused
        task = training_task(place, split, "sasrec-id", epochs=1)
        train_and_save(task, DistributedContext())
        data, checkpoints = read_training_data(task), task.in_scratch("checkpoints")
        selection = ModelSelection(data, read_config(task), checkpoints=checkpoints)
        assert len(selection.new_trainer(0.0).scores) == 1
        model = models.load("sasrec-id", outputs_of(task)["model"], data.catalog)
        vectors.append(model.item_vectors().tolist())
    assert vectors[0] == vectors[1]


def test_a_folder_with_folders_in_it_goes_there_and_back(folder):
    with folder.drafted() as draft:
        (draft / "inner").mkdir(parents=True)
        (draft / "inner/a.gz").write_text("not gzip")
    with folder.fetched() as copy:
        assert (copy / "inner/a.gz").read_text() == "not gzip"


def test_a_served_folder_of_format_1_is_migrated_there_and_cleared_up(folder, tmp_path):
    local = unpacked(ARCHIVES[0], tmp_path) / "served"
    fs.copy_files(str(local), folder.key, destination_filesystem=folder.system)
    with session.lock_session(Workspace.open(folder.text), quiet=True) as work:
        workspace = work.workspace
        release.publish(workspace, workspace.release.model_copy(update={"id": "next"}))
        retention.clean(workspace, workspace.plan("refresh"), None)
    assert (workspace.release.id, len((folder / "releases").entries())) == ("next", 1)
    here, there = (thaw.Results(place).table("interactions") for place in (local, folder.text))
    assert here.equals(there)
    moved, kept = (thaw.load(place).recommend(["i0"]) for place in (folder.text, local))
    assert moved == [replace(each, release="next") for each in kept]


def test_a_file_that_is_replaced_meanwhile_is_read_whole(folder):
    file, versions = folder / "file", [b"x" * n + b"." for n in range(200)]
    file.write(versions[0])
    with ThreadPoolExecutor(1) as pool:
        writing, found = pool.submit(lambda: [*map(file.write, versions)]), set()
        while not writing.done():
            found.add(file.read())
    assert found and found <= set(versions)


def test_input_is_described_and_a_new_file_changes_its_state(folder):
    def put(day):
        (folder / f"log/{day}.csv").write(f"user_id,item_id,timestamp\nu,007,2024-01-0{day}\n")
        return sources.describe("interactions", f"s3a://{folder.key}/log/*.csv", Ingest())

    one, two = put(1), put(2)
    assert (len(one.state), len(two.groups[0].files)) == (1, 2)


def test_what_is_wrong_with_the_place_is_named(folder, monkeypatch):
    (folder / "theirs.txt").write("")
    with pytest.raises(InputError, match="holds files that thaw did not make"):
        Workspace.create(folder.text)
    with pytest.raises(InputError, match="not a folder that thaw made"):
        thaw.status(folder.text)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "another")
    with pytest.raises(InputError, match="check the bucket, the AWS keys"):
        thaw.status(folder.text)


def test_of_commands_that_start_together_one_gets_the_lock(folder):
    Workspace.create(folder.text)
    refusals = threading.Semaphore(0)

    def contend(_):
        try:
            with Workspace.open(folder.text).locked():
                return all(refusals.acquire(timeout=30) for _ in range(3))
        except InputError as error:
            refusals.release()
            return str(error)[:31]

    with ThreadPoolExecutor(4) as pool:
        outcomes = list(pool.map(contend, range(4)))
    assert sorted(outcomes, key=str) == ["Another thaw command is running"] * 3 + [True]
    assert not Workspace.open(folder.text).is_busy


def test_the_lock_of_a_killed_command_is_free_at_once_on_its_machine(folder, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 10**6)
    script = "import os, sys; from thaw.runtime.workspace import *\n"
    script += "with Workspace.create(sys.argv[1]).locked(): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", script, folder.text], check=False).returncode == 9
    workspace = Workspace.open(folder.text)
    assert (len((folder / "leases").entries()), workspace.is_busy) == (1, False)
    with workspace.locked():
        assert workspace.is_busy


def test_another_machines_lease_is_waited_out_and_a_holder_that_lost_its_own_stops(
    folder, monkeypatch
):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 3)
    workspace = Workspace.create(folder.text)
    (folder / "leases/elsewhere").write("")
    with workspace.locked(), pytest.raises(StageError, match="may have taken over"):
        (mine,) = (folder / "leases").entries()
        workspace.require_lock()
        for _ in range(600):
            (folder / "leases" / mine.base_name).remove()
            threading.Event().wait(0.05)
            workspace.require_lock()


def test_reads_and_commits_outlast_twenty_seconds_without_the_store(server, folder):
    old, new = counts_table(folder / "old", "f"), counts_table(folder / "new", "g")
    old.write_counts({"n": 1})
    snapshot = latest(old.path)
    server.kill("s3")
    with ThreadPoolExecutor() as pool:
        read = pool.submit(rows_of, snapshot, "value")
        written = pool.submit(new.write_counts, {"n": 2})
        told = pool.submit((folder / "file").write, "text")
        threading.Event().wait(20)
        server.start_s3()
    assert (read.result(), written.result(), told.result()) == ([(1,)], None, None)
    assert (tables.head(new.path).fingerprint, (folder / "file").read()) == ("g", b"text")
