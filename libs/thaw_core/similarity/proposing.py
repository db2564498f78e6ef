"""Build review tasks: a source item, and one candidate from each of four methods."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.special import entr, softmax

from thaw_core.data.hashing import seed_of
from thaw_core.data.schemas import REVIEW_TASKS
from thaw_core.ranking.topk import NO_ITEM
from thaw_core.similarity.corpus import ItemCorpus
from thaw_core.similarity.exploring import Explorer, default_explorer
from thaw_core.similarity.votes import task_name

CANDIDATES = 4
CHECK_EVERY = 10
"""There is one attention check for this many tasks."""
OVERSAMPLING = 5
"""With judgments, this many times the wanted tasks are built, and the most uncertain are kept."""


def is_web_url(image: str | None) -> bool:
    return image is not None and image.startswith(("http://", "https://"))


def propose_tasks(corpus: ItemCorpus, methods: Sequence[str], count: int) -> pa.Table:
    """Return up to `count` review tasks in order of priority, followed by the attention checks.

    If the corpus has judgments, the items with the fewest become the sources, and the tasks on
    which the `feedback` model has the highest entropy come first. The table is empty if too few
    items are eligible to fill a task.
    """
    sources = np.flatnonzero(corpus.is_eligible)
    if len(sources) <= CANDIDATES:
        return REVIEW_TASKS.empty_table()
    has_judgments = corpus.judgments is not None
    seed = seed_of(corpus.seed, has_judgments and len(corpus.choices))  # new draws in each round
    rng = np.random.default_rng(seed)
    if has_judgments:
        judged_counts = np.bincount(corpus.choices.sources, minlength=len(corpus.ids))
        sources = sources[np.argsort(judged_counts[sources], kind="stable")]
    sources = sources[: count * (OVERSAMPLING if has_judgments else 1)]
    indexes = {name: corpus.build_index(name) for name in {*methods, *["feedback"] * has_judgments}}
    explorers = [default_explorer(m, indexes[m], corpus.is_eligible, seed) for m in methods]
    candidates = _team_draft(explorers, sources, rng)
    if has_judgments:
        probabilities = softmax(indexes["feedback"].score_pairs(sources, candidates), axis=1)
        most_uncertain = np.argsort(-entr(probabilities).sum(axis=1), kind="stable")[:count]
        sources, candidates = sources[most_uncertain], candidates[most_uncertain]
    tasks = [(source, row, methods) for source, row in zip(sources, candidates, strict=True)]
    checked = rng.permutation(np.flatnonzero(corpus.is_eligible))[: -(-len(tasks) // CHECK_EVERY)]
    random_explorer = default_explorer(
        "random", corpus.build_index("random"), corpus.is_eligible, seed
    )
    for source, others in zip(
        checked, random_explorer.draw_lists(checked, CANDIDATES - 1), strict=True
    ):
        tasks.append((source, np.append(source, others), ["check", *["random"] * len(others)]))
    rows, shown = [], corpus.rows.select(["item_id", "title", "image"])
    for place, (source, row, proposers) in enumerate(tasks):
        order = rng.permutation(CANDIDATES)
        positions = np.append(source, row[order])
        items = shown.take(positions).to_pylist()
        for item, position in zip(items, positions, strict=True):
            item["title"] = item["title"] or corpus.texts[position]
        query, *ids = (item["item_id"] for item in items)
        values = place, task_name(query, ids), query, ids, [proposers[n] for n in order], items
        rows.append(dict(zip(REVIEW_TASKS.names, values, strict=True)))
    return pa.Table.from_pylist(rows, REVIEW_TASKS)


def _team_draft(explorers: list[Explorer], sources: NDArray, rng: np.random.Generator) -> NDArray:
    """Return [sources, methods] distinct items.

    For each source the methods pick in a random order, and each takes its best item that is left.
    """
    lists = np.stack([explorer.draw_lists(sources, CANDIDATES) for explorer in explorers], axis=1)
    picks = np.full((len(sources), CANDIDATES), NO_ITEM)
    for picked, ranked in zip(picks, lists, strict=True):
        for method in rng.permutation(CANDIDATES):
            picked[method] = next(item for item in ranked[method] if item not in picked)
    return picks
