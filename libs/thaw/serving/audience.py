"""The users most likely to want an item, from the histories in the published release."""

from pathlib import Path

import numpy as np
import pandas as pd

from thaw.serving.opening import open_releases
from thaw_core.errors import InputError
from thaw_core.nightly.audience import audience_scores
from thaw_core.nightly.history import MAX_BATCH

_ANY_TIME = np.iinfo(np.int64).max
"""An audience is often wanted before its item's launch."""
_BATCHES_HELD = 64


def audience(out: str | Path, item_ids: list[str], n: int) -> pd.DataFrame:
    """Each item's best n users, as `item_id`, `rank`, `user_id` and `score`.

    Users are read a batch at a time. The hold-out is left out, so that it stays a control.
    """
    release, _ = open_releases(out)
    bundle, ids = release.bundle, release.bundle.items.features.ids
    if n < 1 or not item_ids:
        raise InputError("An audience needs an item, and room for one user or more.")
    if release.shards is None:
        raise InputError("These lists are from before users were kept: run thaw refresh first.")
    for name in item_ids:
        if (item := ids.find(name)) < 0:
            raise InputError(f"The catalog has no item {name!r}: give it to thaw refresh first.")
        if not bundle.rules.is_allowed[item]:
            raise InputError(f"The rules allow the item {name!r} in no list: change them first.")
    items, ranker = np.unique([ids.find(name) for name in item_ids]), bundle.ranker
    if ranker.is_sparse:
        ranker = ranker.of_likeness()
    found = [
        pd.DataFrame({"item": [], "user_id": [], "score": []}).astype(
            {"item": int, "user_id": object}
        )
    ]
    for shard in release.shards:
        users = shard.ids.to_arrow().to_numpy(zero_copy_only=False)
        is_held_out = np.array([bundle.is_holdout(user) for user in users], bool)
        wanted = np.flatnonzero((shard.items.lengths > 0) & ~is_held_out)
        for rows in (
            wanted[start : start + MAX_BATCH] for start in range(0, len(wanted), MAX_BATCH)
        ):
            batch = shard.batch(rows, bundle, _ANY_TIME)
            scores = audience_scores(ranker, batch, shard.times.take(rows), items)
            who, which = np.nonzero(np.isfinite(scores))
            found.append(
                pd.DataFrame(
                    {"item": items[which], "user_id": users[rows[who]], "score": scores[who, which]}
                )
            )
            if len(found) > _BATCHES_HELD + n // MAX_BATCH:
                found = [_best(found, n)]
    best = _best(found, n)
    best.insert(1, "rank", best.groupby("item").cumcount() + 1)
    best.insert(0, "item_id", best.pop("item").map(ids.__getitem__))
    place = {name: n for n, name in enumerate(item_ids)}
    return best.sort_values(
        "item_id", key=lambda names: names.map(place), kind="stable", ignore_index=True
    )


def _best(parts: list[pd.DataFrame], n: int) -> pd.DataFrame:
    rows = pd.concat(parts).sort_values(["item", "score", "user_id"], ascending=[True, False, True])
    return rows.groupby("item").head(n).reset_index(drop=True)
