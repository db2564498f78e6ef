"""Replay: each query's list as the nightly job would have given it.

A Spark task takes some users through all the refreshes, so the statistics are added up once for
each task, and never stored for each day.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from thaw_core.data.arrays import id_lists
from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.data.schemas import RANKINGS, RULE_COSTS
from thaw_core.data.strings import Strings
from thaw_core.evaluation.metrics import ranks_in
from thaw_core.nightly.catalogs import attributes_of, families_of
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.ranker import NightlyRanker
from thaw_core.nightly.rules import CatalogRules
from thaw_core.nightly.statistics import RunningStatistics
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.settings import CUTOFFS, LIST_LENGTH
from thaw_core.settings.runs import RUNS
from thaw_core.stages import parts, progress
from thaw_core.stages.specs.replaying import ReplayTask
from thaw_core.store import nightly
from thaw_core.store.catalog import read_catalog
from thaw_jobs.mapping import map_jobs
from thaw_jobs.replaying import ReplayReader, request_ranges

ROWS_PER_BATCH = 4096


@dataclass
class _Replayed:
    """One task's files, and for each run the sums of `_sums`."""

    lists: list[str] = field(default_factory=list)
    frozen_lists: list[str] = field(default_factory=list)
    sums: dict[str, NDArray] = field(default_factory=dict)


def run(spark: SparkSession, task: ReplayTask) -> None:
    params, inputs, outputs = task.params, task.inputs, task.outputs
    if (params.rules or params.variety.column) and not params.is_validation:
        _check(task, read_catalog(inputs.catalog))
    fitted = nightly.read_rankers(inputs.rankers).values()
    rankers = [each.under(params.exposure, params.variety, params.k) for each in fitted]
    ranges = request_ranges(spark, inputs.requests.dataset().count_rows())
    done = map_jobs(spark, partial(_replay, task, rankers), ranges)
    parts.commit(outputs.lists, [name for each in done for name in each.lists], RANKINGS.names)
    frozen = [name for each in done for name in each.frozen_lists]
    parts.commit(outputs.frozen_lists, frozen, RANKINGS.names)
    outputs.rule_costs.write(pa.Table.from_pylist(list(_costs(done)), RULE_COSTS))
    outputs.rankers.write(nightly.ranker_rows(rankers))


def _check(task: ReplayTask, catalog: Catalog) -> None:
    settings, ids = task.params.rules, Strings.of(catalog.ids)
    nightly.require_user_columns(task.inputs.users, settings.user_columns)
    rules = CatalogRules.of(settings, attributes_of(catalog.rows), ids)
    for line in rules.check(ids, task.params.variety.column):
        progress.tell(task, line)


def _replay(
    task: ReplayTask, rankers: list[RankerParameters], users: tuple[float, float]
) -> _Replayed:
    reader, done = ReplayReader(task.inputs, nightly.users_between(*users)), _Replayed()
    if not len(reader.requests):
        return done
    catalog, settings, rules = reader.catalog, task.params.rules, None
    if settings:
        attributes = attributes_of(catalog.rows, settings.item_columns)
        rules = CatalogRules.of(settings, attributes, Strings.of(catalog.ids))
    values = nightly.read_user_values(
        task.inputs.users, settings.user_columns, reader.requests["user_id"]
    )
    has_limits = any(each.per_family for each in rankers)
    families = families_of(catalog, task.params.variety.column) if has_limits else None

    def lists(parameters: RankerParameters, rules: CatalogRules | None, is_frozen: bool) -> NDArray:
        replay, items = (
            reader.replay(parameters, is_frozen),
            RunningStatistics(reader.features(parameters.run)),
        )
        if rules:
            replay = replace(
                replay, allowed_for=lambda user: rules.allowed_for(values.get(user, ()))
            )
        ranker = NightlyRanker(parameters, items, rules, families)
        found = np.empty((len(reader.requests), LIST_LENGTH), np.int32)
        for rows, batch in replay.batches(
            items, reader.model(parameters.run).queries(reader.users)
        ):
            found[rows] = ranker.lists(batch, LIST_LENGTH).items
        return found

    for parameters in rankers:
        name, found = parameters.run, lists(parameters, rules, False)
        done.lists += parts.write_files(task.outputs.lists, _rows(reader, name, found))
        if rules:
            done.sums[name] = _sums(reader, found, lists(parameters, None, False))
        if not RUNS[name].has_frozen_vectors:  # that protocol knows neither rules nor variety
            frozen = lists(parameters.model_copy(update={"per_family": 0}), None, True)
            done.frozen_lists += parts.write_files(
                task.outputs.frozen_lists, _rows(reader, name, frozen)
            )
    return done


def _rows(reader: ReplayReader, run: str, items: NDArray) -> list[pa.RecordBatch]:
    ids, is_listed = reader.catalog.ids.combine_chunks(), items != NO_ITEM
    columns = {
        "run": pa.repeat(run, len(items)),
        "user_id": reader.requests["user_id"],
        "timestamp": reader.requests["timestamp"],
        "items": id_lists(ids, items, is_listed),
        "cold_items": id_lists(ids, items, is_listed & reader.catalog.is_cold[items]),
        "is_fallback": pa.repeat(False, len(items)),
    }
    return pa.table(columns).cast(RANKINGS).to_batches(ROWS_PER_BATCH)


def _sums(reader: ReplayReader, ruled: NDArray, free: NDArray) -> NDArray:
    """By cutoff: the queries, their hits with rules and without, all slots, and filled ones."""
    targets = Ragged.from_arrow(reader.requests["targets"])
    ranks = [ranks_in(lists, targets) for lists in (ruled, free)]
    return np.array(
        [
            [
                len(targets.values),
                *(np.count_nonzero((rank > 0) & (rank <= k)) for rank in ranks),
                ruled[:, :k].size,
                np.count_nonzero(ruled[:, :k] != NO_ITEM),
            ]
            for k in CUTOFFS
        ]
    )


def _costs(done: list[_Replayed]) -> Iterator[dict[str, object]]:
    for name in dict.fromkeys(name for each in done for name in each.sums):
        totals = np.sum([each.sums[name] for each in done if each.sums], axis=0)
        for k, (queries, ruled, free, slots, filled) in zip(CUTOFFS, totals.tolist(), strict=True):
            shares = ruled / queries, free / queries, filled / slots
            yield dict(zip(RULE_COSTS.names, (name, k, *shares), strict=True))
