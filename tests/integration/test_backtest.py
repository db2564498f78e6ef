"""The whole job: once through the command, then variations on it through the Python API."""

import math
import random
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from protocol import cut_of, queries_of, ranks_of
from stage_versions import assert_stage_versions
from watching import watch

import thaw
from thaw.api import DEMO_SETTINGS
from thaw.engines import jars
from thaw.runtime import hub
from thaw.serving.inheriting import for_recommend
from thaw_core.models.metadata import ModelMetadata
from thaw_core.settings import Embed

RUNS = ["popular", "trending", "text-history", "sasrec-aug", "neumf-id", "default"]
SETTINGS = {"profile": "cpu", "runs": RUNS, "sample.max_queries": 6, "train.epochs": 2}
SETTINGS |= {"audit.first_pairs": 90, "judge.title_tokens": 12}


def demo_command(out):
    flags = [word for name, value in SETTINGS.items() for word in ("--set", f"{name}={value}")]
    return [sys.executable, "-m", "thaw", "demo", "--out", out, *flags]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("demo") / "Zoë's 100% run=1"


@pytest.fixture(scope="module")
def command(out, judge_folder):
    # Downloads come first, so that the watched command has no reason to leave loopback.
    hub.require(Embed(), print)
    jars.required(is_on_s3=False)
    watched = watch(demo_command(out))
    assert watched.code == 0, watched.err
    return watched


@pytest.fixture(scope="module")
def results(command, out):
    return thaw.Results(out)


@pytest.fixture(scope="module")
def files(results, out):
    return out / "shop/synthetic-events.csv", out / "shop/synthetic-items.csv"


def test_it_stays_on_loopback_and_leaves_no_process(command):
    assert len(command.processes) > 10
    assert command.addresses
    assert command.outside_loopback == set()
    assert command.survivors == []


def test_results_go_to_standard_output_progress_to_standard_error_and_logs_to_files(command, out):
    assert "Synthetic shop, replayed: recall@50" in command.out
    assert "Ship default." in command.out
    assert all(run in command.out for run in RUNS)
    assert command.err.index("judge up to 6 training queries") < command.err.index("ingest: done")
    assert "expected time" in command.err
    assert not any(word in command.out + command.err for word in ("WARN", "INFO", "Warning"))
    assert (out / "logs/ray.log").read_text().count("Started a local Ray instance") == 1
    assert (out / "logs/spark.log").read_text().count("Setting default log level") == 1


def test_the_figures_follow_from_the_exported_lists(results, files, tmp_path):
    log = pd.read_csv(files[0], parse_dates=["timestamp"])
    events = list(zip(log.user_id, log.item_id, log.timestamp, strict=True))
    queries = queries_of(events, cut_of(events))
    rankings = pd.read_parquet(thaw.export(results.path, "rankings", tmp_path / "r.parquet"))
    ranks = {run: ranks_of(queries, rankings, run) for run in RUNS}
    assert len(results.metrics) == len(RUNS) * 3 * 3
    for row in results.metrics.itertuples():
        group = [
            rank
            for cold, rank in ranks[row.run]
            if row.group in ("all", "cold" if cold else "warm")
        ]
        hits = [rank for rank in group if rank and rank <= row.k]
        assert (row.queries, row.recall) == (len(group), len(hits) / len(group))
        assert row.ndcg == pytest.approx(sum(1 / math.log2(1 + rank) for rank in hits) / len(group))
        assert row.low <= row.recall <= row.high


def test_exposure_figures_and_paired_differences_follow_too(results):
    catalog, rankings = results.table("catalog"), results.table("rankings")
    tops = rankings[rankings.run == "default"]["items"].map(lambda items: items[:10]).explode()
    cold = tops[tops.isin(catalog.item_id[catalog.is_cold])]
    metrics = results.metrics.set_index(["run", "group", "k"])
    row = metrics.loc["default", "cold", 10]
    assert row.cold_slot_share == len(cold) / len(tops)
    assert row.cold_catalog_share == cold.nunique() / catalog.is_cold.sum()
    assert row.recall_among_cold >= row.recall
    gaps = results.table("comparisons").set_index(["run", "baseline", "group", "k"])
    gap = gaps.loc["default", "popular", "cold", 10]
    assert 0 < gap.low < gap.difference == row.recall - metrics.loc["popular", "cold", 10].recall


def test_default_finds_cold_items_within_its_budget_of_warm_recall(results):
    recall = results.metrics.set_index(["run", "group", "k"])["recall"]
    assert recall["default", "cold", 50] > recall["text-history", "cold", 50] > 0.3
    assert recall["default", "warm", 50] > 2 * recall["popular", "warm", 50]
    without_cold = results.table("validation/curves").query("run == 'default' and level == 0")
    kept = results.table("validation/metrics").set_index(["run", "group", "k"])["recall"]
    assert 0.85 < kept["default", "warm", 50] / without_cold.warm_recall.item() < 1


def test_no_item_is_listed_before_its_launch(results):
    launches = results.table("items").set_index("item_id")["launched_at"]
    listed = results.table("rankings").explode("items")
    assert (launches > listed.timestamp.min()).any()
    assert (listed["items"].map(launches) <= listed.timestamp).all()


