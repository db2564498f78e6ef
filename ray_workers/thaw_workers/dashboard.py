"""Ray's job client with retries, for a dashboard that is behind a proxy or briefly down."""

import time
from typing import Any

import requests
from ray.job_submission import JobSubmissionClient

from thaw_core.errors import StageError

RETRY_SECONDS = 60
PAUSE_SECONDS = 0.5
_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
_TRANSIENT_ERRORS = (
    requests.ConnectionError,
    requests.Timeout,
    requests.exceptions.ChunkedEncodingError,
)


class RetryingJobClient(JobSubmissionClient):
    """Retries a request for `retry_seconds` after a transient failure, then raises StageError."""

    def __init__(self, address: str, retry_seconds: float = RETRY_SECONDS) -> None:
        self.retry_seconds = retry_seconds
        super().__init__(address)

    def submit_once(self, submission_id: str, **job: Any) -> None:
        """Submit a job once. If a response is lost, Ray refuses the retry as a duplicate."""
        try:
            self.submit_job(submission_id=submission_id, **job)
        except RuntimeError:
            if submission_id not in (each.submission_id for each in self.list_jobs()):
                raise

    def _do_request(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        """Add retries and a time-out to the method that all of the client's requests go through."""
        deadline = time.monotonic() + self.retry_seconds
        options.setdefault("timeout", RETRY_SECONDS)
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
