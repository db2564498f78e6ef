"""A record that thaw logs in a Ray worker reaches the engine's log."""

import time

from making import make_task

from thaw.engines import ray
from thaw.engines.process import start_driver
from thaw_core.settings import Resources

DRIVER = """
import json, logging, os
import ray
from thaw_core.stages import driver

@ray.remote
def work():
    import thaw_workers
    logging.getLogger("thaw_core.training").info("From a worker")

def run(tasks):
    ray.init(**json.loads(os.environ["THAW_RAY_INIT"]))
    ray.get(work.remote())

driver.main(run)
"""


def test_the_log_has_the_records_of_the_driver_and_its_workers(tmp_path):
    def environment(temp):
        (temp / "logging_driver.py").write_text(DRIVER)  # the driver's working folder
        return ray.environment(Resources(), temp)

    log, line = tmp_path / "ray.log", "INFO thaw_core.training: From a worker"
    with start_driver("logging_driver", environment, log, is_on_cluster=False) as driver:
        driver.run([make_task(tmp_path)], lambda: None)
        deadline = time.monotonic() + 30  # Ray forwards a worker's output in the background
        while line not in log.read_text() and time.monotonic() < deadline:
            time.sleep(0.1)
    assert log.read_text().count(line) == 1
    assert "INFO thaw_core.stages.driver: Finished rank-f in" in log.read_text()
