"""Search every file of a folder for text, with no help from thaw."""

import pyarrow as pa
import pyarrow.parquet as pq


def files_naming(folder, *ids):
    """The files whose name or content has an id. Parquet is decoded, and so is NumPy's UTF-32."""
    needles = [name.encode(encoding) for name in ids for encoding in ("utf-8", "utf-32-le")]
    found = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        name, content = str(path.relative_to(folder)), path.read_bytes()
        if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
            content += str(pq.read_table(pa.BufferReader(content)).to_pydict()).encode()
        if any(needle in content or needle in name.encode() for needle in needles):
            found.append(name)
    return found
