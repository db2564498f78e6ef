"""Stands in for the Ray driver outside the cluster: each list of tasks is a Ray job."""

import json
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
from thaw_workers.dashboard import PAUSE_SECONDS, PatientClient

CHECK_SECONDS = 3
"""Before the first stage, a dashboard that does not answer is likely a wrong address."""


class Relay:
    def __init__(self, address: str, runtime_env: dict[str, Any]) -> None:
        self.address, self.runtime_env = address, runtime_env
        self.job: str | None = None

    def run(self, tasks: list[Task]) -> None:
        client, owner = PatientClient(self.address), {"thaw": digest(tasks[0].answers)}
        # The command holds the folder's lock, so any other job on it has lost its command.
        for job in client.list_jobs():
            if (job.metadata or {}) == owner and not job.status.is_terminal():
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
            said = (client.get_job_info(self.job).message or "").partition("\n")[0]
            raise StageError(reply.error if reply else f"Ray job {self.job} {status}: {said}")

    def stop(self) -> None:
        if self.job:
            self._stop(self.job)

    def _stop(self, job: str) -> None:
        PatientClient(self.address).stop_job(job)
        self._wait(job)

    def _wait(self, job: str) -> JobStatus:
        client = PatientClient(self.address)
        while not (status := client.get_job_status(job)).is_terminal():
            time.sleep(PAUSE_SECONDS)
        return status


if __name__ == "__main__":
    relay = Relay(**json.loads(os.environ["THAW_RAY_INIT"]))
    if sys.argv[1:] == ["--check"]:
        sys.excepthook = lambda _, error, __: print(str(error).strip().partition("\n")[0])
        PatientClient(relay.address, CHECK_SECONDS).list_jobs()
    else:
        driver.main(relay.run, relay.stop)
