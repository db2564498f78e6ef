"""Ranker: fit each run's nightly ranker on a sample of the replayed validation requests."""

from functools import partial

import numpy as np
from pyspark.sql import SparkSession

from thaw_core.data.arrays import to_micros
from thaw_core.data.hashing import rehash, seed_of
from thaw_core.data.times import DAY
from thaw_core.nightly import fitting, recipes
from thaw_core.nightly.catalogs import families_of
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.settings.runs import BASELINES, RUNS
from thaw_core.stages import progress
from thaw_core.stages.specs.replaying import READ_REQUESTS, RankerTask
from thaw_core.store.nightly import ranker_rows, users_between
from thaw_jobs.mapping import map_jobs
from thaw_jobs.replaying import ReplayReader, has_launch_dates

SCORED_REQUESTS = 6000
"""More are read than scored, so that a few very active users do not make up the sample."""
MOST_SCORES, FEWEST_SCORED = 6 * 10**8, 1000
"""Fewer requests are scored in a catalog of over 100,000 items."""


def run(spark: SparkSession, task: RankerTask) -> None:
    runs = list(task.params.runs)
    if "newest" in runs and not has_launch_dates(task.inputs.catalog):
        runs.remove("newest")
        progress.tell(task, "The run newest is left out, since no item has a launch date.")
    slowest_first = map_jobs(spark, partial(fit, task), runs[::-1])
    task.outputs.rankers.write(ranker_rows(slowest_first[::-1]))


def fit(task: RankerTask, run: str) -> RankerParameters:
    params, total = task.params, task.inputs.requests.dataset().count_rows()
    variants = variants_of(run, params)
    if not total or (len(variants) == 1 and not RUNS[run].blended):
        return variants[0]
    reader = ReplayReader(task.inputs, users_between(0, READ_REQUESTS / total))
    users = np.array([seed_of(user) for user in reader.requests["user_id"].to_pylist()], np.int64)
    times = to_micros(reader.requests["timestamp"])
    count = np.clip(MOST_SCORES // len(reader.catalog), FEWEST_SCORED, SCORED_REQUESTS)
    # Then they are also from fewer days, since each day's statistics cost a pass over the catalog.
    order = np.lexsort((rehash(users ^ times, "ranker"), times // DAY % (SCORED_REQUESTS // count)))
    validation = fitting.ValidationSet(
        reader.replay(variants[0]),
        order.argsort() < count,
        reader.features(run),
        reader.model(run).queries(reader.users),
    )
    if not RUNS[run].blended:
        return fitting.choose_variant(variants, validation)
    fitted = fitting.fit_weights(variants[0], validation)
    # Exposure depends on the lead over the baselines, whether or not they are among the runs.
    baselines = [variants_of(name, params)[0] for name in BASELINES]
    families = families_of(reader.catalog, params.family_column)
    return fitting.measure(fitted, baselines, validation, families)


def variants_of(run: str, params: RankerTask.Params) -> list[RankerParameters]:
    settings = params.model_dump(exclude={"runs", "family_column"})
    variants = recipes.variants(run, params.allow_repeats)
    return [RankerParameters(run=run, signals=signals, **settings) for signals in variants]
