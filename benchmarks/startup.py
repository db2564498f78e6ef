"""Time `thaw --help`, and a command with nothing left to do, against Python's own start.

python benchmarks/startup.py COMMAND...     such as: demo --out s3://thaw/demo --config FILE

The command is first run once to its end.
"""

import subprocess
import sys
import time
from statistics import median

TRIES = 5


def seconds(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - started


def main(command: list[str]) -> None:
    subprocess.run([sys.executable, "-m", "thaw", *command], check=True, stdout=subprocess.DEVNULL)
    ways = {
        "python -c pass": ["-c", "pass"],
        "thaw --help": ["-m", "thaw", "--help"],
        f"thaw {command[0]}, with nothing to do": ["-m", "thaw", *command],
    }
    found = {name: median(seconds(*way) for _ in range(TRIES)) for name, way in ways.items()}
    for name, took in found.items():
        print(f"{name} | {took:.2f} s | {took / found['python -c pass']:.0f} times Python's start")


if __name__ == "__main__":
    main(sys.argv[1:])
