"""Measure how the time and memory of Spark's stages over the log grow with its size.

python benchmarks/growth.py [EVENTS USERS ITEMS]

The logs are generated, as monthly CSV files: one of the given size, by default 2 million events of
100,000 users on 100,000 items, and three with ten times as many events, users or items.
Spark runs in local mode, so one JVM is both driver and executor. It needs Linux.
"""

import multiprocessing
import re
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from thaw.config import settings_from
from thaw.pipelines.backtest import backtest_plan
from thaw.runtime import inputs, session, timings
from thaw.runtime.workspace import Workspace

MONTHS, MONTH_SECONDS = 12, 30 * 86400
STAGES = ("ingest", "split", "sample", "statistics")


def generate(folder: Path, events: int, users: int, items: int) -> None:
    """Write a log and a catalog. Activity has long tails, and new items appear each month."""
    rng = np.random.default_rng(0)
    titles = [f"Product {n} of kind {n % 997}" for n in range(items)]
    catalog = pa.table({"item_id": np.arange(items), "title": titles})
    pyarrow.csv.write_csv(catalog, folder / "items.csv")
    (folder / "log").mkdir()
    for month in range(MONTHS):
        count, on_sale = events // MONTHS, items * (MONTHS + 1 + month) // (2 * MONTHS)
        rows = {
            "user_id": (users * rng.random(count) ** 2).astype(int),
            "item_id": (on_sale * rng.random(count) ** 3).astype(int),
            "timestamp": 1_700_000_000
            + month * MONTH_SECONDS
            + rng.integers(0, MONTH_SECONDS, count),
        }
        pyarrow.csv.write_csv(pa.table(rows), folder / f"log/{month:02}.csv")


def run(folder: Path) -> None:
    settings = settings_from({"profile": "cpu", "runs": ["sasrec-aug", "item-knn"]})
    out = folder / "out"
    sources = inputs.describe(folder / "log", folder / "items.csv", settings, out)
    plan = backtest_plan(settings, sources)
    plan.steps = plan.needed_for(lambda step: step.stage in STAGES)
    with session.open_session(out, quiet=False) as work:
        work.run(plan)


def measure(events: int, users: int, items: int) -> dict[str, float]:
    """Run the stages on a log of this size. Return their seconds and peak memory."""
    with TemporaryDirectory() as temp:
        generate(Path(temp), events, users, items)
        child = multiprocessing.get_context("spawn").Process(target=run, args=(Path(temp),))
        child.start()
        peaks: dict[str, float] = {}
        while child.is_alive():
            with suppress(psutil.Error, OSError, ValueError):
                for name, size in peak_memory(psutil.Process(child.pid)):
                    peaks[name] = max(size, peaks.get(name, 0))
            time.sleep(1)
        if child.exitcode:
            sys.exit(child.exitcode)
        seconds = Counter[str]()
        for label, took in timings.read(Workspace(Path(temp, "out"))).items():
            seconds[f"{label.split()[0]}, seconds"] += took
    return {**seconds, "all, seconds": seconds.total(), **peaks}


def peak_memory(command: psutil.Process) -> list[tuple[str, float]]:
    """Return the peak resident MB of the command, and of Spark's driver, JVM and workers."""
    (python,) = (each for each in command.children() if "thaw_jobs" in each.cmdline())
    (java,) = (each for each in python.children() if each.name() == "java")
    named = [("the command", command), ("Spark's Python driver", python), ("Spark's JVM", java)]
    named += [("the largest Python worker", each) for each in java.children(recursive=True)]
    return [
        (f"{name}, peak MB", int(found[1]) / 1024)
        for name, process in named
        if (found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()))
    ]


def main(events: int = 2_000_000, users: int = 100_000, items: int = 100_000) -> None:
    size = {"events": events, "users": users, "items": items}
    first, larger = measure(**size), [measure(**size | {name: 10 * size[name]}) for name in size]
    print("|", ", ".join(f"{n:,} {name}" for name, n in size.items()), end=" | ")
    print(*(f"ten times the {name}" for name in size), sep=" | ")
    for name, value in first.items():
        cells = (f"{each[name]:,.0f} ({each[name] / value:.1f}x)" for each in larger)
        print(name, f"{value:,.0f}", *cells, sep=" | ")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
