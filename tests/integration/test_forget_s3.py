"""`forget` on a real S3 server, with no Spark: SeaweedFS on loopback."""

import shutil

import pytest
from archives import ARCHIVES, unpacked
from cluster import Cluster
from pyarrow import fs
from scanning import GONE, files_naming, leave_traces

import thaw
from thaw_core.io.storage import StoredPath


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not on the PATH")
def test_no_object_names_a_forgotten_user(tmp_path, monkeypatch):
    local, folder = unpacked(ARCHIVES[1], tmp_path) / "backtest", StoredPath("s3://thaw/forget")
    leave_traces(local)
    with Cluster(tmp_path / "s3") as server:
        server.start_s3()
        for name, value in server.variables.items():
            if name.startswith("AWS_"):
                monkeypatch.setenv(name, value)
        fs.copy_files(str(local), folder.key, destination_filesystem=folder.system)
        assert thaw.forget(folder.text, [GONE]).found == (GONE,)
        with folder.fetched() as copy:
            assert files_naming(copy, GONE) == []
        for name in ("recommendations", "metrics"):
            assert thaw.Results(folder.text).table(name).equals(thaw.Results(local).table(name))
        assert thaw.health(folder.text)["release"] == "latest"
