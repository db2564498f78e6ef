"""The lock of a folder on S3, which has no locks: a file that its holder keeps writing again.

Each contender writes its own file and then lists them all. S3 shows a write to every later
listing, so of two that overlap at least one sees the other, and steps back.
"""

import random
import threading
import time
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Self
from uuid import uuid4

from filelock import FileLock, Timeout

from thaw_core.errors import StageError
from thaw_core.io.storage import StoredPath

RENEW_SECONDS = 5
EXPIRY_SECONDS = 90


class Lease:
    """Entering raises `Timeout` if another holder is alive."""

    def __init__(self, folder: StoredPath) -> None:
        self.folder, self._ended, self._is_lost = folder, threading.Event(), False

    def __enter__(self) -> Self:
        try:
            first_seen: dict[str, float] = {}
            while rivals := self._contend():
                if any(first_seen.setdefault(name, at) != at for name, at in rivals.items()):
                    raise Timeout(self.folder.text)
                time.sleep(random.uniform(0.1, 0.3) * RENEW_SECONDS)
        except BaseException:
            self._release()
            raise
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self._renewer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._renewer.join()
        self._release()

    def check(self) -> None:
        if self._is_lost or time.time() - self._renewed > EXPIRY_SECONDS - RENEW_SECONDS:
            self._is_lost = True
            raise StageError(
                f"The lock in {self.folder} could not be renewed, so another command may have "
                "taken over: check the store, and run the command again."
            )

    @property
    def is_held(self) -> bool:
        """By this machine's clock, so only for showing."""
        return any(
            time.time() - file.mtime_ns / 10**9 < EXPIRY_SECONDS and not _died_here(file.base_name)
            for file in self.folder.entries()
        )

    def _contend(self) -> dict[str, float]:
        """The live rivals, and when each last wrote. With none, the lease is held."""
        # A new name for each try, or a rival would take the second for a renewal.
        self.mine, self._renewed = self.folder / uuid4().hex, time.time()
        self._pulse = FileLock(_pulse_file(self.mine.name), thread_local=False)
        self._pulse.acquire()
        self.mine.write("")
        rivals = {file.base_name: file.mtime_ns / 10**9 for file in self.folder.entries()}
        now = rivals.pop(self.mine.name)  # by the store's own clock
        for name in [n for n, at in rivals.items() if now - at > EXPIRY_SECONDS or _died_here(n)]:
            (self.folder / name).remove()
            _pulse_file(name).unlink(missing_ok=True)
            del rivals[name]
        if rivals:
            self._release()
        return rivals

    def _renew(self) -> None:
        while not self._ended.wait(RENEW_SECONDS) and not self._is_lost:
            with suppress(OSError, StageError):
                began = time.time()
                self._is_lost |= not self.mine.exists()
                self.check()
                self.mine.write("")
                self.check()
                self._renewed = began

    def _release(self) -> None:
        with suppress(OSError):  # it then expires, and on this machine at once
            self.mine.remove()
            _pulse_file(self.mine.name).unlink()
        self._pulse.release()


def _pulse_file(name: str) -> Path:
    """A local file that a holder keeps locked, which ends with its process however that ends."""
    return Path(gettempdir(), f"thaw-lease-{name}")


def _died_here(name: str) -> bool:
    with suppress(OSError):
        if _pulse_file(name).exists():
            with FileLock(_pulse_file(name)).acquire(blocking=False):
                return True
    return False
