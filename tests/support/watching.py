"""Run a command and watch every process that it starts."""

import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address

import psutil


@dataclass
class Watched:
    code: int | None = None
    out: str = ""
    err: str = ""
    processes: set = field(default_factory=set)
    addresses: set = field(default_factory=set)
    """Every address that one of the processes listened on or was connected to."""

    @property
    def survivors(self):
        alive = []
        for process in self.processes:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        return alive

    @property
    def outside_loopback(self):
        plain = (getattr(ip, "ipv4_mapped", None) or ip for ip in map(ip_address, self.addresses))
        return {ip for ip in plain if not ip.is_loopback}


def named(processes, name):
    """Return the processes whose command line contains `name`."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            if name in " ".join(process.cmdline()):
                found.append(process)
    return found


def watch(command, meddle=lambda root, processes: None, **options):
    """Run a command to its end, and record its processes, their sockets and its output.

    `meddle(command, children)` is called twice a second, until it returns something true.
    """
    watched, has_meddled = Watched(), False
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        root = subprocess.Popen(list(map(str, command)), stdout=out, stderr=err, **options)
        try:
            while root.poll() is None:
                processes = psutil.Process(root.pid).children(recursive=True)
                watched.processes.update(processes)
                pids = {process.pid for process in processes}
                for socket in psutil.net_connections("inet"):
                    if socket.pid in pids and socket.status != psutil.CONN_CLOSE:
                        watched.addresses.update(
                            end.ip for end in (socket.laddr, socket.raddr) if end
                        )
                has_meddled = has_meddled or meddle(root, processes)
                time.sleep(0.5)
        finally:
            root.kill()
        out.seek(0), err.seek(0)
        watched.code, watched.out, watched.err = root.wait(), out.read(), err.read()
    return watched
