import sys

import pytest
from making import make_task

from thaw_core.errors import InputError
from thaw_core.stages import driver


def as_a_job(path, run, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["driver", str(path)])
    with pytest.raises(SystemExit) as ended:
        driver.main(run)
    return ended.value.code, driver.reply_in(capsys.readouterr().out)


def test_a_job_runs_its_file_of_tasks_and_logs_how_that_went(tmp_path, monkeypatch, capsys):
    def refuse(tasks):
        raise InputError("no")

    task, ran, path = make_task(tmp_path), [], tmp_path / "tasks.json"
    assert "cannot see" in as_a_job(path, ran.append, monkeypatch, capsys)[1].error
    path.write_bytes(driver.dump_tasks([task]))
    assert (as_a_job(path, ran.append, monkeypatch, capsys), ran) == (
        (0, driver.DriverReply()),
        [[task]],
    )
    refusal = driver.DriverReply(error="no", is_input_error=True)
    assert as_a_job(path, refuse, monkeypatch, capsys) == (1, refusal)


def test_a_failure_is_named_by_the_workers_error_and_not_by_its_wrapper():
    def fail(tasks):
        raise type("RayTaskError", (Exception,), {"__module__": "ray.exceptions"})(
            "in an actor\nTraceback:\n  File x\nMemoryError: no room\nray.exceptions.UserError: UDF"
        )

    assert driver._attempt(fail, []) == driver.DriverReply(error="MemoryError: no room")
