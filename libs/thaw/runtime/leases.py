"""Lock a folder on S3, which has no locks, with a lease: a file that its holder keeps rewriting.

Each contender writes its own file and then lists all of them. S3 shows a write to every later
listing, so if two contenders overlap, at least one sees the other and backs off.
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
    """A context manager that holds the lease. Entering raises `Timeout` if a holder is alive."""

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
        """Raise StageError if the lease was not renewed in time, and so may have been taken."""
        if self._is_lost or time.time() - self._renewed > EXPIRY_SECONDS - RENEW_SECONDS:
            self._is_lost = True
            raise StageError(
                f"The lock in {self.folder} could not be renewed, so another command may have "
                "taken over: check the store, and run the command again."
            )

    @property
    def is_held(self) -> bool:
        """Whether some process holds it. It trusts the local clock, so it is only for display."""
        return any(
            time.time() - file.mtime_ns / 10**9 < EXPIRY_SECONDS
            and not _has_died_locally(file.base_name)
            for file in self.folder.entries()
        )

    def _contend(self) -> dict[str, float]:
        """Try to take the lease. Return each live rival's last write time, or {} on success."""
        # Each try has a new name, or a rival would mistake the second try for a renewal.
        self.own_file, self._renewed = self.folder / uuid4().hex, time.time()
        self._liveness = FileLock(_liveness_file(self.own_file.name), thread_local=False)
        self._liveness.acquire()
        self.own_file.write("")
        rivals = {file.base_name: file.mtime_ns / 10**9 for file in self.folder.entries()}
        now = rivals.pop(self.own_file.name)  # by the store's own clock
        dead = [n for n, at in rivals.items() if now - at > EXPIRY_SECONDS or _has_died_locally(n)]
        for name in dead:
            (self.folder / name).remove()
            _liveness_file(name).unlink(missing_ok=True)
            del rivals[name]
        if rivals:
            self._release()
        return rivals

    def _renew(self) -> None:
        while not self._ended.wait(RENEW_SECONDS) and not self._is_lost:
            with suppress(OSError, StageError):
                began = time.time()
                self._is_lost |= not self.own_file.exists()
                self.check()
                self.own_file.write("")
                self.check()
                self._renewed = began

    def _release(self) -> None:
        with suppress(OSError):  # it then expires; on this machine it is free at once
            self.own_file.remove()
            _liveness_file(self.own_file.name).unlink()
        self._liveness.release()


def _liveness_file(name: str) -> Path:
    """A local file that a holder keeps locked. That lock ends with its process, however it ends."""
    return Path(gettempdir(), f"thaw-lease-{name}")


def _has_died_locally(name: str) -> bool:
    """Whether the lease's holder ran on this machine and is dead, so that it need not expire."""
    with suppress(OSError):
        if _liveness_file(name).exists():
            with FileLock(_liveness_file(name)).acquire(blocking=False):
                return True
    return False
