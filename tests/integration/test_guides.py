"""Run the commands of the README and of docs/your-own-data.md as they are written."""

import json
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest
import typer

import thaw
from thaw import cli
from thaw.synthetic import write_shop

ROOT = Path(__file__).parents[2]
CHEAP = ["--set", 'runs=["item-knn"]']
"""Added to each backtest, so that nothing is embedded, judged or trained."""
LAST_WEEK = "2025-06-01"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return list(filter(None, (shlex.split(line, comments=True) for line in lines)))


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A tiny shop's events and catalog. The test runs in an empty folder."""
    files = write_shop(tmp_path / "generated", customers=120)
    monkeypatch.chdir(tmp_path)
    return map(pd.read_csv, files)


@pytest.fixture
def run(verb, monkeypatch, capsys):
    """Run a `thaw` command line on the shared engines, and give what it printed."""
    command = typer.main.get_command(cli.app)
    monkeypatch.setattr(thaw, "main", command.main, raising=False)

    def run(words):
        assert Path(words[0]).name == "thaw"
        assert not verb("main", words[1:] + CHEAP * (words[1] == "backtest"), standalone_mode=False)
        return capsys.readouterr().out

    return run


def test_the_readme(shop, run):
    log, items = shop
    items.to_csv("items.csv", index=False)
    log[log.timestamp < LAST_WEEK].to_csv("events.csv", index=False)
    log[log.timestamp >= LAST_WEEK].to_csv("new-events.csv", index=False)
    for words in commands("README.md"):
        if words[0] == "make":
            assert re.search(rf"^{words[1]}:", (ROOT / "Makefile").read_text(), re.M)
        elif "pip" not in Path(words[0]).name:  # tests/slow makes the installs
            run(words)
    results = thaw.Results("results")
    assert results.report.exists()
    assert set(results.table("recommendations").user_id) == set(log.user_id)


def write_order_lines(log, items, example):
    """The guide's own rows, and the shop's in the same columns."""
    lines = log.merge(items).assign(invoice=log.index + 1000, quantity=1, price=9.5)
    lines["timestamp"] = pd.to_datetime(lines.timestamp).dt.strftime("%Y-%m-%d %H:%M")
    columns = ["invoice", "item_id", "title", "category", "quantity", "timestamp", "price"]
    lines, (header, _, rows) = lines[[*columns, "user_id"]], example.partition("\n")
    promoted = "1,P0310,Paceleaf Trail Running Socks,Running,1,2025-03-02 10:00,9.5,C00001\n"
    is_late = lines.timestamp >= LAST_WEEK
    for name, part, more in (
        ("orders.csv", lines[~is_late], rows + promoted),
        ("last-week.csv", lines[is_late], ""),
        ("test-period.csv", lines[is_late], ""),
    ):
        Path(name).write_text(f"{header}\n{more}{part.to_csv(header=False, index=False)}")


def test_your_own_data(shop, run, capsys):
    page, (log, items) = "docs/your-own-data.md", shop
    write_order_lines(log, items, *blocks(page, "csv"))
    Path("shop.toml").write_text(*blocks(page, "toml"))
    printed = {words[1]: run(words) for words in commands(page)}

    lists = pd.read_parquet("lists.parquet").merge(items, how="left")
    assert lists.groupby("user_id").size().eq(10).all()
    assert not {"POST", "P0007"} & set(lists.item_id)
    assert lists.groupby(["user_id", "category"]).size().max() <= 4
    assert lists[lists.reason == "pinned"].item_id.value_counts().idxmax() == "P0204"
    assert 0 < lists.is_holdout.mean() < 0.3
    audience = pd.read_csv("audience.csv")
    assert list(audience["rank"]) == list(range(1, len(audience) + 1)) != []

    status, monitoring = json.loads(printed["status"]), pd.read_csv("monitoring.csv", dtype=str)
    assert status["release"] in printed["refresh"]
    assert f"a hit rate of {status['hit_rate']:.1%}" in printed["refresh"]
    assert list(monitoring.release) == [lists.release[0]] * 2 == [status["scored_release"]] * 2

    exec(*blocks(page, "python"), {})
    gain, low, high = map(float, re.findall(r"[+-]\d+\.\d+", capsys.readouterr().out))
    assert low < gain < high
