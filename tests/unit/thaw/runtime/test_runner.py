"""How the runner shares the steps between two engines that work at the same time."""

import pytest
from graphs import Stamping

from thaw.runtime import timings
from thaw_core.errors import InputError, StageError

NO_LLM = {"runs": ["default-no-llm"]}


@pytest.fixture
def slow(monkeypatch):
    """Make each engine end its tasks only at the runner's next wait, and Ray at every third.

    The list gets the labels of the running steps at each wait, as `status` reads them.
    """
    seen, busy = [], {}

    def submit(self, tasks):
        engine = tasks[0].engine
        assert engine not in busy
        busy[engine] = tasks
        return lambda: engine not in busy

    def wait(self):
        seen.append({name for name, took in timings.read(self.workspace).items() if took is None})
        for engine in list(busy):
            if engine != "ray" or len(seen) % 3 == 0:
                self.run(busy.pop(engine), None)

    monkeypatch.setattr(Stamping, "submit", submit)
    monkeypatch.setattr(Stamping, "wait", wait, raising=False)
    return seen


def test_spark_works_while_ray_does_and_the_report_waits_for_both(walk, slow):
    ran = walk(NO_LLM)
    assert slow[:2] == [{"ingest"}, {"split", "embed"}]
    for training in ("train validation default-no-llm", "train default-no-llm"):
        assert any(training in running and len(running) == 2 for running in slow)
    assert (slow[-1], ran[-1]) == ({"report"}, "report")
    assert walk(NO_LLM) == []


def test_the_first_error_ends_the_run_and_the_other_engines_step_is_left_to_do(
    walk, slow, monkeypatch, caplog
):
    submit = Stamping.submit

    def refuse():
        raise InputError("No.")

    def refusing_to_split(self, tasks):
        return refuse if tasks[0].stage == "split" else submit(self, tasks)

    monkeypatch.setattr(Stamping, "submit", refusing_to_split)
    with caplog.at_level("WARNING", "thaw"), pytest.raises(InputError, match="No"):
        walk(NO_LLM)
    assert [message.partition(" after")[0] for message in caplog.messages] == [
        "Step split failed",
        "Step embed interrupted",
    ]


def test_a_step_that_commits_nothing_fails(walk, slow, monkeypatch):
    monkeypatch.setattr(Stamping, "run", lambda *_: None)
    with pytest.raises(StageError, match="ingest ended without its tables"):
        walk(until="ingest")
