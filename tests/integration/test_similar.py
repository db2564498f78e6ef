import pytest


def test_a_catalog_alone_gives_lists_and_twins_find_each_other(verb, tmp_path):
    titles = ["Espresso Beans", "Espresso Beans", "Coffee Grinder", "Dog Leash", "Puppy Collar"]
    rows = "".join(f"00{n},{title}\n" for n, title in enumerate(titles))
    (tmp_path / "items.csv").write_text("item_id,title\n" + rows)
    results = verb("similar", tmp_path / "items.csv", tmp_path / "out", k=2)
    found = results.table("similar").set_index(["item_id", "rank"]).sort_index()
    assert len(found) == 10
    assert list(found.similar_id["000"]) == ["001", "002"]
    assert list(found.similar_id["001"]) == ["000", "002"]
    assert found.similar_id["003", 1] == "004"
    assert found.score["000", 1] == pytest.approx(1, abs=1e-5)
    assert len(results.table("items")) == 5