def test_the_report_is_one_page_that_needs_nothing_else(results):
    page = results.report.read_text()
    recall = (
        results.table("replay_metrics")
        .query("run == 'default' and group == 'cold' and k == 50")
        .recall.item()
    )
    assert all(
        part in page
        for part in (
            "synthetic data",
            "What new items gain",
            "The judge",
            "<svg",
            f"{100 * recall:.1f} <small>",
        )
    )
    assert not any(part in page for part in ("<script", "<link", "src="))


def test_no_stage_changes_its_output_without_its_version(results):
    file = Path(__file__).with_name("backtest_outputs.json")
    # The number of epochs that validation chooses may differ between processors.
    assert_stage_versions(results.path, file, ignore=["epochs"], tolerances={"recall": 0.05})


def test_the_same_command_again_skips_every_step_and_starts_no_engine(command, out):
    again = watch(demo_command(out))
    assert (again.code, again.out) == (0, command.out)
    assert again.err.count("skipped") == len(thaw.status(out)) == command.err.count("done in")
    assert (out / "logs/spark.log").read_text().count("Setting default log level") == 1


def test_an_audit_pays_only_for_what_the_backtest_has_not_asked(verb, results, files, tmp_path):
    shutil.copytree(results.path, tmp_path / "out")
    small, settings = results.table("audit").set_index("judge"), DEMO_SETTINGS | SETTINGS
    audited = verb("audit", *files, tmp_path / "out", settings=settings | {"audit.pairs": 30})
    rows, answers = audited.table("audit").set_index("judge"), audited.table("answers")
    assert audited.ran == ("sample auditing", "audit")
    assert small.beats_chance["llm"] and small.accuracy["default-no-llm"] > 0.7
    assert rows.added.notna().tolist() == [
        name.startswith("llm") or name == "default" for name in rows.index
    ]
    assert set(rows.pairs) == {30}
    assert 0 <= rows.first_share["llm-choice"] <= 1
    assert rows.job_tokens["llm-choice"] > rows.job_tokens["llm"] > 0
    assert (answers.asking == "lift").sum() == len(results.table("answers"))
    assert answers.key.is_unique


def test_recommend_takes_a_backtests_choices_and_leaves_it_be(verb, results, files, tmp_path):
    out = shutil.copytree(results.path, tmp_path / "out")
    served = verb("recommend", *files, out, backtest=out, settings={"runs": ["text-history"]})
    assert not [step for step in served.ran if "validation" in step]
    assert served.table("recommendations").user_id.nunique() == 1200
    assert served.report.exists()
    assert served.metrics.equals(results.metrics)
    settings, chosen = for_recommend({}, out, None)
    assert (settings.runs, settings.train.epochs) == (("default",), 2)
    assert (
        chosen.choice
        == ModelMetadata.model_validate_json(results.table("runs/default/model").card[0]).choice
    )


def test_a_changed_training_setting_asks_the_llm_nothing(backtest, results, files, tmp_path):
    shutil.copytree(results.path, tmp_path / "out")
    settings = DEMO_SETTINGS | SETTINGS | {"train.max_shift": 0.1}
    changed = backtest(*files, tmp_path / "out", settings=settings, until="validate")
    assert changed.ran[0] == "train validation default-no-llm"
    assert len(changed.table("answers")) == len(results.table("answers"))
    assert not changed.table("validation/metrics").equals(results.table("validation/metrics"))


def test_neither_later_events_nor_row_order_nor_partitions_change_anything(
    backtest, results, files, tmp_path
):
    log, items = (pd.read_csv(path, dtype=str) for path in files)
    limit = log.timestamp.sort_values().iloc[len(log) * 8 // 10]
    later = log.timestamp > limit
    log.loc[later, "item_id"] = random.Random(0).choices(list(items.item_id), k=later.sum())
    for rows, name in ((log, "log.csv"), (items, "items.csv")):
        rows.sample(frac=1, random_state=0).to_csv(tmp_path / name, index=False)
    other = backtest(
        tmp_path / "log.csv",
        tmp_path / "items.csv",
        tmp_path / "out",
        settings=DEMO_SETTINGS | SETTINGS,
    )

    def same(name, keep=lambda rows: rows):
        mine, theirs = (
            sorted(map(repr, keep(found.table(name)).map(_plain).itertuples(index=False)))
            for found in (results, other)
        )
        return len(mine) > 0 and mine == theirs

    def weights(found):
        paths = Path(found.path).rglob("weights.safetensors")
        return {path.parents[1].relative_to(found.path): path.read_bytes() for path in paths}

    for name in ("pairs", "preferences", "exposure", "validation/metrics", "replay/rankers"):
        assert same(name), name
    for name in ("queries", "rankings", "replay_rankings"):
        assert same(name, lambda rows: rows[rows.timestamp <= limit]), name
    before, after = (
        rows[rows.refresh <= limit].sort_values(["refresh", "item"], ignore_index=True)
        for rows in (results.table("replay/statistics"), other.table("replay/statistics"))
    )
    pd.testing.assert_frame_equal(before, after, rtol=1e-12)
    assert len(weights(results)) == 7
    assert weights(other) == weights(results)
    assert not same("metrics")


def _plain(value):
    return value.tolist() if hasattr(value, "tolist") else value
