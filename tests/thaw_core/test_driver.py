import sys

from making import make_task

from thaw_core import driver


def test_a_scheduler_can_hand_a_driver_task_files(tmp_path, monkeypatch):
    task, ran = make_task(tmp_path, params={"seed": 1}), []
    (tmp_path / "task.json").write_text(task.model_dump_json())
    monkeypatch.setattr(sys, "argv", ["driver", str(tmp_path / "task.json")])
    driver.main(ran.append)
    assert ran == [[task]]


def test_a_failure_is_named_by_the_workers_error_and_not_by_its_wrapper():
    def fail(tasks):
        raise type("RayTaskError", (Exception,), {"__module__": "ray.exceptions"})(
            "in an actor\nTraceback:\n  File x\nMemoryError: no room\nray.exceptions.UserError: UDF"
        )

    assert driver._attempt(fail, []) == driver.Reply(error="MemoryError: no room")
