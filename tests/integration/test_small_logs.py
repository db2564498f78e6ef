"""Logs at the edge of what can be backtested."""

SETTINGS = {"profile": "cpu", "runs": ["default"], "train.width": 8, "train.epochs": 1}


def files(folder, events, titles):
    (folder / "log.csv").write_text("user_id,item_id,timestamp\n" + "\n".join(events.split()))
    rows = "".join(f"{item},{title}\n" for item, title in titles.items())
    (folder / "items.csv").write_text("item_id,title\n" + rows)
    return folder / "log.csv", folder / "items.csv", folder / "out"


def test_one_cold_item_that_never_sold_is_recommended_and_its_title_stays_text(
    backtest, tmp_path, capsys
):
    """Validation has no training event here, so every choice falls to its default."""
    titles = {"a": "Tent", "b": "Stove", "c": "<script>alert(1)</script> {{ 7 * 7 }}"}
    events = "u,a,1 u,b,1 v,a,1 w,b,1 v,b,9 u,a,9"
    results = backtest(
        *files(tmp_path, events, titles), settings=SETTINGS | {"sweep.exposure.share": [1]}
    )
    said = capsys.readouterr().err
    assert "No pairs, so judging is skipped" in said
    assert "the judge could not be audited" in said
    assert "validation has nothing to choose on" in said
    assert sorted(results.table("rankings")["items"].item()) == ["b", "c"]
    assert set(results.metrics["group"]) == {"warm", "all"}
    assert list(results.table("sweep/exposure.share/1/rankings")["items"].item()) == ["c", "b"]
    assert sorted(results.table("replay_rankings")["items"].item()) == ["b", "c"]
    assert set(results.table("replay_sweep")["setting"]) == {"exposure.share"}
    assert set(results.table("sweep")["setting"]) == {"exposure.share"}
    page = results.report.read_text()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; {{ 7 * 7 }}" in page
    assert "<script" not in page


def test_with_no_cold_item_and_no_title_it_finishes_and_says_what_it_skipped(
    backtest, tmp_path, capsys
):
    events = " ".join(f"u{n},{'abcd'[(n + t) % 4]},{t}" for n in range(8) for t in range(4))
    results = backtest(
        *files(tmp_path, events, dict.fromkeys("abcd", "")),
        settings=SETTINGS | {"runs": ["newest", "repeat", "item-knn", "default"]},
    )
    said = capsys.readouterr().err
    assert "cold recall is skipped" in said
    assert "newest is left out" in said
    assert results.metrics.query("k == 5").groupby("run").recall.agg(list).to_dict() == {
        "item-knn": [1, 1],
        "default": [1, 1],
    }
    assert results.table("preferences").empty
