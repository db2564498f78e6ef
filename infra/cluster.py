"""A real cluster on one machine: Spark with two workers, Ray with two nodes, and an S3 server.

python infra/cluster.py DIR

It runs until it is interrupted, listens on loopback only, and requires secrets that it generates.
It needs thaw's `cluster` extra, and SeaweedFS's `weed` on the PATH.
"""

import json
import os
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import psutil
import requests
from pyarrow import fs

from thaw.engines import jars, ray, spark
from thaw.engines.process import inherited_environment
from thaw_core.stages.processes import end_session

HOST, BUCKET = "127.0.0.1", "thaw"
START_SECONDS = 180
_WEED = ("master", "volume", "filer", "s3")
# The variable that keeps Ray's processes on loopback also makes `ray start` refuse a second node.
# So `ray start` alone is patched to allow one, and to use loopback without looking up an address.
_RAY_ON_LOOPBACK = f"""
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.node_ip_address_from_perspective = lambda *_: "{HOST}"
main()
"""


class Cluster(ExitStack):
    """The cluster's processes. Leaving the context kills them.

    Its parts are named `s3`, `spark-master`, `spark-1`, `spark-2`, `ray-head` and `ray-node`.
    """

    def __init__(self, folder: Path, python: str = sys.executable) -> None:
        super().__init__()
        self.folder, self.python = folder.resolve(), python
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        names = [*_WEED, "spark", "gcs", "dashboard", "client"]
        free = _free_ports(len(names) + len(_WEED))
        self.ports = {name: free.pop() for name in names}
        self.grpc_ports = {name: free.pop() for name in _WEED}
        self.spark_master = f"spark://{HOST}:{self.ports['spark']}"
        self.ray_address = f"http://{HOST}:{self.ports['dashboard']}"
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.ports['s3']}",
            "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "SPARK_CONF_DIR": str(self.folder / "spark-conf"),
            "SPARK_LOCAL_IP": HOST,
        }
        """What a client needs in its environment."""

    def __enter__(self) -> Self:
        if not shutil.which("weed"):
            sys.exit("SeaweedFS's weed is not on the PATH: install conda-forge's seaweedfs.")
        for name in ("s3", "spark-conf", "logs"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o700)
        # Short, since Ray keeps sockets there.
        self.temp = Path(self.enter_context(TemporaryDirectory(prefix="thaw-", dir="/tmp")))
        self.callback(lambda: [self.kill(name) for name in list(self.processes)])
        return self

    def start_all(self) -> None:
        """Start every part, and write the `thaw.toml` and `env.sh` that a client needs."""
        self.start_s3()
        self.start_spark()
        self.start_ray()
        (self.folder / "thaw.toml").write_text(
            f'[resources]\nspark_master = "{self.spark_master}"\n'
            f'ray_address = "{self.ray_address}"\ntrain_workers = 2\nactors = 2\n'
            f'spark_conf."spark.executor.extraClassPath" = {json.dumps(self.class_path)}\n'
        )
        exports = (f"export {name}={shlex.quote(v)}\n" for name, v in self.variables.items())
        (self.folder / "env.sh").write_text("".join(exports))

    @property
    def class_path(self) -> str:
        return os.pathsep.join(map(str, jars.required(is_on_s3=True)))

    @property
    def environment(self) -> dict[str, str]:
        """A client's whole environment, with none of the user's own keys or clusters."""
        path = f"{Path(self.python).parent}{os.pathsep}{os.environ['PATH']}"
        own = {"PATH": path, "SPARK_HOME": str(jars.spark_home()), "PYSPARK_PYTHON": self.python}
        return inherited_environment("AWS_", "RAY_", "SPARK_", "PYSPARK_") | own | self.variables

    def start_s3(self) -> None:
        key, secret = (self.variables[f"AWS_{n}"] for n in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
        user = {"name": "thaw", "credentials": [{"accessKey": key, "secretKey": secret}]}
        keys = self.folder / "s3-keys.json"
        keys.write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
        flags = [f"-dir={self.folder / 's3'}", f"-ip={HOST}", f"-ip.bind={HOST}", "-s3"]
        flags += [f"-s3.config={keys}", "-s3.port.iceberg=0", "-master.telemetry=false"]
        flags += ["-master.volumeSizeLimitMB=1024", "-volume.max=100"]
        for name in _WEED:
            flags += [f"-{name}.port={self.ports[name]}"]
            flags += [f"-{name}.port.grpc={self.grpc_ports[name]}"]
        flags += [f"-{name}.localSocket={self.temp / name}.sock" for name in ("filer", "s3")]
        self._start("s3", ["weed", "server", *flags], self.environment)
        store = fs.S3FileSystem(
            access_key=key,
            secret_key=secret,
            region=self.variables["AWS_REGION"],
            endpoint_override=self.variables["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
        )

        def takes_a_file() -> bool:
            store.create_dir(BUCKET)
            with store.open_output_stream(f"{BUCKET}/ready") as file:
                return bool(file.write(b"yes"))

        self._wait("s3", takes_a_file)

    def start_spark(self) -> None:
        defaults = self.folder / "spark-conf/spark-defaults.conf"
        conf = {
            "spark.authenticate": "true",
            "spark.authenticate.secret": secrets.token_hex(32),
            "spark.master.rest.enabled": "false",
            "spark.ui.killEnabled": "false",
            "spark.ui.enabled": "false",
            "spark.driver.host": HOST,
            "spark.driver.extraClassPath": self.class_path,
            "spark.executor.extraClassPath": self.class_path,
            "spark.executor.memory": "1500m",
            # Short jobs on few cores are faster without the optimising compiler.
            "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1",
            "spark.executor.defaultJavaOptions": "-XX:TieredStopAtLevel=1",
        }
        defaults.write_text("".join(f"{name} {value}\n" for name, value in conf.items()))
        given = self.environment | {"SPARK_LOCAL_HOSTNAME": HOST, "SPARK_DAEMON_MEMORY": "256m"}
        given |= {"SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1"}
        run, flags = str(jars.spark_home() / "bin/spark-class"), ["-h", HOST, "--webui-port", "0"]
        master = [run, "org.apache.spark.deploy.master.Master", "-p", str(self.ports["spark"])]
        self._start("spark-master", [*master, *flags], given)
        self._wait("spark-master", lambda: self._has_logged("spark-master", "state: ALIVE"))
        for name in ("spark-1", "spark-2"):
            worker = [run, "org.apache.spark.deploy.worker.Worker", "-c", "1", "-m", "2g", *flags]
            self._start(name, [*worker, "-d", str(self.folder / name), self.spark_master], given)
        for name in ("spark-1", "spark-2"):
            self._wait(name, lambda: self._has_logged(name, "Successfully registered"))  # noqa: B023

    def start_ray(self) -> None:
        flags = ["--head", f"--port={self.ports['gcs']}", f"--temp-dir={self.temp}"]
        flags += [f"--dashboard-host={HOST}", f"--dashboard-port={self.ports['dashboard']}"]
        flags += [f"--ray-client-server-port={self.ports['client']}", "--disable-usage-stats"]
        self._start_ray("ray-head", flags, nodes=1)
        self.start_ray_node()

    def start_ray_node(self) -> None:
        self._start_ray("ray-node", [f"--address={HOST}:{self.ports['gcs']}"], nodes=2)

    def _start_ray(self, name: str, flags: list[str], nodes: int) -> None:
        command = [self.python, "-c", _RAY_ON_LOOPBACK, "start", "--block", *flags]
        command += [f"--node-ip-address={HOST}", "--num-cpus=1", "--dashboard-agent-listen-port=0"]
        command += [f"--object-store-memory={ray.OBJECT_STORE_BYTES}"]
        command += ["--min-worker-port=0", "--max-worker-port=0"]
        guards = {
            k: v for k, v in ray.loopback_environment(self.temp).items() if os.environ.get(k) != v
        }
        self._start(name, command, self.environment | guards)
        self._wait(name, lambda: self.ray_nodes() >= nodes and self._has_logged(name, "--block"))

    def ray_session(self) -> requests.Session:
        """Return an HTTP session that is authorised for Ray's dashboard."""
        session = requests.Session()
        session.trust_env = False  # a proxy would see the token
        session.headers["Authorization"] = f"Bearer {self.variables['RAY_AUTH_TOKEN']}"
        return session

    def ray_nodes(self) -> int:
        """Count the live Ray nodes."""
        with self.ray_session() as session:
            answer = session.get(f"{self.ray_address}/api/v0/nodes", timeout=10)
        answer.raise_for_status()
        return sum(node["state"] == "ALIVE" for node in answer.json()["data"]["result"]["result"])

    def members(self, name: str) -> list[psutil.Process]:
        """Return all processes of one part."""
        leader = psutil.Process(self.processes[name].pid)
        return [leader, *leader.children(recursive=True)]

    def kill(self, name: str) -> None:
        """Kill all processes of one part."""
        process = self.processes.pop(name)
        end_session(process.pid)
        process.wait()

    def _start(self, name: str, command: list[str], environment: dict[str, str]) -> None:
        with self._log(name).open("wb") as log:
            self.processes[name] = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=environment | {"PYTHONUNBUFFERED": "1"},
                start_new_session=True,
            )

    def _log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"

    def _has_logged(self, name: str, text: str) -> bool:
        return text.encode() in self._log(name).read_bytes()

    def _wait(self, name: str, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.processes[name].poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                if is_ready():
                    return
            time.sleep(0.3)
        raise RuntimeError(f"{name} did not start: see {self._log(name)}")


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def main(folder: Path) -> None:
    spark.java_version()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), Cluster(folder) as cluster:
        cluster.start_all()
        files = (shlex.quote(str(cluster.folder / name)) for name in ("env.sh", "thaw.toml"))
        usage = "Up. In another shell:\n. {}\nthaw demo --config {} --out s3://thaw/demo"
        print(usage.format(*files), flush=True)
        signal.pause()


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
