"""Run a command, then print its wall time and the peak memory of its whole process tree.

python benchmarks/footprint.py thaw backtest ...
"""

import sys
import time
from contextlib import suppress

import psutil


def main(command: list[str]) -> int:
    start, peak, most = time.monotonic(), 0, 0
    root = psutil.Popen(command)
    while root.poll() is None:
        sizes = []
        with suppress(psutil.NoSuchProcess):
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.Error):
                    sizes.append(process.memory_info().rss)
        peak, most = max(peak, sum(sizes)), max(most, len(sizes))
        time.sleep(0.5)
    print(
        f"{(time.monotonic() - start) / 60:.1f} min; at most {peak / 10**9:.1f} GB resident, "
        f"summed over up to {most} processes (shared pages count once for each)",
        file=sys.stderr,
    )
    return root.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
