"""Saves a DataFrame or Arrow table in the output folder, so that ingest can read it as a file."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from thaw.runtime.workspace import Workspace
from thaw_core.errors import InputError
from thaw_core.io.readers import attribute_cells
from thaw_core.io.readers.batches import as_strings
from thaw_core.io.readers.columns import Kind, deduplicate_names, match_columns
from thaw_core.io.readers.typed_files import column_paths, plain_columns
from thaw_core.settings import Ingest

FOLDER = "given"


def save(
    kind: Kind,
    frame: pd.DataFrame | pa.Table,
    settings: Ingest,
    needed: Sequence[str],
    out: str | Path,
) -> str:
    """Write the columns that thaw uses to a Parquet file named by its hash, and return its path.

    Raise InputError, before writing anything, if a `needed` column is missing.
    """
    rows = _from_pandas(frame) if isinstance(frame, pd.DataFrame) else pa.table(frame)
    rows = rows.rename_columns(deduplicate_names(rows.column_names))
    paths = column_paths(rows.schema)
    found = match_columns(kind, f"The table of {kind}", list(paths), settings.columns, needed)
    used = {paths[name][0] for name in found.values()}
    used.update(attribute_cells.choose(kind, plain_columns(rows.schema), found, settings))
    sink = pa.BufferOutputStream()
    pq.write_table(rows.select(sorted(used)), sink)
    content, workspace = sink.getvalue(), Workspace.create(out)
    file = workspace.path / FOLDER / f"{kind}-{hashlib.sha256(content).hexdigest()[:24]}.parquet"
    _remove_unplanned(workspace, kind)
    file.write(content)
    return file.text


def _from_pandas(frame: pd.DataFrame) -> pa.Table:
    """Convert a DataFrame to Arrow. A named index becomes a column."""
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(levels) if levels else frame
    columns = [_column(values) for _, values in frame.items()]
    return pa.table(columns, names=list(map(str, frame.columns)))


def _column(values: pd.Series) -> pa.Array:
    """Convert a column to Arrow, with Python objects as text.

    Arrow would refuse 7 beside "x", and would round a long id beside 7.5.
    """
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.astype(object)
    if values.dtype != object and not isinstance(values.dtype, pd.PeriodDtype):
        with suppress(pa.ArrowException, TypeError):
            return pa.array(values, from_pandas=True)
    with suppress(pa.ArrowException, TypeError, UnicodeError):
        if pd.api.types.infer_dtype(values) == "string":
            return pa.array(values, pa.string(), from_pandas=True)
    cells = values.astype(object).where(values.notna(), None)
    return as_strings(cell.tolist() if hasattr(cell, "tolist") else cell for cell in cells)


def _remove_unplanned(workspace: Workspace, kind: Kind) -> None:
    """Delete the files that earlier calls saved, unless a stored plan still reads them."""
    with suppress(InputError):  # there is no plan yet
        planned = {s.path for plan in workspace.plans.values() for s in plan.sources.values()}
        for entry in () if workspace.is_busy else (workspace.path / FOLDER).entries():
            file = workspace.path / FOLDER / entry.base_name
            if entry.base_name.startswith(kind) and file.text not in planned:
                file.remove()
