"""Ending an engine's processes."""

import os
import time
from contextlib import suppress

import psutil


def end_session(leader: int) -> None:
    """Kill every other process in the Unix session of `leader`, and wait until they are gone.

    Spark's and Ray's workers start process groups of their own and survive a killed parent, but
    they all stay in its session.
    """
    while members := [pid for pid in psutil.pids() if _is_member(pid, leader)]:
        for pid in members:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
        time.sleep(0.05)


def _is_member(pid: int, leader: int) -> bool:
    try:
        inside = pid != os.getpid() and os.getsid(pid) == leader
        return inside and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False
