"""Reads a text file's lines, with limits that keep time and memory proportional to its size."""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePosixPath

import pyarrow as pa

from thaw_core.errors import InputError
from thaw_core.io.storage import StoredPath

LINE_LENGTH = 2**23
"""The longest line that thaw reads."""
MAX_EXPANSION = 250
"""The largest allowed compression ratio. Real logs reach a fifth of it."""
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def _decompress(raw: io.BufferedReader, path: str) -> io.BufferedReader:
    codec = CODECS.get(PurePosixPath(path).suffix.lower())
    return pa.CompressedInputStream(raw, codec) if codec else raw


def encoding_error(path: str, line: int) -> InputError:
    return InputError(
        f"{path} is not UTF-8, as line {line:,} shows: save it as UTF-8, which a spreadsheet calls "
        "'CSV UTF-8', or convert it with iconv."
    )


def read_start(location: StoredPath, path: str, size: int) -> bytes:
    """Return the first `size` bytes, decompressed. Raise InputError if they expand too much."""
    with location.open_seekable(path) as raw:
        head = raw.read(LINE_LENGTH // MAX_EXPANSION)
        with suppress(OSError):  # a normal file's head runs out before the limit
            if len(_decompress(pa.BufferReader(head), path).read(LINE_LENGTH)) == LINE_LENGTH:
                raise _expansion_error(path)
        raw.seek(0)
        return _decompress(raw, path).read(size)


def read_lines(location: StoredPath, path: str) -> Iterator[str]:
    """Yield each line with its ending, which may be LF, CRLF or CR.

    Raise InputError if the file is not UTF-8, has too long a line, or expands too much.
    """
    number = length = allowed = 0
    # On an object store each read is a request.
    with io.BufferedReader(location.open_seekable(path), 2**22) as raw:
        text = io.TextIOWrapper(_decompress(raw, path), "utf-8-sig", newline="")
        try:
            for number, line in enumerate(iter(partial(text.readline, LINE_LENGTH + 2), ""), 1):
                if (size := len(line)) > LINE_LENGTH + 1:
                    raise InputError(
                        f"Line {number:,} of {path} has more than {LINE_LENGTH // 2**20} MB, which "
                        "is thaw's limit: save it with one row on each line, and without columns "
                        "that hold whole files."
                    )
                length += size
                if length > allowed and length > (allowed := _max_length(raw)):
                    raise _expansion_error(path)
                yield line
        except UnicodeDecodeError as error:
            line_breaks = error.object.count(b"\n", 0, error.start)
            raise encoding_error(path, number + line_breaks + 1) from None


def _max_length(raw: io.BufferedReader) -> int:
    """Return how much text the bytes read so far may expand to."""
    return max(LINE_LENGTH, MAX_EXPANSION * raw.tell())


def _expansion_error(path: str) -> InputError:
    return InputError(
        f"{path} unpacks to more than {MAX_EXPANSION} times its size, which is thaw's limit: "
        "check that it holds real rows, and if so give it unpacked."
    )
