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

HISTORIES, READ_HISTORIES = 512, 100_000


def run(tasks: list[CalibrateTask]) -> None:
    for task in tasks:
        inputs = task.inputs
        catalog = read_catalog(inputs.catalog, inputs.text_vectors)
        length = read_metadata(inputs.model).max_history
        # Equal histories count once, so a crowd that came for one item sets nothing for the rest.
        sample = list(dict.fromkeys(tuple(items[-length:]) for items in _histories(task)))[
            :HISTORIES
        ]
        if not sample:
            task.outputs.calibration.write(task.outputs.calibration.SCHEMA.empty_table())
            continue
        histories = Ragged.from_rows([np.array(items) for items in sample])
        model = models.load(task.params.run, inputs.model, catalog, blended=False)
        vectors = model.query_vectors([""] * len(sample), histories).astype(np.float32)
        ids = catalog.ids.combine_chunks().take(histories.values)
        lists = pa.ListArray.from_arrays(histories.offsets.astype(np.int32), ids)
        task.outputs.calibration.write(pa.table({"history": lists, "vector": to_lists(vectors)}))


def _histories(task: CalibrateTask) -> list[list[int]]:
    """Those with the lowest hashes, in the order of the hashes."""
    table = task.inputs.sequences or task.inputs.moments
    assert table
    share = min(1, READ_HISTORIES / max(1, table.dataset().count_rows()))
    highest = min(int((share - 0.5) * 2**64), 2**63 - 1) if task.inputs.sequences else share
    key, column = ("key", "items") if task.inputs.sequences else ("draw", "history")
    return table.read([key, column], pc.field(key) <= highest).sort_by(key)[column].to_pylist()
