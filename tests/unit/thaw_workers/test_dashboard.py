"""Ray's own job client, against a dashboard whose proxy fails."""

import pytest
from making import make_task
from mock_server import serving

from thaw_core.errors import StageError
from thaw_workers import dashboard
from thaw_workers.relay import JobRelay


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(dashboard, "PAUSE_SECONDS", 0.001)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "made-up")


@pytest.mark.parametrize("status", [502, 503, 504])
def test_a_stage_runs_once_though_every_other_answer_is_lost(tmp_path, status):
    jobs = {}

    def dashboards_answer(path, request):
        if path == "/api/version":
            return 200, {"ray_version": "2.61.0"}
        if request:
            name = request["submission_id"]
            if name in jobs:
                return 500, "already exists"
            jobs[name] = {"type": "SUBMISSION", "status": "SUCCEEDED", "entrypoint": ""}
            jobs[name]["submission_id"] = name
            return 200, {"job_id": name, "submission_id": name}
        if path.endswith("/logs"):
            return 200, {"logs": ""}
        return 200, jobs.get(path.rpartition("/")[2], list(jobs.values()))

    def proxy(path, request):
        answer = dashboards_answer(path, request)
        return (status, "Bad Gateway") if len(server.requests) % 2 else answer

    with serving(proxy) as server:
        JobRelay(server.url.removesuffix("/v1"), {"env_vars": {}}).run([make_task(tmp_path)])
    assert (len(jobs), len(list(filter(None, server.requests)))) == (1, 2)


def test_a_dashboard_that_stays_away_ends_the_stage():
    with (
        serving(lambda *_: (502, "")) as server,
        pytest.raises(StageError, match="does not answer: HTTP 502"),
    ):
        dashboard.RetryingJobClient(server.url, retry_seconds=0.05)
