"""Input on a real S3 server, read with no Spark: SeaweedFS on loopback."""

import gzip
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cluster import Cluster
from deltalake import write_deltalake
from shop_files import HEADER, read

from thaw_core.errors import InputError
from thaw_core.io.readers.reading import read_source
from thaw_core.io.readers.rows import ReadRules
from thaw_core.io.sources import describe
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Ingest

pytestmark = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not on the PATH")
ROWS = pa.table({"user": ["p"], "item": ["a"], "time": [1]})


@pytest.fixture(scope="module")
def bucket(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("s3")) as server, pytest.MonkeyPatch.context() as patch:
        server.start_s3()
        for name, value in server.variables.items():
            if name.startswith("AWS_"):
                patch.setenv(name, value)
        yield StoredPath("s3://thaw")


def test_a_folder_is_read_into_parts_on_the_store(bucket):
    (bucket / "log/type=buy/a.csv.gz").write(gzip.compress(f"{HEADER}c,a,1".encode()))
    (bucket / "log/type=view/b.parquet").write_parquet(ROWS)
    parts = bucket / "parts"
    read_source(describe("interactions", f"{bucket}/log", Ingest()), ReadRules(Ingest()), parts)
    found = pq.read_table(parts.key, columns=["user_id", "event_type"], filesystem=parts.system)
    assert found.to_pydict() == {"user_id": ["c", "p"], "event_type": ["buy", "view"]}


def test_an_object_changes_with_its_content_alone(bucket):
    def state(user):
        (bucket / "night.csv").write(f"{HEADER}{user},a,1")
        return describe("interactions", f"{bucket}/night.csv", Ingest()).state

    assert state("u") == state("u") != state("v")


def test_a_delta_table_is_read_whole_or_not_at_all(bucket):
    table = bucket / "delta"
    write_deltalake(table.text, ROWS, partition_by=["item"], storage_options=table.delta_options)
    assert read(table.text, "user_id", "item_id") == [("p", "a")]
    with pytest.raises(InputError, match="give that folder itself"):
        read(f"{table}/item=a", "user_id")
