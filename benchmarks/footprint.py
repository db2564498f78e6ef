"""Run a command, then print its wall time and the peak memory of its whole process tree (Linux).

python benchmarks/footprint.py thaw backtest ...
"""

import sys
import time
from contextlib import suppress

import psutil


def main(command: list[str]) -> int:
    start, resident, proportional = time.monotonic(), 0, 0
    root = psutil.Popen(command)
    while root.poll() is None:
        sizes = []
        with suppress(psutil.NoSuchProcess):
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.Error):
                    sizes.append(process.memory_full_info())
        resident = max(resident, sum(size.rss for size in sizes))
        proportional = max(proportional, sum(size.pss for size in sizes))
        time.sleep(2)
    print(
        f"{(time.monotonic() - start) / 60:.1f} min; peak memory {proportional / 10**9:.1f} GB, or "
        f"{resident / 10**9:.1f} GB if shared pages count once for each process",
        file=sys.stderr,
    )
    return root.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
