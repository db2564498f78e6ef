"""The nightly job over weeks and over a year, with the folder aged between its commands."""

import random
import signal
import subprocess
import sys
from datetime import date, timedelta
from unittest.mock import Mock

import pandas as pd
import pytest
from folders import age, assert_readers_agree, files_of, maintain, released

import thaw
from thaw.serving.manifest import PUBLIC
from thaw.stages import release

OPENING = date(2024, 1, 1)
KINDS = ["Dog Leash", "Dog Bed", "Coffee Mug", "Coffee Grinder", "Camp Stove", "Camp Chair"]
KILLED_REFRESH = """
import os, signal, sys, thaw
from thaw_core.io.tables import Copy

commit, left = Copy.commit, int(sys.argv[1])

def commit_or_die(copy, *marks):
    global left
    if "released" not in copy.folder.text:
        if not left:
            os.kill(os.getpid(), signal.SIGKILL)
        left -= 1
    commit(copy, *marks)

Copy.commit = commit_or_die
thaw.refresh(*sys.argv[2:])
"""


class Shop:
    """It sells four items a day, and gives thaw the events that have not been published."""

    def __init__(self, verb, folder, settings):
        self.verb, self.folder, self.out = verb, folder, folder / "out"
        self.draw, self.day, self.events, self.given = random.Random(0), 0, [], 0
        self.items = pd.DataFrame({"title": [f"{KINDS[n % 6]} {n // 6}" for n in range(90)]})
        self.items["item_id"] = [f"i{n}" for n in self.items.index]
        self._sell(60)
        verb("recommend", *self._files(self.events), settings=settings)
        self._published()

    def _sell(self, days):
        for day in range(self.day, self.day + days):
            for user in self.draw.sample(range(40), 4):
                item = self.draw.randrange(min(90, 30 + day // 6))
                self.events.append((f"u{user}", f"i{item}", OPENING + timedelta(day)))
        self.day += days

    def _files(self, events, items=None):
        paths = self.folder / "events.csv", self.folder / "items.csv"
        log = pd.DataFrame(events, columns=["user_id", "item_id", "timestamp"])
        log.to_csv(paths[0], index=False)
        (self.items if items is None else items).to_csv(paths[1], index=False)
        return *paths, self.out

    def _published(self):
        self.given, self.lists = len(self.events), assert_readers_agree(self.out)
        assert set(thaw.status(self.out).state) == {"done"}

    def refresh(self):
        replaced = self.lists.release[0]
        self.verb("refresh", *self._files(self.events[self.given :]))
        self._published()
        scored, failure = thaw.Results(self.out).table("monitoring"), self._last_failure()
        assert scored.release.is_unique and scored.release.iloc[-1] == replaced
        assert failure["command"] != "refresh" or failure["resolved_at"]

    def _last_failure(self):
        return thaw.health(self.out)["last_failure"]

    def refit(self):
        self.verb("recommend", *self._files(self.events))
        self._published()

    def refused(self):
        nearly_all = self.items[1:].assign(available=False)
        with pytest.raises(thaw.InputError, match="old ones are kept"):
            self.verb("refresh", *self._files(self.events[self.given :], nearly_all))
        pd.testing.assert_frame_equal(assert_readers_agree(self.out), self.lists)

    def refused_refit(self):
        with pytest.raises(thaw.InputError, match=r"holds [\d,]+ later events"):
            self.verb("recommend", *self._files(self.events[:240]))
        pd.testing.assert_frame_equal(assert_readers_agree(self.out), self.lists)

    def killed(self, commits):
        """The last step runs in a process of its own, which dies after so many public commits."""
        files = self._files(self.events[self.given :])
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(release, "run", Mock(side_effect=KeyboardInterrupt))
            self.verb("refresh", *files)
        command = [sys.executable, "-c", KILLED_REFRESH, str(commits), *files]
        assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
        assert self._last_failure()["message"] == "The command was killed."
        lists = assert_readers_agree(self.out)
        assert lists.equals(self.lists) == (commits == 0)
        self.given, self.lists = len(self.events) if commits else self.given, lists

    def maintained(self):
        states = thaw.status(self.out).state.tolist()
        maintain(self.out)
        assert thaw.status(self.out).state.tolist() == states
        pd.testing.assert_frame_equal(assert_readers_agree(self.out), self.lists)

    def live(self, script):
        """Each entry is the days that pass, and what then happens. Returns the folder's sizes."""
        sizes = []
        for days, action, *arguments in script:
            self._sell(days)
            age(self.out, days)
            getattr(self, action)(*arguments)
            kept = released(self.out, "interactions")
            found = zip(kept.user_id, kept.item_id, kept.timestamp.dt.date, strict=True)
            assert sorted(found) == sorted(self.events[: self.given])
            stored = [file for file in files_of(self.out) if file.parent.name != "logs"]
            sizes.append(sum(file.stat().st_size for file in stored))
            print(f"day {self.day - 60}: {action}, {sizes[-1]:,} bytes in {len(stored)} files")
        return sizes

    def assert_nothing_is_left_over(self):
        tables = self.out / "tables"
        for model in tables.rglob("model"):
            assert len(list(model.glob("_*/weights.safetensors"))) == 1
        assert len(list(tables.glob("released/interactions-*"))) <= 2
        assert len(list(self.out.glob("releases/*"))) <= 2
        assert not list(self.out.glob("scratch/*-*"))
        for name in PUBLIC:  # two releases within the week, of at most three files each
            assert len(list(tables.glob(f"{name}/*.parquet"))) <= 6


def test_eight_weeks(verb, tmp_path):
    shop = Shop(verb, tmp_path, {"profile": "cpu", "runs": ["popular"]})
    script = [(1, "killed", 1), (1, "refused"), (45, "maintained"), (0, "refused_refit")]
    shop.live([*script, (8, "refresh")])
    shop.assert_nothing_is_left_over()


@pytest.mark.slow
def test_400_days(verb, tmp_path):
    settings = {"profile": "cpu", "runs": ["default-no-llm"], "train.epochs": 2, "train.width": 16}
    shop, sizes = Shop(verb, tmp_path, settings), []
    for commits in (0, 2):
        script = [(1, "refused"), (8, "refresh"), (1, "killed", commits), (1, "refused")]
        script += [(45, "refresh"), (45, "maintained"), (0, "refused_refit"), (1, "refresh")]
        script += [(1, "killed", commits + 1), (45, "maintained"), (44, "refit"), (8, "refresh")]
        sizes.append(shop.live(script)[-1])
        shop.assert_nothing_is_left_over()
    assert shop.day == 60 + 400
    assert sizes[1] < 1.5 * sizes[0]  # the log itself has grown by three quarters
