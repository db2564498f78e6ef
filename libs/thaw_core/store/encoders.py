"""Store tuned text encoders: a table of one row, which names a folder inside the table's own."""

import pyarrow as pa

from thaw_core.format import FORMAT
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.io.tables import Snapshot
from thaw_core.similarity.tuning.encoder import TextEncoder
from thaw_core.stages.specs.similarity import TuneTask


def save_encoder_files(task: TuneTask, encoder: TextEncoder) -> StoredPath:
    """Save the encoder's files, and return their folder. They count only once committed."""
    folder = StoredPath(task.outputs.encoder.path) / f"_{task.fingerprint}"
    folder.remove_folder()
    with folder.drafted() as draft:
        encoder.save(draft)
    return folder


def commit_encoder(task: TuneTask, folder: StoredPath) -> None:
    """Write the row that names a saved encoder's folder."""
    row = {"format": FORMAT, "method": task.params.method, "files": folder.name}
    task.outputs.encoder.write(pa.Table.from_pylist([row]))


def encoder_folder(table: Snapshot) -> StoredPath:
    """Return the folder of a committed encoder."""
    return StoredPath(table.path) / tables.read(table)["files"][0].as_py()
