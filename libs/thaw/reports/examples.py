"""A few users' histories and lists. A hash picks them, so they flatter no run."""

from dataclasses import dataclass

import pyarrow.compute as pc

from thaw_core.stages.specs.evaluating import ReportTask

USERS = 3
SHOWN = 5


@dataclass(frozen=True)
class Item:
    title: str
    is_cold: bool
    rank: int | None = None


@dataclass(frozen=True)
class Example:
    history: list[Item]
    recommended: list[Item]
    targets: list[Item]


def examples(task: ReportTask, run: str) -> list[Example]:
    catalog = task.inputs.catalog.read(["item", "item_id", "title", "is_cold"]).sort_by("item")
    ids = catalog["item_id"]

    def item(position: int, listed: list[str]) -> Item:
        row = catalog.slice(position, 1).to_pylist()[0]
        rank = listed.index(row["item_id"]) + 1 if row["item_id"] in listed else None
        return Item(row["title"] or f"{row['item_id']} (no title)", row["is_cold"], rank)

    moments = task.inputs.moments.dataset()
    # About a hundred moments, or all of them if that leaves too few.
    asked, draw = ~pc.field("is_probe"), pc.field("draw")
    some = moments.to_table(filter=asked & (draw < 100 / moments.count_rows()))
    rows = some if len(some) >= USERS else moments.head(100, filter=asked)
    latest = {
        row["user_id"]: row
        for row in rows.sort_by([("draw", "ascending"), ("timestamp", "ascending")]).to_pylist()
    }
    found = []
    for user, moment in list(latest.items())[:USERS]:
        theirs = (pc.field("run") == run) & (pc.field("user_id") == user)
        lists = task.inputs.replay_rankings.read(["timestamp", "items"], theirs).to_pylist()
        listed = next(row["items"] for row in lists if row["timestamp"] == moment["timestamp"])
        groups = (
            moment["history"][-SHOWN:],
            [pc.index(ids, name).as_py() for name in listed[:SHOWN]],
            moment["targets"][:SHOWN],
        )
        found.append(Example(*([item(position, listed) for position in group] for group in groups)))
    return found
