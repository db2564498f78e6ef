"""A model that is no torch backbone needs only its own file and an entry in RUNS."""

import sys

import numpy as np
import pytest
from making import outputs_of
from toy import TABLES, training_task

import thaw_core.models
from thaw_core.data.catalog import Catalog
from thaw_core.data.ragged import Ragged
from thaw_core.models.registry import model_class
from thaw_core.settings.runs import RUNS, Run
from thaw_core.store import models
from thaw_core.store.metadata import read_metadata
from thaw_core.store.training import train_and_save
from thaw_core.training.distributed import DistributedContext

SOURCE = """
import json

import numpy as np

from thaw_core.data.arrays import positions_in
from thaw_core.data.ragged import Ragged
from thaw_core.models.recommender import ModelState, SimilarToHistory


class Buyers(SimilarToHistory):
    name = "buyers"

    @classmethod
    def fit(cls, data, config):
        items = Ragged.from_arrow(data.sequences.to_table()["items"])
        bought = np.zeros((len(items), len(data.catalog)))
        bought[items.owners, items.values] = 1
        model = cls(bought.T)
        model.ids = data.catalog.ids.to_pylist()
        return model

    def state(self):
        return ModelState({"vectors": self.vectors}, {"ids": json.dumps(self.ids)})

    @classmethod
    def from_state(cls, state, config, catalog, device="cpu"):
        rows = positions_in(catalog.ids, json.loads(state.documents["ids"]))
        return cls(state.arrays["vectors"][rows] * (rows >= 0)[:, None])
"""


class FittedRun(Run):
    is_trained = True


@pytest.fixture
def buyers_run(tmp_path, monkeypatch):
    (tmp_path / "buyers.py").write_text(SOURCE)
    monkeypatch.setattr(thaw_core.models, "__path__", [*thaw_core.models.__path__, str(tmp_path)])
    monkeypatch.setitem(RUNS, "buyers", FittedRun("buyers"))
    yield "buyers"
    sys.modules.pop("thaw_core.models.buyers", None)


def test_it_is_fitted_validated_stored_and_loaded_with_another_catalog(buyers_run, split, tmp_path):
    task = training_task(tmp_path, split, buyers_run)
    train_and_save(task, DistributedContext())
    table = outputs_of(task)["model"]
    assert read_metadata(table).choice.validation_ndcg > 0.1
    reversed_catalog = Catalog(TABLES["catalog"][::-1])
    last = len(reversed_catalog) - 1
    model = models.load(buyers_run, table, reversed_catalog)
    scores = model.score(["anyone"], Ragged.from_rows([np.array([last - 1])]))[0, ::-1]
    assert set(np.flatnonzero(scores) % 4) == {1}


def test_a_run_whose_model_does_not_exist_is_named():
    with pytest.raises(LookupError, match=r"0 classes .* 'nothing'"):
        model_class(Run("nothing"))
