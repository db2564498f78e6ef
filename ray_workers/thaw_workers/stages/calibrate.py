"""Calibrate: a fixed sample of histories, with their query vectors under a run's backbone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from thaw_core.data.arrays import to_lists
from thaw_core.data.ragged import Ragged
from thaw_core.stages.specs.ranking import CalibrateTask
from thaw_core.store import models
from thaw_core.store.catalog import read_catalog
from thaw_core.store.metadata import read_metadata
from thaw_workers.pool import run_in_actors

HISTORIES, READ_HISTORIES = 512, 100_000


def run(tasks: list[CalibrateTask]) -> None:
    run_in_actors(tasks, _calibrate)


def _calibrate(task: CalibrateTask) -> None:
    inputs, calibration = task.inputs, task.outputs.calibration
    length = read_metadata(inputs.model).max_history
    # Equal histories count once, so a crowd that came for one item sets nothing for the rest.
    sample = list(dict.fromkeys(tuple(items[-length:]) for items in _histories(task)))[:HISTORIES]
    if not sample:
        calibration.write(calibration.SCHEMA.empty_table())
        return
    histories = Ragged.from_rows([np.array(items) for items in sample])
    items, positions = np.unique(histories.values, return_inverse=True)
    catalog = read_catalog(inputs.catalog, inputs.text_vectors).take(items)
    model = models.load(task.params.run, inputs.model, catalog, blended=False)
    vectors = model.query_vectors([""] * len(sample), Ragged(positions, histories.offsets))
    ids = catalog.ids.combine_chunks().take(positions)
    lists = pa.ListArray.from_arrays(histories.offsets.astype(np.int32), ids)
    calibration.write(pa.table({"history": lists, "vector": to_lists(vectors.astype(np.float32))}))


def _histories(task: CalibrateTask) -> list[list[int]]:
    """Those with the lowest hashes, in the order of the hashes."""
    table = task.inputs.sequences or task.inputs.moments
    assert table
    share = min(1, READ_HISTORIES / max(1, table.dataset().count_rows()))
    highest = min(int((share - 0.5) * 2**64), 2**63 - 1) if task.inputs.sequences else share
    key, column = ("key", "items") if task.inputs.sequences else ("draw", "history")
    return table.read([key, column], pc.field(key) <= highest).sort_by(key)[column].to_pylist()
