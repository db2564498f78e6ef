"""Save and load fitted models, as safetensors and JSON, so that nothing is ever unpickled.

A `model` table has one row, the metadata. The model's state lies in a folder inside the table's
folder. It is written before the row is committed, so a committed model is complete.
"""

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file, save_file

from thaw_core.data.catalog import Catalog
from thaw_core.io.storage import StoredPath
from thaw_core.io.tables import Snapshot
from thaw_core.models.blend import Blend, Signals, fit_signals, signals_from_state
from thaw_core.models.metadata import ModelConfig, ModelMetadata
from thaw_core.models.recommender import ModelState, Recommender
from thaw_core.settings.runs import RUNS
from thaw_core.stages.tables import ModelTable
from thaw_core.store.metadata import read_metadata

_WEIGHTS = "weights.safetensors"


def save(table: ModelTable, metadata: ModelMetadata, state: ModelState) -> None:
    """Write a model's state, and then commit its metadata to the table."""
    folder = StoredPath(table.path) / metadata.files
    with (folder / _WEIGHTS).drafted() as draft:
        # safetensors would write the raw memory of a transposed or strided array.
        save_file({name: np.asarray(x, order="C") for name, x in state.arrays.items()}, draft)
    for name, text in state.documents.items():
        (folder / f"{name}.json").write(text)
    table.write(pa.table({"run": [metadata.run], "card": [metadata.model_dump_json()]}))


def load(
    name: str,
    model: Snapshot | None,
    catalog: Catalog,
    device: str = "cpu",
    *,
    blended: bool = True,
) -> Recommender:
    """Load a run's recommender.

    Args:
        name: The run.
        model: Its `model` table, or None for a run that needs no training.
        catalog: The items to encode: the training catalog or a later one.
        device: Where a backbone computes.
        blended: If False, a blended run gives its bare backbone.
    """
    from thaw_core.models.neural import recommender_class  # imports torch, which takes seconds

    kind = recommender_class(RUNS[name])
    if not RUNS[name].is_trained:
        return kind.from_state(ModelState(), ModelConfig(name), catalog, device)
    assert model, f"{name} was planned without its model"
    metadata = read_metadata(model)
    state = read_state(model)
    config = ModelConfig(name, metadata.settings, metadata.max_history, choice=metadata.choice)
    recommender = kind.from_state(state, config, catalog, device)
    if not blended or not (weights := metadata.choice.blend):
        return recommender
    # Format 1 stored only the signals' names, and fitted them to each catalog anew.
    fitted = fit_signals(catalog, weights) if metadata.format == 1 else signals_from_state(state)
    return Blend(Signals(recommender, catalog, fitted), weights)


def read_state(model: Snapshot) -> ModelState:
    with (StoredPath(model.path) / read_metadata(model).files).fetched() as local:
        documents = {file.stem: file.read_text("utf-8") for file in local.glob("*.json")}
        return ModelState(load_file(local / _WEIGHTS), documents)
