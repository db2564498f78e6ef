"""Export: a served model's query encoder as ONNX."""

import pyarrow as pa

from thaw_core.data.catalog import Catalog
from thaw_core.data.schemas import ENCODER
from thaw_core.format import FORMAT
from thaw_core.io.storage import StoredPath
from thaw_core.nightly.bundle import QUERY_ENCODER
from thaw_core.stages.specs.serving import ExportTask
from thaw_core.store import models
from thaw_core.store.metadata import read_metadata
from thaw_workers.pool import run_in_actors


def run(tasks: list[ExportTask]) -> None:
    run_in_actors(tasks, _export)


def _export(task: ExportTask) -> None:
    """The table has no row for a backbone that cannot be exported."""
    from thaw_core.models.exporting import export_query_encoder  # only actors import torch
    from thaw_core.models.neural import NeuralRecommender

    inputs, table, rows = task.inputs, task.outputs.query_encoder, []
    # The graph reads item vectors, so a catalog of one item will do.
    texts = inputs.text_vectors.dataset().head(1) if inputs.text_vectors else None
    catalog = Catalog(inputs.catalog.dataset().head(1), texts)
    model = models.load(task.params.run, inputs.model, catalog, blended=False)
    assert isinstance(model, NeuralRecommender)
    if graph := export_query_encoder(model.backbone, read_metadata(inputs.model).settings.width):
        rows.append({"format": FORMAT, "method": task.params.run, "files": f"_{task.fingerprint}"})
        (StoredPath(table.path) / f"_{task.fingerprint}" / QUERY_ENCODER).write(graph)
    table.write(pa.Table.from_pylist(rows, ENCODER))
