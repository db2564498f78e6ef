"""Ranking on Spark, with the item vectors whole and by blocks."""

import numpy as np
import pyarrow as pa
from making import at, latest, rows_of, stored

from thaw_core.data.arrays import to_lists
from thaw_core.data.schemas import QUERY_VECTORS, SCORER, SHORTLISTS, TIME
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Resources
from thaw_core.stages.parts import Parts
from thaw_core.stages.specs.ranking import RankTask
from thaw_core.stages.tables import ItemVectorsTable

ITEMS, USERS = 6000, 520


def test_blocks_give_the_lists_of_the_whole_catalog_and_of_a_full_sort(stage, tmp_path):
    rng = np.random.default_rng(0)
    items = rng.normal(size=(ITEMS // 3, 8)).astype(np.float32)[rng.integers(2000, size=ITEMS)]
    users = rng.normal(size=(USERS, 8)).astype(np.float32)
    best = np.argsort(-(users.astype(float) @ items.T).astype(np.float32), axis=1, kind="stable")
    is_cold, launches = rng.random(ITEMS) < 0.1, rng.integers(3, size=ITEMS)
    parts = Parts(
        ItemVectorsTable(path=str(tmp_path / "vectors")), StoredPath.of(tmp_path / "parts")
    )
    for n, rows in enumerate(np.array_split(rng.permutation(ITEMS), 4)):
        parts.write(n, pa.table({"item": rows, "vector": to_lists(items[rows])}))
    parts.commit(4)
    moments = [
        {"user_id": f"u{user}", "timestamp": at(time), "newly_seen": best[user, time : time + 1]}
        | {"vector": users[user], "targets": [], "is_probe": False, "is_fallback": False}
        | {"draw": user / USERS}
        for time in (1, 0)
        for user in range(USERS)
    ]
    catalog = {"item": np.arange(ITEMS), "is_cold": is_cold}
    catalog["launched_at"] = pa.array([at(int(time)) for time in launches], TIME)
    inputs = {
        "catalog": stored(tmp_path / "catalog", catalog),
        "item_vectors": latest(tmp_path / "vectors"),
        "query_vectors": stored(tmp_path / "moments", pa.Table.from_pylist(moments, QUERY_VECTORS)),
        "scorer": stored(tmp_path / "scorer", SCORER.empty_table()),
    }
    whole, blocks = (
        stage(RankTask, {}, inputs, resources=resources)["shortlists"]
        for resources in (Resources(), Resources(broadcast_mb=0))
    )
    assert rows_of(blocks, *SHORTLISTS.names) == rows_of(whole, *SHORTLISTS.names)
    assert len(rows_of(whole, "user_id")) == 2 * USERS
    for user, time, warm, cold in rows_of(
        blocks, "user_id", "timestamp", "warm_items", "cold_items"
    ):
        unseen = best[int(user[1:]), time.second + 1 :]
        allowed = unseen[launches[unseen] <= time.second]
        assert warm == allowed[~is_cold[allowed]][:50].tolist()
        assert cold == allowed[is_cold[allowed]][:50].tolist()
