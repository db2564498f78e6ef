"""A folder as thaw 0.1.0 left it after `--until ingest`. These literals must never change."""

import json

import pyarrow as pa
from deltalake import CommitProperties, write_deltalake

import thaw
from thaw_core.models.metadata import ModelMetadata

SOURCE = {"kind": "items", "path": "/gone.csv", "format": "csv", "state": ["x"], "delimiter": ","}
STEP = {"stage": "ingest", "version": 1, "folder": "", "params": {"items": SOURCE}, "inputs": {}}
TRAIN = {"dropout": 0.3, "negatives": "uniform", "negative_count": 512, "aug_weights": [1.0]}
PLAN = {
    "settings": {"judge": {"model": "m", "revision": "r", "asking": "lift"}, "train": TRAIN},
    "sources": {"items": SOURCE},
    "steps": [STEP | {"outputs": {"items": "items"}, "files": []}],
}
STAMP = {"format": 1, "stage": "ingest", "fingerprint": "fd8d8cc3cd03faa3d4571e4b"}


def test_its_tables_are_still_up_to_date_and_whole(tmp_path):
    (tmp_path / "thaw.json").write_text('{"format": 1}')
    (tmp_path / "plan.json").write_text(json.dumps(PLAN))
    stamped = CommitProperties(custom_metadata={"userMetadata": json.dumps(STAMP)})
    rows = {"item_id": ["a"], "title": ["A"]}
    write_deltalake(tmp_path / "tables/items", pa.table(rows), commit_properties=stamped)
    assert thaw.status(tmp_path).state.tolist() == ["done"]
    assert thaw.Results(tmp_path).table("items").to_dict("list") == rows


def test_its_model_cards_still_read():
    card = {"format": 1, "run": "sasrec-id", "settings": TRAIN, "max_history": 50, "files": "_f"}
    choice = {"epochs": 3, "preference_weight": 0.0, "blend": None, "validation_ndcg": 0.1}
    assert ModelMetadata.model_validate(card | {"choice": choice}).settings.dropout == 0.3
