"""Item encoders: from an item's id, its words or its text vector to a learned vector."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from thaw_core.data.arrays import positions_in
from thaw_core.data.catalog import Catalog, in_blocks
from thaw_core.features.words import bags
from thaw_core.hardware.transfers import upload
from thaw_core.models.lookup import SparseLookup

SHIFT_DROPOUT = 0.3
"""The share of a step's items whose shift is zeroed, so that they are trained like cold items."""


class ItemEncoder(nn.Module):
    """Maps [n] catalog positions to [n, width] vectors.

    Arrays that depend on the catalog are not saved, so the weights load with a later catalog.
    """

    is_semantic = False
    """Whether the vectors are meaningful before training, and of about unit length."""


class IdItemEncoder(ItemEncoder):
    """A learned embedding for each `known` item id, and zeros for any other item."""

    def __init__(self, catalog: Catalog, known: list[str], width: int, init_std: float = 0.02):
        super().__init__()
        self.table = nn.Parameter(torch.randn(len(known) + 1, width) * init_std)
        self.lookup = SparseLookup("table")
        self.rows = positions_in(catalog.ids, known) + 1

    def forward(self, items: NDArray) -> Tensor:
        rows = self.rows[items]
        return self.lookup(self.table, rows) * upload(rows > 0, self.table.device)[:, None]


class WordItemEncoder(ItemEncoder):
    """The mean of the learned embeddings of the words in an item's text."""

    def __init__(self, catalog: Catalog, vocabulary: list[str], width: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(max(1, len(vocabulary)), width) * 0.1)
        self.bags, self.lookup = bags(catalog.texts, vocabulary), SparseLookup("table")

    def forward(self, items: NDArray) -> Tensor:
        bag = self.bags.take(items)
        distinct, which = np.unique(bag.values, return_inverse=True)
        words, starts = (upload(x, self.table.device) for x in (which, bag.offsets[:-1]))
        return F.embedding_bag(words, self.lookup(self.table, distinct), starts, mode="mean")


class TextItemEncoder(ItemEncoder):
    """A learned projection of the text vector, plus a bounded shift for each warm item.

    The bound keeps warm items comparable with cold ones (Pembek et al., RecSys 2025). The
    projection starts from the texts' principal axes, unless `is_fitted` says that stored weights
    will replace it.
    """

    is_semantic = True
    centre: Tensor

    def __init__(
        self,
        catalog: Catalog,
        known: list[str],
        width: int,
        max_shift: float,
        is_fitted: bool = False,
    ) -> None:
        super().__init__()
        # On the host, and not a buffer: neither a GPU nor `double` should get a copy of them all.
        self.text = catalog.text_vectors
        self.has_text = np.asarray(self.text.any(axis=1))
        warm = np.flatnonzero(~catalog.is_cold & self.has_text)
        centre, projection = _principal_axes(self.text, warm[: 0 if is_fitted else None], width)
        self.register_buffer("centre", torch.from_numpy(centre).float())
        self.projection = nn.Parameter(torch.from_numpy(projection).float())
        self.shift = IdItemEncoder(catalog, known, width, init_std=0)
        self.max_shift = max_shift

    def forward(self, items: NDArray) -> Tensor:
        text, has_text = (upload(x[items], self.centre.device) for x in (self.text, self.has_text))
        has_text = has_text[:, None]
        anchor = F.normalize(F.normalize(text - self.centre) @ self.projection) * has_text
        # An item with no text has only its shift, so that may grow to the length of the others.
        bound = torch.where(has_text, self.max_shift, 1 + self.max_shift)
        shift = self.shift(items)
        shift = shift * bound / shift.norm(dim=1, keepdim=True).maximum(bound).clamp(min=1e-12)
        if self.training:
            shift = shift * (torch.rand_like(shift[:, :1]) >= SHIFT_DROPOUT)
        return anchor + shift


def _principal_axes(text: NDArray, rows: NDArray, width: int) -> tuple[NDArray, NDArray]:
    """PCA of some rows: their mean, and a [D, width] projection on the leading components.

    It whitens them halfway, dividing each by the square root of its standard deviation.
    """
    blocks = [rows[block] for block in in_blocks(len(rows))]
    centre = np.sum([text[block].sum(axis=0, dtype=float) for block in blocks], 0) / (len(rows) + 1)
    scatter = sum(each.T @ each for each in (text[block] - centre for block in blocks))
    variances, axes = np.linalg.eigh(np.asarray(scatter) / (len(rows) + 1))
    variances, axes = variances[::-1][:width] + 1e-4, axes[:, ::-1][:, :width]
    projection = axes * (variances[-1] / variances) ** 0.25
    return centre, np.pad(projection, ((0, 0), (0, width - len(variances))))
