"""Time the same commands with another version of thaw and with this one, one after the other.

python benchmarks/versions.py OTHER_THAW CASE... [--interactions FILE --items FILE]

OTHER_THAW is the other version's `thaw` program. The cases `split` and `backtest` read the files.
Run both versions once before, so that neither is timed while it downloads.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from thaw.synthetic import write_shop

WITHOUT_LLM = 'runs=["popular","text-history","sasrec-id","default-no-llm"]'


def commands(case: str, files: list[str], folder: Path) -> dict[str, list[str]]:
    """The commands of a case, by name and in order, without `--out`."""
    if case == "demo":
        return {"demo": ["demo"]}
    if case == "split":
        return {"backtest --until split": ["backtest", *files, "--until", "split"]}
    if case == "backtest":
        return {"backtest without an LLM": ["backtest", *files, "--set", WITHOUT_LLM]}
    log, items = write_shop(folder)
    events = pd.read_csv(log).sort_values("timestamp")
    events[:-100].to_csv(folder / "past.csv", index=False)
    events[-100:].to_csv(folder / "night.csv", index=False)
    fit = ["--items", str(items), "--set", 'runs=["default-no-llm"]', "--set", "train.epochs=2"]
    return {
        "recommend, small log": ["recommend", "--interactions", f"{folder}/past.csv", *fit],
        "refresh, small log": ["refresh", "--interactions", f"{folder}/night.csv"],
    }


def seconds(command: list[str]) -> float:
    started = time.perf_counter()
    subprocess.run(command, check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("other")
    parser.add_argument("cases", nargs="+", choices=["split", "demo", "backtest", "refresh"])
    parser.add_argument("--interactions")
    parser.add_argument("--items")
    given = parser.parse_args()
    files = ["--interactions", given.interactions, "--items", given.items]
    for case in given.cases:
        with TemporaryDirectory() as temp:
            for name, arguments in commands(case, files, Path(temp)).items():
                other = seconds([given.other, *arguments, "--out", f"{temp}/other"])
                this = seconds([sys.executable, "-m", "thaw", *arguments, "--out", f"{temp}/this"])
                print(f"{name} | {other:.1f} s | {this:.1f} s | {other / this:.2f}", flush=True)


if __name__ == "__main__":
    main()
