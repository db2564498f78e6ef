"""However a command ends, nothing that it started is left."""

import signal
import sys

import psutil
import pytest
from watching import named, watch

import thaw


@pytest.fixture
def command(tmp_path):
    return [sys.executable, "-m", "thaw", "demo", "--out", tmp_path / "out", "--set", "profile=cpu"]


def test_ctrl_c_with_both_engines_up_then_kill_9_on_the_rerun(command, tmp_path):
    def when_an_actor_runs(number):
        def meddle(root, processes):
            if named(processes, "ray::_Actor.run"):
                assert thaw.status(tmp_path / "out").set_index("step").state["embed"] == "running"
                root.send_signal(number)
                return True

        return meddle

    def default_signals():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits it as ignored

    stopped = watch(command, when_an_actor_runs(signal.SIGINT), preexec_fn=default_signals)
    assert stopped.code == 130
    assert "Traceback" not in stopped.err
    assert len(stopped.processes) > 5
    assert stopped.survivors == []

    killed = watch(command, when_an_actor_runs(signal.SIGKILL))
    psutil.wait_procs(killed.survivors, timeout=10)
    assert "ingest: up to date" in killed.err
    assert killed.survivors == []
    assert thaw.status(tmp_path / "out").set_index("step").state["embed"] == "to do"


def test_a_dead_jvm_is_one_line_that_names_the_log(command):
    def kill_java(root, processes):
        for java in named(processes, "deploy.SparkSubmit"):
            if java.name() == "java" and java.net_connections():
                java.kill()
                return True

    failed = watch(command, kill_java)
    assert failed.code == 1
    assert "Traceback" not in failed.err
    assert failed.err.splitlines()[-1].startswith("thaw: The ingest stage failed")
    assert failed.err.endswith("logs/spark.log\n")
    assert failed.survivors == []
