"""A text file's lines, within limits that keep time and memory in proportion to its size."""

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
"""How far a compressed file may unpack. Real logs reach a fifth of that."""
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


def _unpacked(raw: io.BufferedReader, path: str) -> io.BufferedReader:
    codec = CODECS.get(PurePosixPath(path).suffix.lower())
    return pa.CompressedInputStream(raw, codec) if codec else raw


def not_utf8(path: str, line: int) -> InputError:
    return InputError(
        f"{path} is not UTF-8, as line {line:,} shows: save it as UTF-8, which a spreadsheet calls "
        "'CSV UTF-8', or convert it with iconv."
    )


def read_start(location: StoredPath, path: str, size: int) -> bytes:
    """Give the first bytes of the text. Raise now if the file's start unpacks too far."""
    with location.open_seekable(path) as raw:
        head = raw.read(LINE_LENGTH // MAX_EXPANSION)
        with suppress(OSError):  # a usual file's head ends sooner
            if len(_unpacked(pa.BufferReader(head), path).read(LINE_LENGTH)) == LINE_LENGTH:
                raise _too_packed(path)
        raw.seek(0)
        return _unpacked(raw, path).read(size)


def read_lines(location: StoredPath, path: str) -> Iterator[str]:
    """Each line with its end, which may be LF, CRLF or CR."""
    number = length = allowed = 0
    # On an object store each read is a request.
    with io.BufferedReader(location.open_seekable(path), 2**22) as raw:
        text = io.TextIOWrapper(_unpacked(raw, path), "utf-8-sig", newline="")
        try:
            for number, line in enumerate(iter(partial(text.readline, LINE_LENGTH + 2), ""), 1):
                if (size := len(line)) > LINE_LENGTH + 1:
                    raise InputError(
                        f"Line {number:,} of {path} has more than {LINE_LENGTH // 2**20} MB, which "
                        "is thaw's limit: save it with one row on each line, and without columns "
                        "that hold whole files."
                    )
                length += size
                if length > allowed and length > (allowed := _allowance(raw)):
                    raise _too_packed(path)
                yield line
        except UnicodeDecodeError as error:
            line_breaks = error.object.count(b"\n", 0, error.start)
            raise not_utf8(path, number + line_breaks + 1) from None


def _allowance(raw: io.BufferedReader) -> int:
    return max(LINE_LENGTH, MAX_EXPANSION * raw.tell())


def _too_packed(path: str) -> InputError:
    return InputError(
        f"{path} unpacks to more than {MAX_EXPANSION} times its size, which is thaw's limit: "
        "check that it holds real rows, and if so give it unpacked."
    )
