"""Read a split's catalog into memory."""

from thaw_core.data.catalog import Catalog
from thaw_core.io import tables
from thaw_core.io.tables import Snapshot


def read_catalog(catalog: Snapshot, text_vectors: Snapshot | None = None) -> Catalog:
    """Read a `catalog` table in item order, with the text vectors if a model needs them."""
    rows = tables.read(catalog).sort_by("item")
    return Catalog(rows, tables.dataset(text_vectors) if text_vectors else None)
