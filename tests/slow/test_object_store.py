"""Input from a real S3 server on loopback: SeaweedFS, which conda-forge has."""

import json
import shutil
import socket
import subprocess
import time

import pyarrow as pa
import pytest
from deltalake import write_deltalake
from pyarrow import fs

import thaw

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("weed"), reason="no SeaweedFS")]
KEY, SECRET, PORT = "made-up-key", "made-up-secret", 8333


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    for name, value in {
        "ACCESS_KEY_ID": KEY,
        "SECRET_ACCESS_KEY": SECRET,
        "DEFAULT_REGION": "us-east-1",
        "ENDPOINT_URL": f"http://127.0.0.1:{PORT}",
        "EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    socket.create_server(("127.0.0.1", PORT)).close()  # fails if another server has the port
    user = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (tmp_path / "keys.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    flags = "-dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3 -s3.config=keys.json -s3.port.iceberg=0"
    flags += " -master.volumeSizeLimitMB=256 -volume.max=40"
    with subprocess.Popen(["weed", "server", *flags.split()], cwd=tmp_path) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", PORT)):
                        break
                time.sleep(0.5)
            store = fs.S3FileSystem(
                endpoint_override=f"http://127.0.0.1:{PORT}", allow_bucket_creation=True
            )
            store.create_dir("shop")
            yield store
        finally:
            server.kill()


def test_a_glob_of_gzipped_csv_and_a_delta_table(bucket, tmp_path):
    def put(day):
        with bucket.open_output_stream(f"shop/log/{day}.csv.gz") as file:
            file.write(f"user_id,item_id,timestamp\nu,007,2024-01-0{day}\n".encode())

    def ingest():
        return thaw.backtest(
            "s3://shop/log/*.gz", "s3://shop/items", tmp_path / "out", until="ingest"
        )

    for title in ("Replaced", "Tent"):
        rows = pa.table({"item_id": ["007"], "title": [title]})
        write_deltalake(tmp_path / "items", rows, mode="overwrite")
    fs.copy_files(str(tmp_path / "items"), "shop/items", destination_filesystem=bucket)
    put(1)
    assert ingest().table("items").title.tolist() == ["Tent"]
    assert ingest().ran == ()
    put(2)
    assert len(ingest().table("interactions")) == 2
    files = [file for file in (tmp_path / "out").rglob("*") if file.is_file()]
    assert not any(SECRET.encode() in file.read_bytes() for file in files)
