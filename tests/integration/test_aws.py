"""AWS profiles and regions reach every S3 client."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
from cluster import Cluster

from thaw_core.io import s3
from thaw_jobs import session

WRITE_AND_READ = """
import pyarrow as pa
from thaw_core.io import tables
tables.write("s3://thaw/out", pa.table({"n": [7]}), tables.stamp("test", "f"))
print(tables.read(tables.latest("s3://thaw/out"))["n"][0])
"""


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not on the PATH")
def test_keys_in_a_profile_work_with_another_s3_server(tmp_path):
    """In a process of its own, since the clients read their profiles once."""
    with Cluster(tmp_path / "s3") as server:
        server.start_s3()
        given = server.environment | {"HOME": str(tmp_path), "AWS_PROFILE": "shop"}
        keys = [f"{n.lower()} = {given.pop(n)}" for n in list(given) if "ACCESS_KEY" in n]
        (tmp_path / ".aws").mkdir()
        (tmp_path / ".aws/credentials").write_text("\n".join(["[shop]", *keys, ""]))
        # A client that misses the profile must not ask a cloud's metadata service.
        given["AWS_METADATA_ENDPOINT"] = given["AWS_ENDPOINT_URL"]
        command = [sys.executable, "-c", WRITE_AND_READ]
        ran = subprocess.run(command, env=given, capture_output=True, text=True, check=False)
    assert ran.stdout == "7\n", ran.stderr


@pytest.fixture
def on_amazon(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(s3, "file_system", lambda bucket: SimpleNamespace(region="ap-south-1"))


def test_spark_gets_the_region_of_the_environment(on_amazon, monkeypatch):
    monkeypatch.setenv("AWS_DEFAULT_REGION", "eu-west-3")
    defaults = session._s3a_defaults()
    assert (defaults["endpoint"], defaults["endpoint.region"]) == (None, "eu-west-3")


@pytest.mark.parametrize(
    ("profile", "region"), [("", "eu-west-1"), ("shop", "eu-west-2"), ("other", "us-east-1")]
)
def test_another_s3_server_gets_the_region_of_the_profile(on_amazon, monkeypatch, profile, region):
    (config := Path.home() / ".aws/config").parent.mkdir()
    config.write_text("[default]\nregion = eu-west-1\n[profile shop]\nregion = eu-west-2\n")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_PROFILE", profile)
    assert s3.region() == region


@pytest.mark.parametrize(("users_own", "expected"), [(False, "ap-south-1"), (True, None)])
def test_spark_gets_the_region_of_the_folders_bucket(on_amazon, users_own, expected):
    hadoop, spark = {}, MagicMock()
    spark.sparkContext.master = "local"
    spark.sparkContext.getConf().contains = lambda name: users_own or "s3a" not in name
    spark.sparkContext._jsc.hadoopConfiguration().set = hadoop.__setitem__
    session.prepare(spark, SimpleNamespace(scratch="s3://shop/out/scratch"))
    assert hadoop.get("fs.s3a.endpoint.region") == expected
