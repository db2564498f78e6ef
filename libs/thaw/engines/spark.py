"""Check Java, and build the environment of Spark's driver, for loopback or for a cluster."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from thaw.engines.class_archive import ClassArchive
from thaw.engines.installation import find_java
from thaw.engines.process import (
    Environment,
    inherited_environment,
    is_loopback,
    require_listening,
    source_folders,
)
from thaw.runtime.machine import cores
from thaw_core.errors import InputError
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Resources

MIN_JAVA = 17
SMALL_INPUT_BYTES = 2 * 10**7
"""Below this the JVM's optimising compiler costs more time than it saves."""

# Spark waits while Ray works, and should not hold its heap meanwhile.
_SHRINK_WHEN_IDLE = (
    "-XX:+UseG1GC -XX:G1PeriodicGCInterval=20000 -XX:MinHeapFreeRatio=10 -XX:MaxHeapFreeRatio=30"
)
_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
_LOOPBACK_VARIABLES = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost"}
_CLASS_PATH = "spark.driver.extraClassPath"
_LIST_SEPARATORS = {
    _CLASS_PATH: os.pathsep,
    "spark.driver.extraJavaOptions": " ",
    "spark.jars": ",",
    "spark.submit.pyFiles": ",",
}
"""For these properties the user's value is appended to thaw's. For others it replaces thaw's."""


def java_version() -> int:
    """Return the major version of Spark's Java. Raise InputError if it is missing or too old."""
    home, java = os.environ.get("JAVA_HOME"), find_java()
    fix = f"install Java {MIN_JAVA} or later (apt install default-jre-headless), or set JAVA_HOME."
    if java is None:
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise InputError(f"Spark needs Java, and there is none {where}: {fix}")
    output = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    found = re.search(r'version "(?:1\.)?(\d+)', output)
    if not found or int(found[1]) < MIN_JAVA:
        problem = f"is Java {found[1]}" if found else "does not run"
        raise InputError(f"Spark needs Java {MIN_JAVA}, and {java} {problem}: {fix}")
    return int(found[1])


def require_master(resources: Resources) -> None:
    """Raise InputError if a standalone Spark master is configured and does not answer."""
    if (master := resources.spark_master or "").startswith("spark://"):
        require_listening(master.removeprefix("spark://"), "spark_master")


def environment(
    resources: Resources, input_bytes: int, jars: list[Path], spill: StoredPath | None, temp: Path
) -> Environment:
    """Return the driver's environment, and write the Spark properties file that it names.

    Args:
        resources: The master, cores, memory and the user's own Spark properties.
        input_bytes: The size of the input files, by which the JVM is tuned.
        jars: The extra jars for the class path.
        spill: The folder for shuffle files. By default it is `temp`.
        temp: The driver's private temporary folder.
    """
    options = f"-Djava.io.tmpdir={temp} {_SHRINK_WHEN_IDLE}"
    if input_bytes < SMALL_INPUT_BYTES:
        options += " -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
    class_path, archive = [*map(str, jars)], ClassArchive.of_installation()
    # The archive's jars must come first, and so would hide the user's own versions of a class.
    is_plain = not resources.spark_master and _CLASS_PATH not in resources.spark_conf
    if is_plain and archive.file.exists():
        class_path.insert(0, archive.class_path)
        options += f' "-XX:SharedArchiveFile={archive.file}"'
    conf = {
        "spark.master": resources.spark_master or f"local[{cores(resources)}]",
        "spark.driver.memory": resources.spark_memory,
        _CLASS_PATH: os.pathsep.join(class_path),
        "spark.driver.extraJavaOptions": options,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    if resources.partitions:
        conf["spark.sql.shuffle.partitions"] = str(resources.partitions)
    flags, variables = [], loopback_environment()
    if master := resources.spark_master:
        python = resources.spark_conf.get("spark.pyspark.python", sys.executable)
        flags, variables = (
            ["--load-spark-defaults"],
            {"PYSPARK_PYTHON": python} | inherited_environment(),
        )
        variables |= _LOOPBACK_VARIABLES if is_loopback(master) else {}
        variables["PYSPARK_DRIVER_PYTHON"] = sys.executable
        conf["spark.submit.pyFiles"] = str(_zip_code(temp / "thaw.zip"))
        if "spark.executor.extraClassPath" not in resources.spark_conf:
            conf["spark.jars"] = ",".join(jar.as_uri() for jar in jars)
    else:
        conf["spark.python.daemon.module"] = "thaw_jobs.daemon"
        # Spark SQL sets this for its workers. With the same variables, RDDs share its daemon.
        conf["spark.executorEnv.SPARK_SIMPLIFIED_TRACEBACK"] = "1"
    conf |= _LOOPBACK if not master or is_loopback(master) else {}
    for name, value in resources.spark_conf.items():
        is_joined = name in _LIST_SEPARATORS and conf.get(name)
        conf[name] = conf[name] + _LIST_SEPARATORS[name] + value if is_joined else value
    # In a private file, since every user of the machine can read a command line.
    (properties := temp / "spark.conf").write_text(
        "".join(map(_property_line, conf.items())), "utf-8"
    )
    return variables | {
        "PYSPARK_SUBMIT_ARGS": shlex.join(
            ["--properties-file", str(properties), *flags, "pyspark-shell"]
        ),
        "SPARK_LOCAL_DIRS": str(spill or temp),
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }


def loopback_environment() -> Environment:
    """Return an environment that keeps Spark on loopback, and hides the user's own Spark."""
    pythons = dict.fromkeys(["PYSPARK_PYTHON", "PYSPARK_DRIVER_PYTHON"], sys.executable)
    return inherited_environment("SPARK_", "PYSPARK_") | _LOOPBACK_VARIABLES | pythons


def _zip_code(path: Path) -> Path:
    with ZipFile(path, "w", strict_timestamps=False) as archive:
        for folder in source_folders("thaw_jobs"):
            for file in folder.rglob("*.py"):
                archive.write(file, file.relative_to(folder.parent))
    return path


def _property_line(entry: tuple[str, str]) -> str:
    """Format a line of a Java properties file. An empty value gives no line."""
    name, value = (re.sub(r"[\\\s=:#!]", lambda c: f"\\u{ord(c[0]):04x}", text) for text in entry)
    return f"{name}={value}\n" if value else ""
