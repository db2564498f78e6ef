"""Fit, refresh and load a shop with a large catalog, and compare its index with exact lists.

python benchmarks/large_catalog.py FOLDER [--items N] [--set SETTING=VALUE]...

By default it has a million items, 200,000 users and 5 million events. Titles repeat: 8,000 are
distinct. Each user buys mostly within two of 400 kinds of product, by a power law. It needs Linux.
"""

import argparse
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil

import thaw
from thaw.serving.opening import open_releases
from thaw_core.nightly.history import MAX_BATCH, MIN_BATCH

THINGS = """lamp tent mug knife sock kettle chair rug pan towel
bag hat clock vase desk drill ball pen comb bowl"""
STYLES = """oak steel wool glass cotton bamboo copper marble leather linen
clay silk rubber granite velvet brass cork felt denim tin"""
COLOURS = "red blue green black white grey pink yellow brown purple"
START, DAY, DAYS = 1_700_000_000, 86400, 360


def generate(folder: Path, items: int, users: int, events: int) -> None:
    import pandas as pd

    rng = np.random.default_rng(0)
    kinds = [f"{style} {thing}" for style, thing in product(STYLES.split(), THINGS.split())]
    titles = [
        f"{kind}, {colour}, {size}"
        for colour, size, kind in product(COLOURS.split(), ("small", "large"), kinds)
    ]
    each = items // len(kinds)  # an item's kind is its number modulo the kinds
    launches = START + (np.arange(items) // len(kinds) / each * 2 - 1) * DAYS * DAY
    catalog = {
        "item_id": np.arange(items),
        "title": np.resize(titles, items),
        "launched_at": launches.astype(int),
    }
    pd.DataFrame(catalog).to_parquet(folder / "items.parquet")
    who, times = (users * rng.random(events) ** 1.5).astype(int), rng.random(events)
    liked = rng.integers(len(kinds), size=(users, 2))[who, rng.integers(2, size=events)]
    kind = np.where(rng.random(events) < 0.85, liked, rng.integers(len(kinds), size=events))
    # The latest launches and a few old favourites sell most.
    place = rng.random(events) ** 3
    place = np.where(rng.random(events) < 0.5, place, 1 - place) * (each * (1 + times) / 2 - 1)
    rows = {"user_id": who, "item_id": place.astype(int) * len(kinds) + kind}
    log = pd.DataFrame(rows | {"timestamp": START + (times * DAYS * DAY).astype(int)})
    is_past = log.timestamp < START + (DAYS - 1) * DAY
    log[is_past].to_parquet(folder / "past.parquet")
    log[~is_past].to_parquet(folder / "night.parquet")


def measure_loader(out: Path) -> None:
    before, started = psutil.Process().memory_info().rss, time.perf_counter()
    model = thaw.load(out)
    print(f"thaw.load: {time.perf_counter() - started:.2f} s")
    release, _ = open_releases(out)
    bundle, shard = release.bundle, release.shards[0]
    ids, size = bundle.items.features.ids, bundle.items.features.size
    rows, took = np.random.default_rng(1).permutation(len(shard.ids))[:1024], []
    for row in rows:
        history, times = [ids[item] for item in shard.items[row]], shard.times[row]
        started = time.perf_counter()
        model.recommend(history, times=times)
        took.append(1000 * (time.perf_counter() - started))
    print(
        "recommend: {:.1f} ms at the median, {:.1f} at the 99th percentile".format(
            *np.percentile(took, [50, 99])
        )
    )
    files = sum(
        file.stat().st_size
        for file in max(
            (out / "tables/released").glob("bundle-*"), key=lambda path: path.stat().st_mtime
        ).rglob("*")
    )
    resident = psutil.Process().memory_info().rss - before
    print(
        f"bytes for each item: {resident / size:,.0f} resident, {files / size:,.0f} if all is read"
    )
    lists, speeds = [], []
    for is_exact, count, step in ((True, 512, MIN_BATCH), (False, 1024, MAX_BATCH // 4)):
        started = time.process_time()
        batches = (
            shard.batch(rows[n : n + step], bundle, time.time_ns() // 1000)
            for n in range(0, count, step)
        )
        lists.append(
            np.vstack([bundle.ranker.lists(batch, 10, is_exact).items for batch in batches])
        )
        speeds.append(count / (time.process_time() - started))
    found = np.mean([np.isin(exact, got) for exact, got in zip(*lists, strict=False)])
    print(
        f"users a CPU second: {speeds[0]:.1f} exact, {speeds[1]:.0f} indexed, "
        f"{speeds[1] / speeds[0]:.0f} times; {found:.1%} of the exact top 10"
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--items", type=int, default=10**6)
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    folder, out = given.folder, given.folder / "out"
    if not folder.exists():
        folder.mkdir()
        generate(folder, given.items, given.items // 5, given.items * 5)
    footprint = [
        sys.executable,
        Path(__file__).with_name("footprint.py"),
        sys.executable,
        "-m",
        "thaw",
    ]
    fit = ["--items", folder / "items.parquet", *(f"--set={each}" for each in given.set)]
    for command, log, more in (("recommend", "past", fit), ("refresh", "night", [])):
        files = ["--interactions", folder / f"{log}.parquet", "--out", out]
        subprocess.run([*footprint, command, *files, *more], check=True)
    measure_loader(out)


if __name__ == "__main__":
    main()
