"""The recommender of every run that has a torch backbone."""

from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from thaw_core.data.arrays import positions_in
from thaw_core.data.catalog import Catalog, in_blocks
from thaw_core.data.ragged import Ragged
from thaw_core.models.backbone import BaseBackbone
from thaw_core.models.dataset import TrainingData
from thaw_core.models.items import (
    IdItemEncoder,
    ItemEncoder,
    TextItemEncoder,
    WordItemEncoder,
)
from thaw_core.models.metadata import ModelConfig
from thaw_core.models.recommender import ModelState, Popular, Recommender, latest_events
from thaw_core.models.registry import backbone_class, model_class
from thaw_core.settings import Train
from thaw_core.settings.runs import RUNS, Run

_QUERIES_PER_BATCH = 512


class Vocabulary(BaseModel):
    """The item id, user id or word of each row of a backbone's embedding tables."""

    items: list[str] = []
    users: list[str] = []
    words: list[str] = []


def new_backbone(
    run: Run,
    catalog: Catalog,
    vocabulary: Vocabulary,
    max_history: int,
    settings: Train,
    is_fitted: bool = False,
) -> BaseBackbone:
    """Build a run's backbone, with initial weights from torch's global random generator.

    `is_fitted` says that stored weights will be loaded, which saves initialising from the catalog.
    """
    if settings.dropout is None:
        settings = settings.model_copy(update={"dropout": run.dropout})
    items: ItemEncoder
    if run.items == "text":
        items = TextItemEncoder(
            catalog, vocabulary.items, settings.width, settings.max_shift, is_fitted
        )
    elif run.items == "words":
        items = WordItemEncoder(catalog, vocabulary.words, settings.width)
    else:
        items = IdItemEncoder(catalog, vocabulary.items, settings.width)
    return backbone_class(run)(items, len(vocabulary.users), max_history, settings)


class NeuralRecommender(Recommender):
    """Encodes items and queries with a backbone, such as SASRec or NeuMF.

    It caches the item vectors, so build a new one after the backbone's weights change.
    """

    def __init__(self, backbone: BaseBackbone, vocabulary: Vocabulary, catalog: Catalog) -> None:
        self.backbone, self.vocabulary, self.catalog = backbone.eval(), vocabulary, catalog

    @classmethod
    def fit(cls, data: TrainingData, config: ModelConfig) -> Recommender:
        """Train on this process's CPU, as the train stage does. A blended run gives a `Blend`.

        With neither `config.choice` nor `data.validation`, it trains for `settings.epochs`.

        Raises:
            InputError: If training diverges, or a sequence is longer than `config.max_history`.
        """
        # Imported here because training builds on this module, and serving needs none of it.
        from thaw_core.training.selection import ModelSelection

        return ModelSelection(data, config).fit().model

    def state(self) -> ModelState:
        weights = self.backbone.state_dict()
        arrays = {name: value.cpu().contiguous().numpy() for name, value in weights.items()}
        return ModelState(arrays, {"vocabulary": self.vocabulary.model_dump_json()})

    @classmethod
    def from_state(
        cls, state: ModelState, config: ModelConfig, catalog: Catalog, device: str = "cpu"
    ) -> Self:
        """Rebuild the backbone, without the blend that its run may have.

        It computes in float64, so that after rounding to float32 a query's vector does not depend
        on which other queries shared its batch.
        """
        run = RUNS[config.run]
        vocabulary = Vocabulary.model_validate_json(state.documents["vocabulary"])
        backbone = new_backbone(
            run, catalog, vocabulary, config.max_history, config.settings, is_fitted=True
        )
        backbone.load_state_dict({name: torch.from_numpy(x) for name, x in state.arrays.items()})
        return cls(backbone.double().to(device), vocabulary, catalog)

    @property
    def _dtype(self) -> torch.dtype:
        return next(self.backbone.parameters()).dtype

    @cached_property
    @torch.no_grad()
    def _items(self) -> Tensor:
        """Rounded to float32, as they are stored, so that `thaw.load` encodes the same history."""
        blocks = in_blocks(len(self.catalog))
        return torch.cat([self.backbone.items(block).float() for block in blocks])

    def item_vectors(self) -> NDArray:
        return np.vstack([self.item_block(block) for block in in_blocks(len(self.catalog))])

    @torch.no_grad()
    def item_block(self, items: NDArray) -> NDArray:
        model = self.backbone
        vectors = model.targets(self._items[model.tensor(items)].to(self._dtype)).cpu().numpy()
        if model.reads_history:
            return vectors
        return np.hstack([Popular(self.catalog).item_block(items), vectors])

    @torch.no_grad()
    def query_vectors(self, users: list[str], histories: Ragged) -> NDArray:
        model, known = self.backbone, positions_in(users, self.vocabulary.users)
        histories = latest_events(histories, model.max_history)
        batches = []
        for start in range(0, len(users), _QUERIES_PER_BATCH):
            rows = np.arange(start, min(start + _QUERIES_PER_BATCH, len(users)))
            batch = histories.take(rows)
            history = self._items[model.tensor(batch.values)].to(self._dtype)
            batches.append(model.queries(known[rows].clip(0), history, batch.lengths))
        vectors = torch.cat(batches).cpu().numpy()
        if model.reads_history:
            return vectors
        # The first column multiplies an item's popularity, which alone scores for an unknown user.
        unknown = known < 0
        vectors[unknown] = 0
        return np.hstack([unknown[:, None], vectors])

    def scorer_parameters(self) -> dict[str, NDArray]:
        parameters = self.backbone.scorer_parameters()
        return {name: value.detach().cpu().numpy() for name, value in parameters.items()}

    def falls_back(self, users: list[str]) -> NDArray[np.bool_]:
        if self.backbone.reads_history:
            return super().falls_back(users)
        return positions_in(users, self.vocabulary.users) < 0


def recommender_class(run: Run) -> type[Recommender]:
    """The class that fits and loads a run: its own, or `NeuralRecommender` for a backbone."""
    found = model_class(run)
    return found if issubclass(found, Recommender) else NeuralRecommender
