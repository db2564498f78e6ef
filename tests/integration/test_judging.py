"""The judge's replicas on real Ray, asking a server that counts what it is asked."""

import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pyarrow as pa
import pytest
from making import at, latest, make_task, outputs_of, rows_of, stored
from mock_server import by_shared_words, serving
from toy import toy_split
from watching import watch

from thaw_core.errors import InputError, StageError
from thaw_core.io import tables
from thaw_core.llm.blend import TEXT_SIGNALS
from thaw_core.llm.judge import SIGNALS
from thaw_core.settings import Resources
from thaw_core.stages import progress
from thaw_core.stages.specs.training import JudgeTask

BATCHES, QUERIES = 8, 4
PER_BATCH = QUERIES * 3
"""Requests: each query's history alone, and with each of two candidates."""


def pairs_of(batches):
    return [
        {
            "key": n,
            "batch": n // QUERIES,
            "user_id": "secret-user",
            "timestamp": at(1),
            "history": ["i0"],
            "history_titles": [f"query{n} coffee"],
            "candidates": ["i160", "i161"],
            "candidate_titles": ["coffee mug", "poison tent" if n == 5 else "red tent"],
        }
        for n in range(batches * QUERIES)
    ]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, signals = tmp_path_factory.mktemp("inputs"), [*SIGNALS["lift"], *TEXT_SIGNALS]
    made = {
        "pairs": pa.Table.from_pylist(pairs_of(BATCHES)),
        "audit": {"judge": ["llm"], "beats_chance": [True], "adds": [False]},
        "blend": {"signal": signals, "weight": [-2.0] + [0.0] * (len(signals) - 1)},
    }
    return toy_split(folder) | {name: stored(folder / name, rows) for name, rows in made.items()}


@pytest.fixture
def server():
    def answer(path, request):
        return (400, {}) if "poison" in request["prompt"] else by_shared_words(path, request)

    with serving(answer) as started:
        yield started


def judging(folder, inputs, server, required=True, must_add=False, **more):
    params = {"judge": {"engine": "server", "url": server.url}, "required": required}
    params |= {"must_add": must_add}
    return make_task(folder, JudgeTask, params, inputs, **more)


def asked(server):
    return Counter(each["prompt"] for each in server.requests if "query" in each["prompt"])


def assert_whole(task):
    """`coffee` is 4.9 nats likelier after each history. One pair has no answer."""
    rows = rows_of(outputs_of(task)["preferences"], "key", "probability", "blended")
    assert sorted(key for key, *_ in rows) == [n for n in range(BATCHES * QUERIES) if n != 5]
    assert [row[1:] for row in rows] == [pytest.approx((0.7729, 0.0794), abs=1e-3)] * len(rows)


def test_a_larger_sample_asks_only_for_what_is_missing(engines, inputs, server, tmp_path):
    few = {"pairs": stored(tmp_path / "few", pa.Table.from_pylist(pairs_of(1)))}
    tasks = [
        judging(tmp_path, inputs | few, server).model_copy(update={"scratch": str(tmp_path / "s")}),
        judging(tmp_path, inputs, server, fingerprint="larger"),
    ]
    engines.run(tasks, lambda: None)
    assert_whole(tasks[1])
    assert (len(asked(server)), set(asked(server).values())) == (BATCHES * PER_BATCH, {1})
    assert "for want of an answer: 1" in progress.told(tasks[1])[-1]
    assert not any(
        "secret" in str(request) or "i160" in str(request) for request in server.requests
    )


def test_a_killed_actor_costs_at_most_one_batch(engines, inputs, server, tmp_path):
    server.delay, task = 0.05, judging(tmp_path, inputs, server)
    with ThreadPoolExecutor(1) as background:
        running = background.submit(engines.run, [task], lambda: None)
        while len(asked(server)) < 3.5 * PER_BATCH and not running.done():
            time.sleep(0.005)
        killed = 0
        for process in psutil.Process(engines.running["ray"].process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if "ray::_Actor" in " ".join(process.cmdline()):
                    process.kill()
                    killed += 1
        running.result()
    assert killed == 1
    assert_whole(task)
    assert asked(server).total() <= (BATCHES + 1) * PER_BATCH


def test_a_killed_command_costs_at_most_one_batch_and_keeps_no_key(
    engines, inputs, server, tmp_path, monkeypatch
):
    monkeypatch.setenv("THAW_API_KEY", "made-up-key")
    server.delay, task = 0.2, judging(tmp_path, inputs, server)
    script = (
        "import sys\n"
        "from thaw.engines.executor import Executor\n"
        "from thaw.runtime.workspace import Workspace\n"
        "from thaw_core.stages.specs.training import JudgeTask\n"
        "task = JudgeTask.model_validate_json(sys.argv[1])\n"
        "with Executor(Workspace.create(sys.argv[2]), task.resources, 0, print) as engines:\n"
        "    engines.run([task], lambda: None)"
    )

    def midway(root, _):
        return len(asked(server)) > 2 * PER_BATCH and not root.kill()

    killed = watch([sys.executable, "-c", script, task.model_dump_json(), tmp_path / "w"], midway)
    psutil.wait_procs(killed.survivors, timeout=10)
    assert killed.code == -9
    assert not task.is_done()
    assert server.keys == {"Bearer made-up-key"}
    assert not any(b"made-up-key" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
    # With no finished parts to go by, only the stored answers can save the work.
    server.delay, rerun = 0, task.model_copy(update={"scratch": str(tmp_path / "empty")})
    engines.run([rerun], lambda: None)
    assert_whole(rerun)
    # The query that got no answer is tried again, whichever batch was lost.
    again = [prompt for prompt, times in asked(server).items() if times > 1]
    assert len([prompt for prompt in again if "query5 " not in prompt]) <= PER_BATCH
    assert max(asked(server).values()) <= 2
    assert tables.read(latest(task.answers)).to_pandas().key.is_unique


def test_a_judge_at_chance_or_of_no_use_is_used_only_on_request(engines, inputs, server, tmp_path):
    engines.run([task := judging(tmp_path / "useless", inputs, server, True, True)], lambda: None)
    assert "add to the model" in progress.told(task)[0]
    verdict = {"judge": ["llm"], "beats_chance": [False], "adds": [False]}
    inputs = inputs | {"audit": stored(tmp_path / "a", verdict)}
    engines.run([task := judging(tmp_path / "refused", inputs, server)], lambda: None)
    assert (server.requests, rows_of(outputs_of(task)["preferences"], "key")) == ([], [])
    assert "audit.required=false" in progress.told(task)[0]
    engines.run([task := judging(tmp_path / "wanted", inputs, server, False)], lambda: None)
    assert_whole(task)


def test_a_dead_server_ends_the_job_with_its_cause(engines, inputs, server, tmp_path):
    server.answer = lambda *_: (503, {"error": "out of memory"})
    task = judging(tmp_path, inputs, server, resources=Resources(server_retries=0))
    with pytest.raises(StageError, match=r"is down: HTTP 503.*out of memory"):
        engines.run([task], lambda: None)


def test_an_actors_complaint_about_a_setting_reaches_the_user(
    stage, inputs, judge_folder, tmp_path
):
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).symlink_to(judge_folder / name)
    (tmp_path / "config.json").write_text('{"model_type": "t5"}')
    judge = {"model": str(tmp_path), "engine": "transformers", "dtype": "float32"}
    with pytest.raises(InputError, match=r"^\S+ is not a causal language model"):
        stage(JudgeTask, {"judge": judge, "required": True, "must_add": False}, inputs)
