"""Item encoders: from an item's id, its words or its text vector to a learned vector."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from thaw_core.data.arrays import positions_in
from thaw_core.data.catalog import Catalog
from thaw_core.features.words import bags
from thaw_core.models.lookup import SparseLookup

SHIFT_DROPOUT = 0.3
"""The share of a step's items whose shift is zeroed, so that they are trained like cold items."""


class ItemEncoder(nn.Module):
    """Maps [n] catalog positions to [n, width] vectors.

    Buffers that depend on the catalog are not saved, so the weights load with a later catalog.
    """

    is_semantic = False
    """Whether the vectors are meaningful before training, and of about unit length."""


class IdItemEncoder(ItemEncoder):
    """A learned embedding for each `known` item id, and zeros for any other item."""

    rows: Tensor

    def __init__(self, catalog: Catalog, known: list[str], width: int, init_std: float = 0.02):
        super().__init__()
        self.table = nn.Parameter(torch.randn(len(known) + 1, width) * init_std)
        self.lookup = SparseLookup("table")
        rows = torch.from_numpy(positions_in(catalog.ids, known) + 1)
        self.register_buffer("rows", rows, persistent=False)

    def forward(self, items: Tensor) -> Tensor:
        rows = self.rows[items]
        return self.lookup(self.table, rows) * (rows > 0)[:, None]


class WordItemEncoder(ItemEncoder):
    """The mean of the learned embeddings of the words in an item's text."""

    def __init__(self, catalog: Catalog, vocabulary: list[str], width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(max(1, len(vocabulary)), width) * 0.1)
        self.bags, self.lookup = bags(catalog.texts, vocabulary), SparseLookup("table")

    def forward(self, items: Tensor) -> Tensor:
        bag = self.bags.take(items.cpu().numpy())
        words, starts = (torch.from_numpy(x).to(items.device) for x in (bag.values, bag.offsets))
        distinct, which = words.unique(return_inverse=True)
        return F.embedding_bag(which, self.lookup(self.table, distinct), starts[:-1], mode="mean")


class TextItemEncoder(ItemEncoder):
    """A learned projection of the text vector, plus a bounded shift for each warm item.

    The bound keeps warm items comparable with cold ones (Pembek et al., RecSys 2025).
    """

    is_semantic = True
    text: Tensor
    centre: Tensor

    def __init__(self, catalog: Catalog, known: list[str], width: int, max_shift: float) -> None:
        super().__init__()
        text = catalog.text_vectors
        centre, projection = _principal_axes(text[~catalog.is_cold & text.any(axis=1)], width)
        self.register_buffer("text", torch.from_numpy(text), persistent=False)
        self.register_buffer("centre", torch.from_numpy(centre).float())
        self.projection = nn.Parameter(torch.from_numpy(projection).float())
        self.shift = IdItemEncoder(catalog, known, width, init_std=0)
        self.max_shift = max_shift

    def forward(self, items: Tensor) -> Tensor:
        text = self.text[items]
        has_text = text.any(dim=1, keepdim=True)
        anchor = F.normalize(F.normalize(text - self.centre) @ self.projection) * has_text
        # An item with no text has only its shift, so that may grow to the length of the others.
        bound = torch.where(has_text, self.max_shift, 1 + self.max_shift)
        shift = self.shift(items)
        shift = shift * bound / shift.norm(dim=1, keepdim=True).maximum(bound).clamp(min=1e-12)
        if self.training:
            shift = shift * (torch.rand_like(shift[:, :1]) >= SHIFT_DROPOUT)
        return anchor + shift


def _principal_axes(text: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """PCA: the mean, and a [D, width] projection on the leading components.

    It whitens them halfway, dividing each by the square root of its standard deviation.
    """
    centre = text.sum(axis=0, dtype=np.float64) / (len(text) + 1)
    centred = text - centre
    variances, axes = np.linalg.eigh(centred.T @ centred / (len(text) + 1))
    variances, axes = variances[::-1][:width] + 1e-4, axes[:, ::-1][:, :width]
    projection = axes * (variances[-1] / variances) ** 0.25
    return centre, np.pad(projection, ((0, 0), (0, width - len(variances))))
