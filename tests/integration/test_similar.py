"""`similar` and `agreement`, from files, on real Spark and Ray."""

import json
from pathlib import Path

import numpy as np
import pytest
from corpora import TITLES, item_rows, tuning_task, word_vectors
from making import outputs_of, rows_of, stored
from safetensors.numpy import load_file

import thaw
from thaw.annotation.queue import AnnotationQueue, Reviewer
from thaw.annotation.store import VoteStore
from thaw.runtime.workspace import Workspace
from thaw.stages.propose import read_review_tasks
from thaw_core.data.schemas import SIMILAR
from thaw_core.settings import Resources
from thaw_core.stages.specs.similarity import SimilarTask
from thaw_core.store.encoders import encoder_folder
from thaw_core.training.distributed import DistributedContext
from thaw_workers.stages.tune import tune_encoder


@pytest.fixture(scope="module")
def shop(verb, tmp_path_factory, small_backbone):
    folder = tmp_path_factory.mktemp("shop")
    rows = [
        {"item_id": name, "title": title, "images": [{"large": f"https://a.invalid/{name},1.jpg"}]}
        for name, title in (TITLES | {"007": "tent mini", "blank": None}).items()
    ]
    (folder / "items.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    settings = {"backbone": small_backbone, "tune.epochs": 1, "review.tasks": 30}

    def run(name, *arguments, more=None, **options):
        files = folder / "items.jsonl", *arguments, folder / "out"
        return verb(name, *files, settings=settings | (more or {}), **options)

    return run


@pytest.fixture(scope="module")
def reviewed(shop):
    """The default lists, and a made-up reviewer's answers: the last candidate of the same topic."""
    results = shop("similar", k=3)
    workspace, reviewer = Workspace.open(results.path), Reviewer(name="<b>a test")
    (store := VoteStore(workspace)).create()
    queue = AnnotationQueue(read_review_tasks(workspace), store, 1, Path())
    while (view := queue.view(reviewer))["task"]:
        source, *titles = (item["title"] for item in view["items"])
        fits = [(title == source, title[:4] == source[:4], n) for n, title in enumerate(titles, 1)]
        queue.answer(reviewer, view["task"], max(fits)[2])
    return results.path, results.table("similar"), results.table("items")


def test_a_catalog_alone_gives_lists_and_twins_find_each_other(reviewed):
    _, lists, items = reviewed
    found = lists.set_index(["item_id", "rank"]).sort_index()
    assert len(found) == 3 * (len(TITLES) + 1)
    assert (found.similar_id["007", 1], found.similar_id["tent-mini", 1]) == ("tent-mini", "007")
    assert found.score["007", 1] == pytest.approx(1, abs=1e-5)
    assert items.set_index("item_id").image["007"] == "https://a.invalid/007,1.jpg"


def test_a_reviews_answers_score_every_method_and_are_not_called_peoples(shop, reviewed):
    methods = ["random", "bm25", "bert", "bert-mean", "varct", "default", "feedback"]
    results = shop("agreement", reviewed[0], more={"methods": methods})
    found = results.table("agreement").set_index("method")
    assert (list(found.index), set(found.tasks)) == (methods, {30})
    assert found.agreement["random"] == pytest.approx(0.25)
    assert ((found.low <= found.agreement) & (found.agreement <= found.high)).all()
    gaps = results.table("agreement_gaps").set_index(["method", "baseline"])
    assert gaps.difference["bm25", "random"] == pytest.approx(found.agreement["bm25"] - 0.25)
    curve = results.table("diversity").query("exploration == 'thompson'").set_index("target")
    assert curve.diversity[[1, 3, 5]].tolist() == pytest.approx([1, 3, 5], abs=0.2)
    assert curve.agreement[1] == pytest.approx(found.agreement["varct"])
    page = results.report.read_text()
    assert (set(found.labelled_by), page.count("<svg")) == ({"automation"}, 4)
    assert "not people&#39;s" in page
    assert "&lt;b&gt;a test" in page
    assert "in 0.0% of the tasks" in page
    assert shop("agreement", reviewed[0], more={"methods": methods}).ran == ()


def test_thompson_lists_use_the_tuned_encoder_and_vary(shop):
    more = {"similar.method": "varct", "similar.exploration": "thompson"}
    lists = shop("similar", k=4, more=more).table("similar").sort_values(["item_id", "rank"])
    assert set(lists.groupby("item_id").similar_id.nunique()) == {4}
    assert (lists.groupby("item_id").score.diff() > 0).sum() > 10  # a greedy list never rises


@pytest.mark.parametrize("exploration", ["greedy", "noise"])
def test_vectors_in_a_file_give_the_same_lists(stage, tmp_path, exploration):
    inputs = {"items": stored(tmp_path / "items", item_rows(TITLES))}
    inputs["vectors"] = {"text_vectors": stored(tmp_path / "vectors", word_vectors(TITLES))}
    params = {"similar": {"k": 3, "exploration": exploration}, "seed": 0}
    in_memory, in_file = (
        rows_of(stage(SimilarTask, params, inputs, resources=resources)["similar"], *SIMILAR.names)
        for resources in (Resources(), Resources(broadcast_mb=0))
    )
    assert len(in_file) == 3 * len(TITLES)
    assert in_file == in_memory


def test_the_next_round_learns_from_the_answers_and_asks_about_other_items(shop, reviewed):
    results = shop("similar", judgments=reviewed[0], more={"review.tasks": 3})
    asked = {vote["query"] for vote in VoteStore(Workspace.open(results.path)).votes()}
    tasks = results.table("tasks").sort_values("place")[:3]
    assert "feedback" in tasks.proposed_by.iloc[0]
    assert len(set(tasks["query"]) - asked) >= 2
    assert len(results.table("similar")) == 10 * (len(TITLES) + 1)


def test_feedback_without_judgments_is_refused_before_anything_is_written(tmp_path):
    (tmp_path / "items.csv").write_text("item_id,title\na,b\n")
    with pytest.raises(thaw.InputError, match="give --judgments"):
        thaw.similar(
            tmp_path / "items.csv", tmp_path / "out", settings={"similar.method": "feedback"}
        )
    assert not (tmp_path / "out").exists()


def test_two_tuning_workers_make_the_update_of_one(engines, small_backbone, tmp_path):
    source, steady = Path(small_backbone["model"]), tmp_path / "no-dropout"
    steady.mkdir()
    for name in ("model.safetensors", "tokenizer.json", "tokenizer_config.json"):
        (steady / name).symlink_to(source / name)
    config = json.loads((source / "config.json").read_text())
    config |= {name: 0 for name in config if "dropout" in name}
    (steady / "config.json").write_text(json.dumps(config))
    backbone = small_backbone | {"model": str(steady)}
    alone, shared = (tuning_task(tmp_path / n, backbone, "varct", epochs=1) for n in ("1", "2"))
    tune_encoder(alone, DistributedContext())
    engines.run([shared.model_copy(update={"resources": Resources(train_workers=2)})], lambda: None)
    folders = (
        source,
        *(encoder_folder(outputs_of(task)["encoder"]).for_users for task in (alone, shared)),
    )
    name = "encoder.layer.0.output.dense.weight"
    start, one, two = (load_file(folder / "model.safetensors")[name] for folder in folders)
    assert np.linalg.norm(two - one) < 0.1 * np.linalg.norm(one - start)
