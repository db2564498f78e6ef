"""Publish: each user's top k, and the other tables that the release stage then makes public."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from math import ceil

import numpy as np
import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from thaw_core.data import schemas
from thaw_core.data.arrays import to_lists
from thaw_core.data.times import as_micros
from thaw_core.errors import InputError
from thaw_core.format import FORMAT
from thaw_core.io.storage import StoredPath
from thaw_core.nightly.bundle import BUNDLE, QUERY_ENCODER, SHARD, Bundle, HistoryShard
from thaw_core.nightly.history import MAX_BATCH, History, RequestBatch, batch_size
from thaw_core.nightly.rows import list_rows
from thaw_core.stages import parts, progress
from thaw_core.stages.specs.serving import PublishTask
from thaw_core.store import bundles, nightly
from thaw_jobs import bundling, delta
from thaw_jobs.mapping import map_jobs, map_partitions
from thaw_jobs.replaying import has_launch_dates, request_ranges

Batches = Iterator[pa.RecordBatch]


@dataclass(frozen=True)
class _Listed:
    """What one task wrote."""

    lists: list[str]
    vectors: list[str]
    counts: Counter[str]


def run(spark: SparkSession, task: PublishTask) -> None:
    params, inputs, outputs = task.params, task.inputs, task.outputs
    _check(task)
    (folder := bundling.folder_of(task)).remove_folder()
    (built,) = map_jobs(spark, bundling.build, [task])
    if isinstance(built, InputError):
        raise built
    ranges = request_ranges(spark, inputs.requests.dataset().count_rows())
    done = map_jobs(spark, partial(_list_range, task), [None, *enumerate(ranges)])
    done += _list_users_with_no_history(spark, task)
    for encoder in inputs.query_encoder.read().to_pylist() if inputs.query_encoder else ():
        assert inputs.query_encoder
        source = StoredPath(inputs.query_encoder.path) / encoder["files"] / QUERY_ENCODER
        source.copy(folder / QUERY_ENCODER)
    for table, files in (
        (outputs.fallback, done[0].lists),
        (outputs.recommendations, [name for each in done[1:] for name in each.lists]),
        (outputs.user_vectors, [name for each in done for name in each.vectors]),
        (outputs.item_vectors, built.vector_files),
    ):
        parts.commit(table, files, table.SCHEMA.names)
    counts = sum((each.counts for each in done), Counter[str]())
    for line in (*built.notes, *_notes(counts, built.index_recall)):
        progress.tell(task, line)
    row = {"format": FORMAT, "release": bundling.release_of(task), "files": folder.name}
    outputs.bundle.write(pa.Table.from_pylist([row], schemas.BUNDLE))
    outputs.ranker.write(nightly.ranker_rows([bundling.parameters_of(task, params.run)]))
    outputs.published.write(_summary(task, built, counts))


def _check(task: PublishTask) -> None:
    params = task.params
    runs = [params.run, *([params.holdout.run] if params.holdout else [])]
    if "newest" in runs and not has_launch_dates(task.inputs.catalog):
        raise InputError(
            "The run newest needs launch dates: add a launched_at column to the items."
        )
    if "repeat" in runs and not params.allow_repeats:
        raise InputError("The run repeat needs repeats: set split.allow_repeats=true.")
    nightly.require_user_columns(task.inputs.users, params.rules.user_columns)


def _list_range(task: PublishTask, job: tuple[int, tuple[float, float]] | None) -> _Listed:
    """The lists of a numbered range of users, or with None the fallback."""
    bundle = bundles.load(bundling.folder_of(task), BUNDLE, Bundle)
    if job:
        return _list_shard(task, bundle, f"{job[0]:05}", bundling.read_shard(task, job[1]))
    anyone = History(False).request(as_micros(task.params.now), bundle.rules.allowed_for(()))
    batch = RequestBatch([anyone], None, bundle.items.features.size)
    _, rows = list_rows(bundle, bundle.answer(batch, np.zeros(1, bool), bundle.k))
    return _Listed(parts.write_files(task.outputs.fallback, rows.to_batches()), [], Counter())


def _list_users_with_no_history(spark: SparkSession, task: PublishTask) -> list[_Listed]:
    """Those with only rows that are no events, and those whom only the rules' users file has."""
    inputs, columns = task.inputs, task.params.rules.user_columns
    if not columns and not inputs.cold_users.dataset().count_rows():
        return []
    users = delta.read(spark, inputs.cold_users).withColumn("attributes", F.lit(None).cast("int"))
    if inputs.users and columns:
        others = delta.read(spark, inputs.users).join(
            delta.read(spark, inputs.requests), "user_id", "anti"
        )
        users = users.drop("attributes").join(others, "user_id", "full")
    for name, kind in (("newly_seen", "int"), ("new_items", "int"), ("new_times", "long")):
        empty = F.array().cast(f"array<{kind}>")
        users = users.withColumn(name, F.coalesce(name, empty) if name in users.columns else empty)

    def work(rows: pa.Table) -> _Listed:
        cells = [nightly.user_values(each, columns) for each in rows["attributes"].to_pylist()]
        bundle, context = bundles.load(bundling.folder_of(task), BUNDLE, Bundle), TaskContext.get()
        assert context
        shard = bundling.shard_of(rows, cells, None)
        return _list_shard(task, bundle, f"new-{context.partitionId():05}", shard)

    return list(map_partitions(users, work))


