"""Local Spark: Java, the Delta jars, and the settings that keep it on loopback."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from thaw.engines.process import Environment, inherited
from thaw.machine import cores
from thaw_core.errors import InputError
from thaw_core.settings import Resources

DELTA = "io.delta:delta-spark_4.2_2.13:4.4.1"
MIN_JAVA = 17
SMALL_INPUT_BYTES = 2 * 10**7
"""Below this the JVM's optimising compiler costs more time than it saves."""

# Left to itself, Ivy also asks a second repository.
_IVY_SETTINGS = """<ivysettings><settings defaultResolver="central"/>
<resolvers><ibiblio name="central" m2compatible="true"/></resolvers></ivysettings>"""
# Spark waits while Ray works, and should not hold its heap meanwhile.
_SHRINK_WHEN_IDLE = (
    "-XX:+UseG1GC -XX:G1PeriodicGCInterval=20000 -XX:MinHeapFreeRatio=10 -XX:MaxHeapFreeRatio=30"
)
_LOOPBACK = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
}


def java_version() -> int:
    """The major version of the Java that Spark would start."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which(Path(home, "bin", "java") if home else "java")
    fix = f"install Java {MIN_JAVA} or later (apt install default-jre-headless), or set JAVA_HOME."
    if java is None:
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise InputError(f"Spark needs Java, and there is none {where}: {fix}")
    said = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    found = re.search(r'version "(?:1\.)?(\d+)', said)
    if not found or int(found[1]) < MIN_JAVA:
        problem = f"is Java {found[1]}" if found else "does not run"
        raise InputError(f"Spark needs Java {MIN_JAVA}, and {java} {problem}: {fix}")
    return int(found[1])


def jar_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()
    return cache / "thaw" / DELTA.replace(":", "-")


def has_jars() -> bool:
    return (jar_folder() / "complete").exists()


def fetch_jars() -> None:
    """Have Spark fetch Delta from Maven Central. After that it starts with no network."""
    folder = jar_folder()
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if has_jars():
            return
        settings, script, log = (folder / name for name in ("ivy.xml", "nothing.py", "fetch.log"))
        settings.write_text(_IVY_SETTINGS)
        script.touch()
        pyspark = find_spec("pyspark")
        assert pyspark and pyspark.origin
        home = Path(pyspark.origin).parent
        conf = {"spark.jars.ivySettings": str(settings), "spark.jars.ivy": str(folder)}
        command = [str(home / "bin/spark-submit"), "--packages", DELTA, *_flags(conf), str(script)]
        variables = _base_environment() | {"SPARK_HOME": str(home)}
        with log.open("wb") as output:
            fetch = subprocess.run(
                command, stdout=output, stderr=output, env=variables, check=False
            )
        if fetch.returncode:
            raise InputError(
                f"The Delta jars could not be fetched from Maven Central (see {log}): run once "
                f"with a network, or copy {folder} from a machine that has."
            )
        (folder / "complete").touch()


def environment(resources: Resources, input_bytes: int, spill: Path, temp: Path) -> Environment:
    # The other jars that Maven brings hold older Hadoop and Jackson than Spark's own.
    jars = [
        jar for name in ("delta", "unitycatalog") for jar in jar_folder().glob(f"jars/io.{name}_*")
    ]
    count, options = cores(resources), f"-Djava.io.tmpdir={temp} {_SHRINK_WHEN_IDLE}"
    if input_bytes < SMALL_INPUT_BYTES:
        options += " -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
    conf = _LOOPBACK | {
        "spark.master": f"local[{count}]",
        "spark.driver.memory": resources.spark_memory,
        "spark.driver.extraClassPath": os.pathsep.join(map(str, sorted(jars))),
        "spark.driver.extraJavaOptions": options,
        "spark.sql.shuffle.partitions": str(resources.partitions or count),
        "spark.databricks.delta.snapshotPartitions": "1",
    }
    return _base_environment() | {
        "PYSPARK_SUBMIT_ARGS": shlex.join([*_flags(conf), "pyspark-shell"]),
        "SPARK_LOCAL_DIRS": str(spill),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


def _base_environment() -> Environment:
    return inherited("SPARK_", "PYSPARK_") | {
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "localhost",
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_DRIVER_PYTHON": sys.executable,
    }


def _flags(conf: dict[str, str]) -> list[str]:
    return [word for name, value in conf.items() for word in ("--conf", f"{name}={value}")]
