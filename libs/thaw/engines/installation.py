"""Where this machine's Java and Spark are."""

import os
import shutil
from importlib.util import find_spec
from pathlib import Path


def find_java() -> str | None:
    """Return the `java` that Spark would start, if there is one."""
    home = os.environ.get("JAVA_HOME")
    return shutil.which(Path(home, "bin", "java") if home else "java")


def spark_home() -> Path:
    """Return the folder of the installed pyspark, without importing it."""
    pyspark = find_spec("pyspark")
    assert pyspark and pyspark.origin
    return Path(pyspark.origin).parent
