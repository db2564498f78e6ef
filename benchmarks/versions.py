"""Time the same commands with another version of thaw and with this one, one after the other.

python benchmarks/versions.py OTHER_THAW CASE... [--interactions FILE --items FILE]

OTHER_THAW is the other version's `thaw` program. `split`, `backtest` and `default` read the files.
Run both versions once before, so that neither is timed while it downloads.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from large_catalog import generate

from thaw.runtime import timings
from thaw.runtime.workspace import Workspace
from thaw.synthetic import write_shop

CASES = ("split", "demo", "backtest", "default", "refresh", "large-refresh")
WITHOUT_LLM = 'runs=["popular","text-history","sasrec-id","default-no-llm"]'


def commands(case: str, files: list[str], folder: Path) -> dict[str, list[str]]:
    """The commands of a case, by name and in order, without `--out`."""
    if case == "demo":
        return {"demo": ["demo"]}
    if case == "split":
        return {"backtest --until split": ["backtest", *files, "--until", "split"]}
    if case == "backtest":
        return {"backtest without an LLM": ["backtest", *files, "--set", WITHOUT_LLM]}
    if case == "default":
        return {"backtest": ["backtest", *files]}
    if case == "refresh":
        log, items = write_shop(folder)
        events = pd.read_csv(log).sort_values("timestamp")
        events[:-100].to_parquet(folder / "past.parquet")
        events[-100:].to_parquet(folder / "night.parquet")
        size, fit = "small log", ['--set=runs=["default-no-llm"]', "--set=train.epochs=2"]
    else:
        generate(folder, items=10_000, users=200_000, events=20_000_000)
        items = folder / "items.parquet"
        size, fit = "20 million events", ['--set=runs=["text-history"]']
    past, night = (
        ["--interactions", f"{folder}/{name}.parquet", "--items", str(items)]
        for name in ("past", "night")
    )
    return {
        f"recommend, {size}": ["recommend", *past, *fit],
        f"refresh, {size}": ["refresh", *night],
    }


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def llm_seconds(out: Path) -> float:
    steps = timings.read(Workspace(out))
    return sum(took for step, took in steps.items() if step.startswith(("audit", "judge")))


def show(name: str, other: float, this: float) -> None:
    print(f"{name} | {other:.1f} s | {this:.1f} s | {other / this:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("other")
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--interactions")
    parser.add_argument("--items")
    given = parser.parse_args()
    files = ["--interactions", given.interactions, "--items", given.items]
    for case in given.cases:
        with TemporaryDirectory() as temp:
            for name, arguments in commands(case, files, Path(temp)).items():
                other = seconds([given.other, *arguments, "--out", f"{temp}/other"])
                this = seconds([sys.executable, "-m", "thaw", *arguments, "--out", f"{temp}/this"])
                show(name, other, this)
            if case == "default":
                show(
                    "its audit and judge", *(llm_seconds(Path(temp, n)) for n in ("other", "this"))
                )


if __name__ == "__main__":
    main()
