"""Tasks for reviewers: a source item, and a candidate from each of four methods."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import entr, softmax

from thaw_core.data.hashing import seed_of
from thaw_core.data.schemas import REVIEW_TASKS
from thaw_core.similarity.corpus import ItemCorpus
from thaw_core.similarity.exploring import Explorer, plain_explorer
from thaw_core.similarity.votes import task_name

CANDIDATES = 4
CHECK_EVERY = 10
POOL = 5
"""With judgments, tasks are picked from this many times as many."""


def is_on_the_web(image: str | None) -> bool:
    return image is not None and image.startswith(("http://", "https://"))


def propose(shelf: ItemCorpus, methods: Sequence[str], count: int) -> pa.Table:
    """Up to `count` tasks, the most wanted first, and then the attention checks."""
    sources = np.flatnonzero(shelf.is_offered)
    if len(sources) <= CANDIDATES:
        return REVIEW_TASKS.empty_table()
    is_informed = shelf.inputs.judgments is not None
    seed = seed_of(shelf.seed, is_informed and len(shelf.choices))  # each round draws afresh
    rng = np.random.default_rng(seed)
    if is_informed:
        asked = np.bincount(shelf.choices.sources, minlength=len(shelf.ids))
        sources = sources[np.argsort(asked[sources], kind="stable")]
    sources = sources[: count * (POOL if is_informed else 1)]
    spaces = {name: shelf.space(name) for name in {*methods, *["feedback"] * is_informed}}
    explorers = [plain_explorer(m, spaces[m], shelf.is_offered, seed) for m in methods]
    candidates = _drafted(explorers, sources, rng)
    if is_informed:
        chances = softmax(spaces["feedback"].paired(sources, candidates), axis=1)
        least_sure = np.argsort(-entr(chances).sum(axis=1), kind="stable")[:count]
        sources, candidates = sources[least_sure], candidates[least_sure]
    tasks = [(source, row, methods) for source, row in zip(sources, candidates, strict=True)]
    checked = rng.permutation(np.flatnonzero(shelf.is_offered))[: -(-len(tasks) // CHECK_EVERY)]
    chance = plain_explorer("random", shelf.space("random"), shelf.is_offered, seed)
    for source, others in zip(checked, chance.lists(checked, CANDIDATES - 1), strict=True):
        tasks.append((source, np.append(source, others), ["check", *["random"] * len(others)]))
    rows, shown = [], shelf.rows.select(["item_id", "title", "image"])
    for place, (source, row, proposers) in enumerate(tasks):
        order = rng.permutation(CANDIDATES)
        positions = np.append(source, row[order])
        items = shown.take(positions).to_pylist()
        for item, position in zip(items, positions, strict=True):
            item["title"] = item["title"] or shelf.texts[position]
        query, *ids = (item["item_id"] for item in items)
        values = place, task_name(query, ids), query, ids, [proposers[n] for n in order], items
        rows.append(dict(zip(REVIEW_TASKS.names, values, strict=True)))
    return pa.Table.from_pylist(rows, REVIEW_TASKS)


def _drafted(explorers: list[Explorer], sources: NDArray, rng: np.random.Generator) -> NDArray:
    """[sources, methods]. In a random order, each method takes its best item that is left."""
    lists = np.stack([explorer.lists(sources, CANDIDATES) for explorer in explorers], axis=1)
    picks = np.full((len(sources), CANDIDATES), -1)
    for picked, wishes in zip(picks, lists, strict=True):
        for method in rng.permutation(CANDIDATES):
            picked[method] = next(item for item in wishes[method] if item not in picked)
    return picks
