"""Replaces the Ray driver when the command is outside the cluster, and submits Ray jobs instead.

With `--check`, it only tests that the dashboard accepts requests.
"""

import json
import logging
import os
import sys
import time
from typing import Any
from uuid import uuid4

from ray.job_submission import JobStatus

from thaw_core.data.hashing import digest
from thaw_core.errors import InputError, StageError
from thaw_core.stages import driver
from thaw_core.stages.task import Task
from thaw_workers.dashboard import PAUSE_SECONDS, RetryingJobClient

logger = logging.getLogger("thaw_workers.relay")  # `__name__` is "__main__" here

CHECK_SECONDS = 3
"""How long `--check` retries. Before the first stage, silence likely means a wrong address."""


class JobRelay:
    """Submits each list of tasks as one job to the dashboard at `address`."""

    def __init__(self, address: str, runtime_env: dict[str, Any]) -> None:
        self.address, self.runtime_env = address, runtime_env
        self.job: str | None = None

    def run(self, tasks: list[Task]) -> None:
        """Submit the tasks, wait for the job, and copy its log to standard error.

        Raises:
            InputError: If the job refused its input.
            StageError: If the job failed otherwise, or the dashboard stopped answering.
        """
        client, owner = RetryingJobClient(self.address), {"thaw": digest(tasks[0].answers)}
        # The command holds the folder's lock, so any other job on that folder is an orphan.
        for job in client.list_jobs():
            if (job.metadata or {}) == owner and not job.status.is_terminal():
                logger.warning("Stopping the orphaned Ray job %s", job.submission_id)
                self._stop(job.submission_id)
        self.job = f"thaw-{tasks[0].stage}-{uuid4().hex[:12]}"
        request = tasks[0].in_scratch(f"{self.job}.json")
        request.write(driver.dump_tasks(tasks))
        client.submit_once(
            entrypoint='python -m thaw_workers "$THAW_TASKS"',
            submission_id=self.job,
            runtime_env=self.runtime_env
            | {"env_vars": self.runtime_env["env_vars"] | {"THAW_TASKS": request.text}},
            metadata=owner,
        )
        print(f"To follow it: ray job logs --follow {self.job}", file=sys.stderr, flush=True)
        status = self._wait(self.job)
        print(log := client.get_job_logs(self.job), file=sys.stderr, flush=True)
        if status != JobStatus.SUCCEEDED:
            reply = driver.reply_in(log)
            if reply and reply.is_input_error:
                raise InputError(reply.error)
            message = (client.get_job_info(self.job).message or "").partition("\n")[0]
            raise StageError(reply.error if reply else f"Ray job {self.job} {status}: {message}")

    def stop(self) -> None:
        """Stop the last job, and wait until it has ended."""
        if self.job:
            self._stop(self.job)

    def _stop(self, job: str) -> None:
        RetryingJobClient(self.address).stop_job(job)
        self._wait(job)

    def _wait(self, job: str) -> JobStatus:
        client = RetryingJobClient(self.address)
        while not (status := client.get_job_status(job)).is_terminal():
            time.sleep(PAUSE_SECONDS)
        return status


if __name__ == "__main__":
    relay = JobRelay(**json.loads(os.environ["THAW_RAY_INIT"]))
    if sys.argv[1:] == ["--check"]:
        sys.excepthook = lambda _, error, __: print(str(error).strip().partition("\n")[0])
        RetryingJobClient(relay.address, CHECK_SECONDS).list_jobs()
    else:
        driver.main(relay.run, relay.stop)
