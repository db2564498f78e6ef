"""Read a model's metadata, which needs no torch."""

from thaw_core.io import tables
from thaw_core.io.tables import Snapshot
from thaw_core.models.metadata import ModelMetadata


def read_metadata(model: Snapshot) -> ModelMetadata:
    """Read the one row of a `model` table."""
    return ModelMetadata.model_validate_json(tables.read(model)["card"][0].as_py())
