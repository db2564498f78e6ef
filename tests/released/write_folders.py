"""Write folders with the thaw that is installed, and pack them for the tests of later versions.

python tests/released/write_folders.py tests/released/format-N.tar.xz

Run it once, with the commit that releases a format. An archive never changes afterwards.
"""

import json
import random
import shutil
import sys
import tarfile
from contextlib import suppress
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import pandas as pd

import thaw

ROOT = Path("/tmp/thaw-released")
SETTINGS = {"profile": "cpu", "train.epochs": 2, "train.width": 8, "exposure.share": 0.2}
KINDS = ["Dog Leash", "Dog Bed", "Coffee Mug", "Coffee Grinder", "Camp Stove", "Camp Chair"]
STYLES = ["Small", "Large", "Red", "Travel", "Classic"]


def write_inputs():
    items = pd.DataFrame({"title": [f"{style} {kind}" for style, kind in product(STYLES, KINDS)]})
    items.insert(0, "item_id", [f"i{n}" for n in items.index])
    draw, events = random.Random(0), []
    for day in range(100):
        for user in draw.sample(range(30), 3):
            liked = [n for n in range(min(30, 18 + day // 8)) if n % 6 // 2 == user % 3]
            item = draw.choice(liked) if draw.random() < 0.7 else draw.randrange(18)
            events.append((f"u{user}", f"i{item}", date(2025, 1, 1) + timedelta(day)))
    log = pd.DataFrame(events, columns=["user_id", "item_id", "timestamp"])
    items.to_csv(ROOT / "items.csv", index=False)
    items[1:].assign(available=False).to_csv(ROOT / "withdrawn.csv", index=False)
    log[:-12].to_csv(ROOT / "log.csv", index=False)
    log[-12:-6].to_csv(ROOT / "night.csv", index=False)
    log[-6:].to_csv(ROOT / "refused.csv", index=False)


def expected(folder, tables):
    """What this version exports, and what its loader answers."""
    model, histories = thaw.load(folder), [[], ["i0"], ["i2", "i3", "i9"], ["i4", "i29"]]
    return {
        "tables": {
            name: thaw.export(folder, name, ROOT / "table.jsonl").read_text().splitlines()
            for name in ["recommendations", "fallback", "published", "interactions", *tables]
        },
        "lists": [[each, list(map(vars, model.recommend(each)))] for each in histories],
    }


def main(archive):
    ROOT.mkdir()
    write_inputs()
    log, items, backtest, served = (
        ROOT / n for n in ("log.csv", "items.csv", "backtest", "served")
    )
    thaw.backtest(log, items, backtest, settings=SETTINGS | {"runs": ["popular", "sasrec-content"]})
    thaw.recommend(log, items, backtest, backtest=backtest, settings={"runs": ["sasrec-content"]})
    thaw.recommend(log, items, served, k=5, settings=SETTINGS | {"runs": ["default-no-llm"]})
    thaw.refresh(ROOT / "night.csv", items, served)
    with suppress(thaw.InputError):  # it leaves newer versions in the tables than are published
        thaw.refresh(ROOT / "refused.csv", ROOT / "withdrawn.csv", served)
    found = {"backtest": expected(backtest, ["metrics"]), "served": expected(served, ["items"])}
    (ROOT / "expected.json").write_text(json.dumps(found))
    (ROOT / "table.jsonl").unlink()
    for folder, name in product((backtest, served), ("logs", "scratch")):
        shutil.rmtree(folder / name, ignore_errors=True)
    with tarfile.open(archive, "w:xz") as packed:
        packed.add(ROOT, ".")
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main(sys.argv[1])
