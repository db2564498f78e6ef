"""A trained model on disk: safetensors and JSON, so that nothing is ever unpickled.

The `model` table has one row, the card. The files lie in a folder inside the table's, which
the card names. They are written first, so a committed model is whole.
"""

import json
from pathlib import Path

import pyarrow as pa
from safetensors.torch import load_file, save_file
from torch import Tensor

from thaw_core.data.catalog import Catalog
from thaw_core.io.storage import StoredPath
from thaw_core.io.tables import Snapshot
from thaw_core.models.blend import Blend, Signals, fit_signals
from thaw_core.models.metadata import ModelMetadata
from thaw_core.models.recommender import Popular, Recommender, SimilarToHistory
from thaw_core.models.signals import SIGNALS, Signal
from thaw_core.models.trained import Trained, Vocabulary, new_backbone
from thaw_core.settings.runs import RUNS
from thaw_core.stages.specs.training import TrainTask
from thaw_core.store.metadata import read_metadata


def save(
    task: TrainTask, card: ModelMetadata, weights: dict[str, Tensor], vocabulary: Vocabulary
) -> None:
    folder = StoredPath(task.outputs.model.path) / card.files
    with (folder / "weights.safetensors").drafted() as draft:
        save_file(weights, draft)
    (folder / "vocabulary.json").write(vocabulary.model_dump_json())
    if card.choice.blend:
        fitted = fit_signals(Catalog(task.inputs.catalog.read()), card.choice.blend)
        (folder / "signals.json").write(json.dumps({s.name: s.model_dump() for s in fitted}))
    task.outputs.model.write(pa.table({"run": [card.run], "card": [card.model_dump_json()]}))


def load(
    name: str,
    model: Snapshot | None,
    catalog: Catalog,
    device: str = "cpu",
    *,
    blended: bool = True,
) -> Recommender:
    """A run's recommender. `model` is its table, if it is trained.

    It computes in float64, so that after rounding to float32 a query's vector does not depend
    on which other queries shared its batch. With `blended=False`, a blended run gives its backbone.
    """
    run = RUNS[name]
    if run.model == "popular":
        return Popular(catalog)
    if run.model == "text-history":
        return SimilarToHistory(catalog.text_vectors)
    assert model
    card = read_metadata(model)
    with (StoredPath(model.path) / card.files).fetched() as folder:
        vocabulary = Vocabulary.model_validate_json((folder / "vocabulary.json").read_bytes())
        backbone = new_backbone(run, catalog, vocabulary, card.max_history, card.settings)
        backbone.load_state_dict(load_file(folder / "weights.safetensors"))
        trained = Trained(backbone.double().to(device), vocabulary, catalog)
        if not blended or not (weights := card.choice.blend):
            return trained
        # Format 1 stored only the signals' names, and fitted them to each catalog anew.
        fitted = fit_signals(catalog, weights) if card.format == 1 else _read_signals(folder)
    return Blend(Signals(trained, catalog, fitted), weights)


def _read_signals(folder: Path) -> list[Signal]:
    stored = json.loads((folder / "signals.json").read_bytes())
    return [SIGNALS[name](**fields) for name, fields in stored.items()]
