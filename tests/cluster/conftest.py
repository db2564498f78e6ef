"""Start the cluster of infra/, with thaw installed from a wheel and not from the checkout."""

import site
import subprocess
import sys
from pathlib import Path

import pytest
from cluster import Cluster
from clustered import SMALL, Shop

from thaw.runtime import hub
from thaw.synthetic import write_shop
from thaw_core.settings import Embed

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def wheel_python(tmp_path_factory):
    """A Python that has this environment's libraries and thaw's wheel, but not the source."""
    folder, uv = tmp_path_factory.mktemp("wheel"), [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "build", "--wheel", "--out-dir", folder, ROOT], check=True)
    subprocess.run([*uv, "venv", "--python", sys.executable, folder / "env"], check=True)
    python, (wheel,) = folder / "env/bin/python", folder.glob("*.whl")
    subprocess.run([*uv, "pip", "install", "--python", python, "--no-deps", wheel], check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    where = [python, "-c", "import thaw_jobs; print(thaw_jobs.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(packages))
    return python


@pytest.fixture(scope="session")
def cluster(wheel_python, judge_folder, tmp_path_factory):
    hub.require(Embed(), print)
    with (
        Cluster(tmp_path_factory.mktemp("cluster"), str(wheel_python)) as started,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("HF_HUB_OFFLINE", "1")
        started.start_all()
        for name, value in started.variables.items():
            patch.setenv(name, value)
        yield started


@pytest.fixture(scope="session")
def shop(cluster):
    """The demo's shop on S3, with less to judge and train."""
    return Shop(cluster, *write_shop("s3://thaw/shop"), SMALL)


@pytest.fixture(scope="session")
def undisturbed(shop):
    out = "s3://thaw/undisturbed"
    ended = shop.watch(out)
    assert ended.code == 0, ended.err
    return out, ended
