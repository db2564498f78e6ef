"""Read the tables of a replay or a release into the nightly ranker's own types."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from thaw_core.data.arrays import to_matrix
from thaw_core.data.catalog import Catalog
from thaw_core.data.schemas import RANKERS, TIME
from thaw_core.io import tables
from thaw_core.io.tables import Snapshot
from thaw_core.nightly.attributes import normalized, require_column
from thaw_core.nightly.catalogs import CatalogFeatures
from thaw_core.nightly.parameters import RankerParameters
from thaw_core.nightly.rules import UserValues

_ORDER = [("timestamp", "ascending"), ("user_id", "ascending")]


@dataclass(frozen=True)
class ModelTables:
    """A run's vectors. A baseline has none, and only a blended run has a calibration sample."""

    query_vectors: Snapshot | None = None
    item_vectors: Snapshot | None = None
    calibration: Snapshot | None = None

    def features(self, catalog: Catalog) -> CatalogFeatures:
        vectors = None
        if self.item_vectors:
            for rows in filter(len, tables.dataset(self.item_vectors).to_batches()):
                part = to_matrix(rows["vector"])
                if vectors is None:
                    vectors = np.empty((len(catalog), part.shape[1]), np.float32)
                vectors[rows["item"].to_numpy()] = part
        return CatalogFeatures(
            catalog, vectors, tables.read(self.calibration) if self.calibration else None
        )

    def queries(self, users: pc.Expression) -> NDArray | None:
        """The query vectors, in the order of `read_requests`."""
        if self.query_vectors is None:
            return None
        rows = tables.read(
            self.query_vectors, ["timestamp", "user_id", "vector"], users & ~pc.field("is_probe")
        )
        return to_matrix(rows.sort_by(_ORDER)["vector"])


def users_between(low: float, high: float) -> pc.Expression:
    """The rows of the users whose hash is in this part of [0, 1)."""
    return (pc.field("draw") >= low) & (pc.field("draw") < high)


def read_requests(requests: Snapshot, users: pc.Expression) -> pa.Table:
    columns = ["user_id", "timestamp", "new_items", "new_times", "newly_seen", "targets"]
    return tables.read(requests, columns, users).sort_by(_ORDER)


def read_user_values(
    users: Snapshot | None, columns: list[str], ids: pa.Array | pa.ChunkedArray
) -> dict[str, UserValues]:
    """These users' cells in the columns that rules match. A user whom the file lacks has none."""
    if not users or not columns:
        return {}
    rows = tables.read(users, where=pc.field("user_id").isin(pc.unique(ids))).to_pylist()
    return {row["user_id"]: user_values(row["attributes"], columns) for row in rows}


def user_values(attributes: list[dict[str, str]] | None, columns: list[str]) -> UserValues:
    cells = [(normalized(cell["name"]), cell["value"]) for cell in attributes or ()]
    return tuple(
        tuple(value for name, value in cells if name == column)
        for column in map(normalized, columns)
    )


def require_user_columns(users: Snapshot | None, columns: list[str]) -> None:
    """Raise InputError for a column in which no user has a value."""
    names: set[str] = set()
    for rows in tables.dataset(users).to_batches(["attributes"]) if users and columns else ():
        names.update(
            map(normalized, rows["attributes"].flatten().field("name").unique().to_pylist())
        )
    for column in columns:
        require_column(column, sorted(names), "users file")


def read_statistics(statistics: Snapshot, with_neighbours: bool = True) -> pa.Table:
    """In the order of the refreshes. Neighbours are most of the table, and many runs need none."""
    dataset = tables.dataset(statistics)
    skipped = () if with_neighbours else ("neighbours", "weights", "buyers")
    rows = dataset.to_table([name for name in dataset.schema.names if name not in skipped])
    for name in skipped:
        rows = rows.append_column(name, pa.nulls(len(rows)))
    return rows.sort_by([("refresh", "ascending"), ("item", "ascending")]).combine_chunks()


def first_seen_at(catalog: Catalog, micros: int) -> Catalog:
    """A split's catalog as a first `recommend` would have it, had the log ended at this time."""
    rows = catalog.rows.select([name for name in catalog.rows.column_names if name != "first_seen"])
    return Catalog(rows.append_column("first_seen", pa.repeat(pa.scalar(micros, TIME), len(rows))))


def read_rankers(rankers: Snapshot) -> dict[str, RankerParameters]:
    rows = tables.read(rankers).to_pylist()
    return {row["run"]: RankerParameters.model_validate_json(row["parameters"]) for row in rows}


def ranker_rows(rankers: list[RankerParameters]) -> pa.Table:
    rows = [{"run": each.run, "parameters": each.model_dump_json()} for each in rankers]
    return pa.Table.from_pylist(rows, RANKERS)
