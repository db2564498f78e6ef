"""Ray's job client, for a dashboard that is behind a proxy or away for a moment."""

import time
from typing import Any

import requests
from ray.job_submission import JobSubmissionClient

from thaw_core.errors import StageError

PATIENCE_SECONDS = 60
PAUSE_SECONDS = 0.5
_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
_TRANSIENT_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)


class PatientClient(JobSubmissionClient):
    """Repeats a request that the dashboard did not answer, for `patience` seconds."""

    def __init__(self, address: str, patience: float = PATIENCE_SECONDS) -> None:
        self.patience = patience
        super().__init__(address)

    def submit_once(self, submission_id: str, **job: Any) -> None:
        """Submit a job. If only the answer was lost, Ray refuses the repeat as a duplicate."""
        try:
            self.submit_job(submission_id=submission_id, **job)
        except RuntimeError:
            if submission_id not in (each.submission_id for each in self.list_jobs()):
                raise

    def _do_request(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        """Every call of Ray's client goes through this, which has no time-out of its own."""
        deadline = time.monotonic() + self.patience
        options.setdefault("timeout", PATIENCE_SECONDS)
        while True:
            try:
                response = super()._do_request(method, endpoint, **options)
                if response.status_code not in _TRANSIENT_STATUSES:
                    return response
                cause = f"HTTP {response.status_code}"
            except _TRANSIENT_ERRORS as error:
                cause = type(error).__name__
            if time.monotonic() > deadline:
                raise StageError(f"{self._address} does not answer: {cause}")
            time.sleep(PAUSE_SECONDS)