def _list_shard(task: PublishTask, bundle: Bundle, name: str, shard: HistoryShard) -> _Listed:
    """Add the shard to the bundle, and write its users' lists and vectors."""
    bundles.save(bundling.folder_of(task), SHARD + name, shard, HistoryShard)
    ids, now, counts = (
        shard.ids.to_arrow().cast(pa.string()),
        as_micros(task.params.now),
        Counter[str](),
    )
    is_indexed = (
        bundle.served.refresh.shortlister and not bundle.holdout and len(shard.items.values)
    )
    size, vectors = MAX_BATCH // 4 if is_indexed else batch_size(bundle.items.features.size), []

    def lists() -> Batches:
        for rows in (np.arange(n, min(n + size, len(ids))) for n in range(0, len(ids), size)):
            batch, users = shard.batch(rows, bundle, now), ids.take(rows)
            is_holdout = np.array([bundle.is_holdout(user) for user in users.to_pylist()])
            owners, listed = list_rows(bundle, bundle.answer(batch, is_holdout, bundle.k))
            if len(shard.items.values):
                vectors.append(
                    pa.record_batch(
                        {"user_id": users, "vector": to_lists(bundle.ranker.query_vectors(batch))}
                    )
                )
            counts.update(
                users=len(np.unique(owners)),
                slots=len(owners),
                new_slots=int(listed["is_new"].to_numpy().sum()),
                short=int((np.bincount(owners, minlength=len(rows)) < bundle.k).sum()),
            )
            listed = listed.add_column(0, "user_id", users.take(owners))
            yield from listed.append_column("is_holdout", pa.array(is_holdout[owners])).to_batches()

    files = parts.write_files(task.outputs.recommendations, lists())
    if columns := bundle.rules.settings.user_columns:
        filled = (sum(map(bool, shard.values(row))) for row in range(len(ids)))
        counts["unmatched"] = sum(count < len(columns) for count in filled)
    return _Listed(files, parts.write_files(task.outputs.user_vectors, vectors), counts)


def _notes(counts: Counter[str], index_recall: float | None) -> Iterator[str]:
    if index_recall is not None:
        yield f"An index gave the candidates. It finds {index_recall:.1%} of the exact lists."
    if counts["short"]:
        yield f"Users for whom too few items are left to fill a list: {counts['short']:,}"
    if counts["unmatched"]:
        yield f"Users with no value in a column that a rule matches: {counts['unmatched']:,}"


def _summary(task: PublishTask, built: bundling.BuiltBundle, counts: Counter[str]) -> pa.Table:
    ranker, k = bundling.parameters_of(task, task.params.run), task.params.k
    policy, new_share = ranker.policy, counts["new_slots"] / max(1, counts["slots"])
    row = {
        "users": counts["users"],
        "slots": counts["slots"],
        "k": k,
        "new_items": built.new_items,
        "new_share": new_share,
        "level": policy.max_share if policy.is_exact else policy.level,
        "offset": 0.0,
        "cap": ceil(policy.max_share * k),
        "typical_new_share": new_share,
        "release": bundling.release_of(task),
        "index_recall": built.index_recall,
        "per_family": ranker.per_family,
    }
    return pa.Table.from_pylist([row], schemas.PUBLISHED)
