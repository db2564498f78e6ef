"""Two hosts with their own addresses and files, one without thaw. Loopback hides such faults."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytest
from clustered import SMALL, recalls

import thaw
from thaw.engines import jars, ray
from thaw.synthetic import write_shop

pytestmark = [
    pytest.mark.cluster,
    pytest.mark.skipif(os.geteuid() or not shutil.which("ip"), reason="needs root and iproute2"),
]
HERE = Path(__file__).parent
SOURCE = [HERE.parents[1] / name for name in ("libs", "jobs", "ray_workers")]
ON_SPARK = ("resources.spark_master=spark://10.77.0.1:7077",)
ON_RAY = ("resources.ray_address=http://127.0.0.1:8265", "resources.train_workers=2")


@pytest.fixture(scope="module")
def hosts(cluster, tmp_path_factory):
    """A function that runs thaw on host A, in a folder that holds the shop and that B lacks."""
    temp = tmp_path_factory.mktemp("hosts")
    given = cluster.environment | {"AWS_ENDPOINT_URL": "http://10.77.0.1:8333"}
    given = {name: value for name, value in given.items() if not name.startswith("SPARK_")}
    given |= {"SPARK_HOME": str(jars.spark_home()), "PYSPARK_PYTHON": sys.executable}
    guards = {
        name: ray.loopback_environment(temp)[name] for name in ("HOME", "HF_HOME", "HF_HUB_CACHE")
    }
    guards |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    guards |= {"S3_KEYS": str(cluster.folder / "s3-keys.json")}
    with TemporaryDirectory(dir="/tmp") as private, (temp / "log").open("w") as log:
        command = ["unshare", "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
        command += [HERE / "two_hosts.sh", private, *SOURCE]
        both = subprocess.Popen(command, env=given | guards, stdout=log, stderr=log)

        def run(*words, sets=()):
            command = ["nsenter", f"--target={both.pid}", "--net", cluster.python, "-m", "thaw"]
            command += [*words, *(word for each in sets for word in ("--set", each))]
            options = {"env": given, "cwd": private, "capture_output": True, "text": True}
            return subprocess.run(command, check=False, timeout=1500, **options)

        try:
            run.files = write_shop(Path(private, "shop"))
            while not Path(private, "up").exists():
                assert both.poll() is None, (temp / "log").read_text()[-3000:]
                time.sleep(1)
            yield run
        finally:
            both.kill()
            both.wait()


def exported(hosts, out, table, folder):
    assert hosts("export", out, table, "--to", folder / "table.parquet").returncode == 0
    return pd.read_parquet(folder / "table.parquet")


def test_a_backtest_gives_what_it_gives_on_one_host(hosts, undisturbed, tmp_path):
    (log, items), out = hosts.files, "s3://thaw/backtest"
    files = "--interactions", log, "--items", items, "--out", out
    ended = hosts("backtest", *files, sets=SMALL + ON_SPARK + ON_RAY)
    assert ended.returncode == 0, ended.stderr
    pairs = exported(hosts, out, "pairs", tmp_path), thaw.Results(undisturbed[0]).table("pairs")
    pd.testing.assert_frame_equal(*(each.set_index("key").sort_index() for each in pairs))
    found = exported(hosts, out, "metrics", tmp_path).set_index(["run", "group", "k"])
    assert dict(found.recall) == pytest.approx(dict(recalls(undisturbed[0]).recall), abs=0.002)


def test_an_encoder_is_tuned_across_them(hosts, small_backbone, tmp_path):
    sets = ["similar.method=varct", "tune.epochs=1", *ON_SPARK, *ON_RAY]
    sets += [f"backbone.{name}={value}" for name, value in small_backbone.items()]
    out = "s3://thaw/similar"
    ended = hosts("similar", "--items", hosts.files[1], "--out", out, "-k", "3", sets=sets)
    assert ended.returncode == 0, ended.stderr
    assert len(exported(hosts, out, "similar", tmp_path)) == 3 * 480


@pytest.mark.parametrize("engine", [ON_SPARK, ON_RAY])
def test_a_folder_that_one_host_lacks_is_refused(hosts, engine):
    ended = hosts("similar", "--items", hosts.files[1], "--out", "unshared", sets=engine)
    assert (ended.returncode, "Traceback" in ended.stderr) == (2, False), ended.stderr
    assert "a path that every node has mounted" in ended.stderr
