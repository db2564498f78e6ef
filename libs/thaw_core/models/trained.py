"""A backbone as a recommender."""

from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from thaw_core.data.arrays import positions_in
from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.models.backbone import BaseBackbone
from thaw_core.models.items import IdItems, ItemEncoder, TextItems, WordItems
from thaw_core.models.neumf import NeuMF
from thaw_core.models.recommender import Popular, Recommender
from thaw_core.models.sasrec import SASRec
from thaw_core.settings import Train
from thaw_core.settings.runs import Run

_BATCH = 512


class Vocabulary(BaseModel):
    """What the rows of a backbone's embedding tables stand for."""

    items: list[str] = []
    users: list[str] = []
    words: list[str] = []


def backbone_class(run: Run) -> type[BaseBackbone]:
    return {"sasrec": SASRec, "neumf": NeuMF}[run.model]


def new_backbone(
    run: Run, catalog: Catalog, vocabulary: Vocabulary, max_history: int, settings: Train
) -> BaseBackbone:
    if settings.dropout is None:
        settings = settings.model_copy(update={"dropout": run.dropout})
    items: ItemEncoder
    if run.items == "text":
        items = TextItems(catalog, vocabulary.items, settings.width, settings.max_shift)
    elif run.items == "words":
        items = WordItems(catalog, vocabulary.words, settings.width)
    else:
        items = IdItems(catalog, vocabulary.items, settings.width)
    return backbone_class(run)(items, len(vocabulary.users), max_history, settings)


class Trained(Recommender):
    """Valid for the weights that the backbone has now: it keeps the item vectors."""

    def __init__(self, backbone: BaseBackbone, vocabulary: Vocabulary, catalog: Catalog) -> None:
        self.backbone, self.vocabulary, self.catalog = backbone.eval(), vocabulary, catalog

    @cached_property
    @torch.no_grad()
    def _items(self) -> Tensor:
        return self.backbone.items(self.backbone.tensor(np.arange(len(self.catalog))))

    @torch.no_grad()
    def item_vectors(self) -> NDArray:
        vectors = self.backbone.targets(self._items).cpu().numpy()
        if self.backbone.reads_history:
            return vectors
        return np.hstack([Popular(self.catalog).item_vectors(), vectors])

    @torch.no_grad()
    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        model, known = self.backbone, positions_in(users, self.vocabulary.users)
        batches = []
        for start in range(0, len(users), _BATCH):
            rows = np.arange(start, min(start + _BATCH, len(users)))
            batch = histories.take(rows)
            history = self._items[model.tensor(batch.values)]
            batches.append(model.queries(model.tensor(known[rows].clip(0)), history, batch.lengths))
        vectors = torch.cat(batches).cpu().numpy()
        if model.reads_history:
            return vectors
        # The first column is popularity's. See ProductAndMlp for what the NaN says.
        unknown = known < 0
        vectors[unknown] = 0
        vectors[unknown, vectors.shape[1] - len(self.scorer_parameters().get("weight", ())) :] = (
            np.nan
        )
        return np.hstack([unknown[:, None], vectors])

    def scorer_parameters(self) -> dict[str, NDArray]:
        parameters = self.backbone.scorer_parameters()
        return {name: value.detach().cpu().numpy() for name, value in parameters.items()}

    def falls_back(self, users: list[str]) -> NDArray[np.bool_]:
        if self.backbone.reads_history:
            return super().falls_back(users)
        return positions_in(users, self.vocabulary.users) < 0
