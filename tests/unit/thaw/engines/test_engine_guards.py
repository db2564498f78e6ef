"""The settings that keep the engines on loopback. tests/integration watches the real sockets."""

import os
from pathlib import Path

from thaw.engines import ray, spark
from thaw_core.settings import Resources


def test_ray_gets_a_home_that_stops_its_cloud_probe_and_the_users_own_is_untouched(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    before = dict(os.environ)
    given = ray.environment(Resources(), tmp_path)
    assert Path(given["HOME"], "ray_bootstrap_config.yaml").read_text().strip() == "{}"
    assert Path(given["HOME"]).is_relative_to(tmp_path)
    assert not Path(given["HF_HUB_CACHE"]).is_relative_to(tmp_path)
    assert given["RAY_USAGE_STATS_ENABLED"] == "0"
    assert given["USE_HUB_KERNELS"] == "NO"
    assert "RAY_ADDRESS" not in given
    assert dict(os.environ) == before


def test_the_users_own_spark_is_not_picked_up(tmp_path, monkeypatch):
    for name in ("SPARK_HOME", "SPARK_REMOTE", "SPARK_CONF_DIR"):
        monkeypatch.setenv(name, "/elsewhere")
    assert "/elsewhere" not in spark.environment(Resources(), 0, [], None, tmp_path).values()
