"""Ending an engine's processes."""

import os
import time
from contextlib import suppress

import psutil


def end_session(leader: int) -> None:
    """Kill every process in the session that `leader` began, bar this one, and wait for them.

    Spark's and Ray's workers start process groups of their own, and outlive a killed parent,
    but they all stay in its session.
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
