"""Run backtests on the cluster of infra/, and compare their output folders."""

from dataclasses import dataclass

import pytest
from cluster import Cluster
from making import rows_of
from watching import watch

import thaw
from thaw.runtime.workspace import Workspace
from thaw_core.io import tables

SMALL = (
    "profile=cpu",
    'runs=["default"]',
    "sample.max_queries=32",
    "judge.dtype=float32",
    "audit.first_pairs=12",
    "audit.required=false",
    "train.epochs=4",
    "train.width=32",
    "train.preference_weights=[0.1]",
)
SAME = {
    "queries": ("user_id", "timestamp", "item_id", "is_cold"),
    "pairs": ("user_id", "timestamp", "history", "candidates"),
    "preferences": ("user_id", "timestamp", "item_a", "item_b"),
}


@dataclass
class Shop:
    """A log, a catalog and `--set` values, from which backtest commands are built."""

    cluster: Cluster
    interactions: str
    items: str
    settings: tuple

    def command(self, out, *more, is_local=False):
        words = ["backtest", "--interactions", self.interactions, "--items", self.items]
        words += [] if is_local else ["--config", self.cluster.folder / "thaw.toml"]
        words += [word for each in self.settings for word in ("--set", each)]
        return [self.cluster.python, "-m", "thaw", *words, "--out", out, *more]

    def watch(self, out, *more, meddle=lambda *_: None, is_local=False):
        command = self.command(out, *more, is_local=is_local)
        return watch(command, meddle, env=self.cluster.environment)


def recalls(out):
    return thaw.Results(out).metrics.set_index(["run", "group", "k"]).sort_index()


def assert_same_questions(out, reference):
    for name, columns in SAME.items():
        for table in (name, f"validation/{name}"):
            found, expected = (Workspace.open(each).current(table) for each in (out, reference))
            assert rows_of(found, *columns) == rows_of(expected, *columns) != [], table


def assert_no_partial_table(out, reference):
    """Each table that exists reads to its end, and is as long as the reference's."""
    workspace, whole = Workspace.open(out), Workspace.open(reference)
    for name in whole.plan("backtest").writers:
        if found := tables.latest(workspace.table(name)):
            expected = tables.dataset(tables.latest(whole.table(name))).count_rows()
            assert len(tables.read(found)) == expected, name


def assert_as_undisturbed(out, reference):
    assert set(thaw.status(out).state) == {"done"}
    assert_same_questions(out, reference)
    assert_no_partial_table(out, reference)
    assert dict(recalls(out).recall) == pytest.approx(dict(recalls(reference).recall), abs=0.002)
