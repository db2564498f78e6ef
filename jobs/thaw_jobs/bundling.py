"""Build tonight's bundle from its tables. One Spark task does, and the others map its files."""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from thaw_core.data.arrays import to_lists
from thaw_core.data.ragged import Ragged
from thaw_core.data.strings import Strings
from thaw_core.data.times import as_micros
from thaw_core.errors import InputError
from thaw_core.io.storage import StoredPath
from thaw_core.nightly import publishing, recipes
from thaw_core.nightly.bundle import BUNDLE, Bundle, HistoryShard, Holdout
from thaw_core.nightly.catalogs import attributes_of, families_of
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.rules import CatalogRules, UserValues
from thaw_core.nightly.statistics import RunningStatistics
from thaw_core.stages import parts
from thaw_core.stages.specs.serving import PublishTask
from thaw_core.store import bundles, nightly
from thaw_core.store.catalog import read_catalog

ITEMS_PER_BATCH = 2**15


@dataclass(frozen=True)
class BuiltBundle:
    vector_files: list[str]
    """Those of the public `item_vectors`."""
    new_items: int
    index_recall: float | None
    notes: list[str]


def folder_of(task: PublishTask) -> StoredPath:
    return StoredPath(task.outputs.bundle.path) / f"_{task.fingerprint}"


def release_of(task: PublishTask) -> str:
    return f"{task.params.now:%Y%m%d}-{task.fingerprint[:8]}"


def parameters_of(task: PublishTask, run: str) -> RankerParameters:
    """A run's ranker, as it was fitted if it was, under tonight's settings."""
    params = task.params
    unfitted = RankerParameters(run=run, signals=recipes.variants(run, params.allow_repeats)[0])
    fitted = nightly.read_rankers(task.inputs.rankers) if task.inputs.rankers else {}
    if params.ranker:
        fitted[params.run] = RankerParameters.model_validate_json(params.ranker)
    tonight = params.model_dump(include={"new_days", "new_events", "allow_repeats"})
    ranker = fitted.get(run, unfitted).model_copy(update=tonight)
    return ranker.under(params.exposure, params.variety, params.k)


def build(task: PublishTask) -> BuiltBundle | InputError:
    """Write the bundle and the item vectors. Errors are returned: Spark retries a raise."""
    params, inputs = task.params, task.inputs
    catalog = read_catalog(inputs.catalog)
    features = _model(task).features(catalog)
    rules = CatalogRules.of(params.rules, attributes_of(catalog.rows), features.ids)
    try:
        notes = list(rules.check(features.ids, params.variety.column))
    except InputError as error:
        return error
    batches = inputs.statistics.dataset().to_batches(
        batch_size=ITEMS_PER_BATCH, fragment_readahead=1
    )
    items = RunningStatistics(features).finished(map(pa.table, batches))
    served, holdout = publishing.stored(parameters_of(task, params.run), items, rules), None
    if group := params.holdout:
        baseline = publishing.stored(parameters_of(task, group.run), items, rules)
        holdout = Holdout(group.share, group.seed, baseline)
    bundle = Bundle(
        release=release_of(task),
        k=params.k,
        max_history=params.max_history,
        items=items,
        rules=rules,
        families=families_of(catalog, params.variety.column),
        served=served,
        fallback=publishing.fallback_of(served, items),
        holdout=holdout,
    )
    is_large, recall = np.isfinite(served.refresh.bias).sum() >= publishing.INDEXED_ITEMS, None
    if params.index == "always" or (params.index == "auto" and is_large):
        share = publishing.SAMPLED_USERS / max(1, inputs.requests.dataset().count_rows())
        sample = read_shard(task, (0, share))
        batch = sample.batch(np.arange(len(sample.ids)), bundle, as_micros(params.now))
        bundle, recall = publishing.with_index(bundle, batch)
    bundles.save(folder_of(task), BUNDLE, bundle, Bundle)
    is_listable = np.isfinite(served.refresh.bias) & (features.launches <= as_micros(params.now))
    starts = range(0, features.size, ITEMS_PER_BATCH)
    vectors = (_item_vectors(bundle, is_listable, slice(n, n + ITEMS_PER_BATCH)) for n in starts)
    files = parts.write_files(task.outputs.item_vectors, vectors)
    return BuiltBundle(files, int((served.refresh.is_new & is_listable).sum()), recall, notes)


def _model(task: PublishTask) -> nightly.ModelTables:
    inputs = task.inputs
    return nightly.ModelTables(inputs.query_vectors, inputs.item_vectors, inputs.calibration)


def _item_vectors(bundle: Bundle, is_listable: NDArray, rows: slice) -> pa.RecordBatch:
    """For a vector index: the dot product with a user's vector, plus `boost`, finds candidates."""
    refresh = bundle.served.refresh
    return pa.record_batch(
        {
            "item_id": bundle.items.features.ids.to_arrow()[rows].cast(pa.string()),
            "vector": to_lists(bundle.ranker.item_vectors(rows)),
            "boost": np.where(is_listable[rows], refresh.bias[rows], 0),
            "is_new": refresh.is_new[rows],
            "is_listable": is_listable[rows],
        }
    )


def read_shard(task: PublishTask, hashes: tuple[float, float]) -> HistoryShard:
    """The users with a history whose hash is in this range."""
    users, columns = nightly.users_between(*hashes), task.params.rules.user_columns
    rows = nightly.read_requests(task.inputs.requests, users)
    values = nightly.read_user_values(task.inputs.users, columns, rows["user_id"])
    cells = [values.get(user, ()) for user in rows["user_id"].to_pylist()]
    return shard_of(rows, cells, _model(task).queries(users))


def shard_of(rows: pa.Table, cells: list[UserValues], vectors: NDArray | None) -> HistoryShard:
    items, times, seen = (
        Ragged.from_arrow(rows[n]) for n in ("new_items", "new_times", "newly_seen")
    )
    vectors = np.zeros((len(rows), 0), np.float32) if vectors is None else vectors
    as_json = Strings.of(list(map(json.dumps, cells)))
    return HistoryShard(Strings.of(rows["user_id"]), items, times, seen, vectors, as_json)
