"""Measure how the time of ingest, split and sample, and the drivers' memory, grow with the log.

python benchmarks/growth.py [SMALL_EVENTS LARGE_EVENTS]

The logs are generated: by default 2 and 20 million events, as monthly CSV files, on 200,000 items.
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

ITEMS, EVENTS_PER_USER, MONTHS, MONTH_SECONDS = 200_000, 20, 12, 30 * 86400
STAGES = ("ingest", "split", "sample")


def generate(folder: Path, events: int) -> None:
    """Write a log and a catalog. Activity has long tails, and new items appear each month."""
    rng, users = np.random.default_rng(0), events // EVENTS_PER_USER
    titles = [f"Product {n} of kind {n % 997}" for n in range(ITEMS)]
    catalog = pa.table({"item_id": np.arange(ITEMS), "title": titles})
    pyarrow.csv.write_csv(catalog, folder / "items.csv")
    (folder / "log").mkdir()
    for month in range(MONTHS):
        count, on_sale = events // MONTHS, ITEMS * (MONTHS + 1 + month) // (2 * MONTHS)
        rows = {
            "user_id": (users * rng.random(count) ** 2).astype(int),
            "item_id": (on_sale * rng.random(count) ** 3).astype(int),
            "timestamp": 1_700_000_000
            + month * MONTH_SECONDS
            + rng.integers(0, MONTH_SECONDS, count),
        }
        pyarrow.csv.write_csv(pa.table(rows), folder / f"log/{month:02}.csv")


def run(folder: Path) -> None:
    settings, out = settings_from({"profile": "cpu", "runs": ["sasrec-aug"]}), folder / "out"
    sources = inputs.describe(folder / "log", folder / "items.csv", settings, out)
    plan = backtest_plan(settings, sources)
    plan.steps = plan.needed_for(lambda step: step.stage in STAGES)
    with session.open_session(out, quiet=False) as work:
        work.run(plan)


def measure(events: int) -> dict[str, float]:
    """Run the three stages on a log of this size. Return their seconds and peak memory."""
    with TemporaryDirectory() as temp:
        generate(Path(temp), events)
        child = multiprocessing.get_context("spawn").Process(target=run, args=(Path(temp),))
        child.start()
        peaks: dict[str, float] = {}
        while child.is_alive():
            with suppress(psutil.Error, OSError, ValueError):
                peaks |= peak_memory(psutil.Process(child.pid))
            time.sleep(1)
        if child.exitcode:
            sys.exit(child.exitcode)
        seconds = Counter[str]()
        for label, took in timings.read(Workspace(Path(temp, "out"))).items():
            seconds[f"{label.split()[0]}, seconds"] += took
    return {**seconds, "all three, seconds": seconds.total(), **peaks}


def peak_memory(command: psutil.Process) -> dict[str, float]:
    """Return the peak resident MB of the command, Spark's Python driver and the JVM."""
    (python,) = (each for each in command.children() if "thaw_jobs" in each.cmdline())
    (java,) = (each for each in python.children() if each.name() == "java")
    named = {"the command": command, "Spark's Python driver": python, "Spark's JVM": java}
    return {
        f"{name}, peak MB": int(found[1]) / 1024
        for name, process in named.items()
        if (found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()))
    }


def main(small: int = 2_000_000, large: int = 20_000_000) -> None:
    before, after = measure(small), measure(large)
    print(f"| {small:,} events | {large:,} events | ratio")
    for name, value in before.items():
        print(f"{name} | {value:,.0f} | {after[name]:,.0f} | {after[name] / value:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
