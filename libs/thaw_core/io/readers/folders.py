"""Finds the data files in a folder, their formats, and the partition values in their paths."""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from urllib.parse import unquote

from pyarrow import fs

from thaw_core.errors import InputError
from thaw_core.io.layouts import Format
from thaw_core.io.readers.lines import CODECS
from thaw_core.io.storage import StoredPath

_FORMATS: dict[str, Format] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".dat", ".inter", ".item"], "csv"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json"),
    ".parquet": "parquet",
}
_FIXES = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "a workbook: save it as CSV (UTF-8)"),
    **dict.fromkeys([".zip", ".7z", ".rar", ".tar", ".tgz", ".xz"], "an archive: unpack it"),
    **dict.fromkeys(
        [".avro", ".orc", ".feather", ".arrow", ".pkl", ".xml", ".db", ".sqlite", ".pdf"],
        "in a format that thaw does not read: export it as Parquet or CSV",
    ),
}
# Such as .DS_Store, _SUCCESS and _temporary/, but neither _day=1/ nor _january.csv.
_SIDE_FILE = re.compile(
    r"(^|/)(\.|~\$|_[^/=]*/|_(?![^/]*(=|\.(csv|tsv|jsonl|parquet)\b)))"
    r"|(^|/)(readme[^/]*|licen[cs]e(\.txt)?|[^/]*manifest(\.json)?|thumbs\.db|desktop\.ini)$"
    r"|\.(crc|md5|sha256)$|_\$folder\$$",
    re.IGNORECASE,
)


def data_files(location: StoredPath) -> list[fs.FileInfo]:
    """List the data files, without manifests and the like. A file given by name always counts."""
    return [
        file
        for file in location.files
        if file.path == location.base or not _SIDE_FILE.search(location.relative(file.path))
    ]


def require_no_table(location: StoredPath, files: list[fs.FileInfo]) -> None:
    """Raise InputError if Parquet files belong to a Delta or Hudi table.

    Such files still hold the table's deleted rows.
    """
    paths = (PurePosixPath(file.path) for file in files if file.extension == "parquet")
    for folder in sorted({folder for path in paths for folder in path.parents if folder.name}):
        with suppress(OSError):  # the credentials may not allow reading above the input
            logs = location.input_system.get_file_info(
                [f"{folder}/_delta_log", f"{folder}/.hoodie"]
            )
            is_delta, is_hudi = (log.type == fs.FileType.Directory for log in logs)
            if is_delta or is_hudi:
                fix = "give that folder itself" if is_delta else "export the table as Parquet"
                raise InputError(
                    f"{location.text} has files of the {'Delta' if is_delta else 'Hudi'} table "
                    f"{folder}, which still hold deleted rows: {fix}."
                )


def format_suffix(path: str) -> str:
    """Return the suffix that tells the format: `.csv` for log.csv.gz."""
    name = PurePosixPath(path.lower())
    return (name.with_suffix("") if name.suffix in CODECS else name).suffix


def format_of(location: StoredPath, path: str) -> Format:
    """Tell a file's format by its suffix or first bytes. Raise InputError if unsupported."""
    suffix = format_suffix(path)
    if suffix in _FORMATS:
        return _FORMATS[suffix]
    if suffix in _FIXES:
        other = "" if path == location.base else ", or give a glob that leaves it out"
        raise InputError(f"{path} is {_FIXES[suffix]}{other}.")
    with location.open(path, decompress=False) as stream:
        if stream.read(4) == b"PAR1":  # Hive and Athena give their files no suffix
            return "parquet"
    raise InputError(
        f"The format of {path} is unknown: if it is CSV or JSON Lines, end its name in .csv or "
        ".jsonl (and .gz if it is gzipped), or else give a glob that leaves it out."
    )


def partitions_of(path: str) -> dict[str, str | None]:
    """Parse the Hive-style partitions in a file's path, such as day=2024-01-31/."""
    pairs = (name.partition("=") for name in PurePosixPath(path).parent.parts if "=" in name)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, _, value in pairs
    }
