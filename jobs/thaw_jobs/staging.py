"""Input files as Spark can read them: within its reach, UTF-8, and starting at their header."""

import codecs
import shutil
from pathlib import Path
from urllib.parse import unquote

from pyspark.sql import SparkSession

from thaw_core.errors import InputError
from thaw_core.layouts import LINE_BYTES, too_long
from thaw_core.locations import Location
from thaw_core.sources import Group, Source
from thaw_core.storage import S3, StoredPath
from thaw_jobs.session import executors_see, is_local


def staged(spark: SparkSession, source: Source, group: Group, folder: StoredPath) -> list[str]:
    """The paths to read. Files are copied into `folder` only if they cannot be read in place."""
    location, skipped = Location(source.path), group.layout.skipped
    files = group.files or [file.path for file in location.files]
    if location.is_remote:  # Spark has the S3 jars just when the output is there
        is_in_reach = folder.is_remote and source.path.startswith(S3)
        paths = [S3 + file for file in group.files] or [unquote(source.path)]
    else:
        is_in_reach = is_local(spark) or executors_see(spark, files)
        paths = group.files or [source.path]
    if skipped or not is_in_reach:
        folder.remove_folder()
        copies = [_copy(location, file, skipped, folder) for file in files]
        paths = copies if group.files else [folder.text]
    if group.layout.format not in ("parquet", "delta"):
        named = spark.sparkContext.parallelize(list(zip(paths, group.files, strict=True)))
        if faults := named.map(lambda file: text_fault(*file)).filter(bool).collect():
            raise InputError(faults[0])
    return paths


def _copy(location: Location, file: str, skipped: int, folder: StoredPath) -> str:
    name = location.within(file)
    if ".." in Path(name).parts:
        raise InputError(f"{location.name} holds an object named {name}: rename it.")
    copy = folder / (f"{name}.txt" if skipped else name)
    copy.make_parent()
    try:
        with (
            location.open(file, unpack=skipped > 0) as stream,
            copy.system.open_output_stream(copy.key, compression=None) as output,
        ):
            stream.read(skipped)
            shutil.copyfileobj(stream, output, 2**22)
    except OSError as error:
        raise InputError(f"{file} cannot be read to its end ({error}): try again.") from error
    return str(copy)


def text_fault(path: str, name: str) -> str:
    """What is wrong with a file as text, if anything.

    Spark would read other bytes than UTF-8 as U+FFFD, and so merge ids that differ. And it
    would hold a line of any length in memory.
    """
    decoder, lines, open_line = codecs.getincrementaldecoder("utf-8")(), 1, 0
    file = StoredPath(path)
    try:
        with file.system.open_input_stream(file.key) as stream:
            while chunk := stream.read(LINE_BYTES // 8):
                decoder.decode(chunk)
                ends = [end for end in map(chunk.find, b"\n\r") if end >= 0]
                if open_line + min(ends, default=len(chunk)) > LINE_BYTES:
                    return str(too_long(name))
                last = max(map(chunk.rfind, b"\n\r"))
                open_line = len(chunk) - last - 1 + (0 if ends else open_line)
                lines += chunk.count(b"\n")
            decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        line = lines + error.object.count(b"\n", 0, error.start)
        return f"{name} is not UTF-8, as line {line:,} shows: save it as UTF-8."
    except OSError:
        return (
            f"{name} cannot be read to its end, so it may be damaged or cut short: "
            "save or fetch it again."
        )
    return ""
