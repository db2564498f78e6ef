"""A backtest on a cluster that thaw did not start."""

import gzip
import subprocess
import sys
from itertools import islice
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
from clustered import Shop, assert_as_undisturbed, assert_same_questions, recalls
from deltalake import write_deltalake
from watching import Watched, named, watch

import thaw
from thaw.engines import jars
from thaw.runtime.plan import BACKTEST_STAGES
from thaw.synthetic import write_shop
from thaw_core.io.storage import StoredPath
from thaw_core.stages.specs import STAGES

pytestmark = pytest.mark.cluster


def test_it_gives_what_local_mode_gives(shop, undisturbed, tmp_path):
    local = shop.watch(tmp_path / "out", is_local=True)
    assert local.code == 0, local.err
    assert_same_questions(undisturbed[0], tmp_path / "out")
    here, there = recalls(tmp_path / "out"), recalls(undisturbed[0])
    assert there.recall.between(here.low, here.high).all()
    assert there.recall.min() > 0


def test_the_cluster_did_the_work_on_loopback_and_is_left_running(cluster, undisturbed):
    out, ended = undisturbed
    assert (ended.survivors, ended.outside_loopback) == ([], set())
    assert f"The report is {out}/report.html" in ended.out
    assert all(any((cluster.folder / name).glob("app-*")) for name in ("spark-1", "spark-2"))
    assert [process.poll() for process in cluster.processes.values()] == [None] * 6
    assert cluster.ray_nodes() == 2
    members = [process for name in cluster.processes for process in cluster.members(name)]
    assert named(members, "CoarseGrainedExecutorBackend") == []
    pids = {process.pid for process in members}
    addresses = {each.laddr.ip for each in psutil.net_connections("inet") if each.pid in pids}
    assert addresses and not Watched(addresses=addresses).outside_loopback


def test_no_secret_is_stored(cluster, undisturbed):
    secrets = [cluster.variables[name] for name in ("AWS_SECRET_ACCESS_KEY", "RAY_AUTH_TOKEN")]
    with StoredPath(undisturbed[0]).fetched() as folder:
        stored = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
        assert any((folder / "logs").glob("ray-*.log"))
    assert not any(secret.encode() in stored for secret in secrets)


def test_a_repeat_starts_no_engine(shop, undisturbed):
    again = shop.watch(undisturbed[0])
    assert (again.code, again.processes, "done in" in again.err) == (0, set(), False)


def test_a_wrong_token_is_one_line(shop, cluster):
    out = "s3://thaw/wrong-token"
    given = cluster.environment | {"RAY_AUTH_TOKEN": "made-up"}
    refused = watch(shop.command(out), env=given)
    assert (refused.code, "Traceback" in refused.err) == (2, False)
    assert "ingest: done" not in refused.err
    assert "RAY_AUTH_TOKEN" in refused.err.splitlines()[-1]


def test_a_stage_with_no_executor_says_so(shop, cluster):
    command = shop.command(
        "s3://thaw/waiting", "--set", "resources.spark_conf.spark.executor.memory=99g"
    )
    waiting = "ingest: waiting for Spark to start an executor\n"
    options = {"env": cluster.environment, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as running:
        has_said = waiting in islice(running.stderr, 6)
        running.terminate()
    assert has_said


def test_each_stage_runs_alone_under_its_submitter(shop, cluster, undisturbed):
    out, scripts = "s3://thaw/submitted", Path(cluster.python).parent
    submitters = {
        "spark": [
            *(jars.spark_home() / "bin/spark-submit", "--master", cluster.spark_master),
            scripts / "thaw-submit.py",
        ],
        "ray": [
            *(Path(sys.executable).with_name("ray"), "job", "submit"),
            *("--address", cluster.ray_address, "--", "thaw"),
        ],
        "none": [scripts / "thaw"],
    }

    def submit(stage):
        command = [*submitters[STAGES[stage]], "stage", out, stage]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run(command, env=cluster.environment, check=False, **options)

    assert shop.watch(out, "--until", "plan").code == 0
    early = submit("split")
    assert (early.returncode, "split needs the stage ingest" in early.stdout) == (2, True)
    for stage in BACKTEST_STAGES:
        ended = submit(stage)
        assert (ended.returncode, "done in" in ended.stdout) == (0, True), ended.stdout[-3000:]
    assert_as_undisturbed(out, undisturbed[0])


def test_the_nightly_job_serves_a_new_item(shop, cluster, undisturbed, tmp_path):
    """The night's files are on the command's machine."""
    out, options = "s3://thaw/nightly", {"config": cluster.folder / "thaw.toml", "quiet": True}
    before = thaw.recommend(shop.interactions, shop.items, out, backtest=undisturbed[0], **options)
    lists, items = before.table("recommendations"), before.table("items").set_index("item_id")
    top = lists.item_id[lists.is_new].mode()[0]
    twin = items.loc[[top], ["title", "categories"]].rename(index={top: "twin"})
    twin.to_csv(tmp_path / "items.csv")
    (tmp_path / "log.csv").write_text("user_id,item_id,timestamp\n")
    after = thaw.refresh(tmp_path / "log.csv", tmp_path / "items.csv", out, **options)
    assert "twin" in set(after.table("recommendations").item_id)
    assert set(after.table("recommendations").user_id) == set(lists.user_id)
    assert not any(step.startswith(("train", "judge")) for step in after.ran)


def test_a_shared_path_and_a_driver_on_a_ray_node(shop, cluster, tmp_path):
    address = f"resources.ray_address=127.0.0.1:{cluster.ports['gcs']}"
    here = Shop(cluster, *write_shop(tmp_path / "shop"), (*shop.settings, address))
    ended = here.watch(tmp_path / "out", "--until", "embed")
    assert (ended.code, ended.survivors, ended.outside_loopback) == (0, [], set()), ended.err
    assert len(thaw.Results(tmp_path / "out").table("text_vectors")) == 480
    assert cluster.ray_nodes() == 2


def test_lists_are_published_and_loaded_on_s3_from_local_engines(cluster, tmp_path):
    """The input is a glob of gzipped files and a Delta table, both read in place."""
    for day, item in enumerate("aab", start=1):
        row = f"user_id,item_id,timestamp\nu{day},{item},2024-01-0{day}\n"
        StoredPath(f"s3://thaw/log/{day}.csv.gz").write(gzip.compress(row.encode()))
    items = StoredPath("s3://thaw/items")
    for ids in (["replaced"], ["a", "b"]):
        rows = pa.table({"item_id": ids, "title": ids})
        write_deltalake(items.text, rows, mode="overwrite", storage_options=items.delta_options)
    files, settings = ("s3://thaw/log/*.gz", items.text), {"runs": ["popular"]}
    served = thaw.recommend(*files, "s3://thaw/served", settings=settings)
    lists = served.table("recommendations").set_index("user_id").item_id
    assert dict(lists) == {"u1": "b", "u2": "b", "u3": "a"}
    assert [each.item_id for each in thaw.load(served.path).recommend(["b"])] == ["a"]
    copied = thaw.backtest(*files, tmp_path / "out", until="ingest")
    assert (len(copied.table("interactions")), len(copied.table("items"))) == (3, 2)
