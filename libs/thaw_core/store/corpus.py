"""Read a similarity task's input tables into an `ItemCorpus`."""

from collections.abc import Iterator

import pyarrow as pa

from thaw_core.similarity.corpus import ItemCorpus
from thaw_core.stages import parts
from thaw_core.stages.specs.similarity import AgreementTask, ProposeTask, SimilarTask


def read_corpus(task: SimilarTask | ProposeTask | AgreementTask) -> ItemCorpus:
    """Read the items and any judgments now. Vectors are read when a method needs them."""
    inputs = task.inputs

    def load_vectors(name: str, column: str) -> Iterator[pa.Table]:
        return parts.in_pieces(inputs.vectors[name].dataset(), ["item_id", column])

    judgments = inputs.judgments.read() if inputs.judgments else None
    most_bytes = task.resources.broadcast_mb * 2**20
    return ItemCorpus(inputs.items.read(), task.params.seed, load_vectors, judgments, most_bytes)
