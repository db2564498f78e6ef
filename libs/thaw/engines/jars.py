"""The jars that Spark needs besides its own, fetched once from Maven Central.

python -m thaw.engines.jars FOLDER    copies them there, for an image or a cluster's nodes
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from thaw.engines import spark
from thaw.runtime.machine import cache_folder
from thaw_core.errors import InputError

# Left to itself, Ivy also asks a second repository.
_IVY_SETTINGS = """<ivysettings><settings defaultResolver="central"/>
<resolvers><ibiblio name="central" m2compatible="true"/></resolvers></ivysettings>"""


@dataclass(frozen=True)
class Package:
    name: str
    coordinates: str
    megabytes: int
    used: tuple[str, ...]
    """Patterns of the jars that go on the class path."""

    @property
    def folder(self) -> Path:
        return cache_folder() / self.coordinates.replace(":", "-")

    @property
    def is_here(self) -> bool:
        return (self.folder / "complete").exists()

    def jars(self, say: Callable[[str], None]) -> list[Path]:
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.is_here:
            with FileLock(self.folder / "lock"):
                if not self.is_here:
                    say(f"Fetching the {self.name} jars, once ({self.megabytes} MB).")
                    self._fetch()
        return sorted(jar for pattern in self.used for jar in self.folder.glob(f"jars/{pattern}"))

    def _fetch(self) -> None:
        """Spark does the fetching. After that it starts with no network."""
        folder = self.folder
        settings, script, log = (folder / name for name in ("ivy.xml", "nothing.py", "fetch.log"))
        settings.write_text(_IVY_SETTINGS)
        script.touch()
        command = [str(spark_home() / "bin/spark-submit"), "--packages", self.coordinates]
        command += ["--conf", f"spark.jars.ivySettings={settings}"]
        command += ["--conf", f"spark.jars.ivy={folder}", str(script)]
        variables = spark.on_loopback() | {"SPARK_HOME": str(spark_home())}
        with log.open("wb") as output:
            fetch = subprocess.run(
                command, stdout=output, stderr=output, env=variables, check=False
            )
        if fetch.returncode:
            raise InputError(
                f"The {self.name} jars could not be fetched from Maven Central (see {log}): run "
                f"once with a network, or copy {folder} from a machine that has."
            )
        (folder / "complete").touch()


# Delta's other jars hold older Hadoop and Jackson than Spark's own.
DELTA = Package(
    "Delta", "io.delta:delta-spark_4.2_2.13:4.4.1", 86, ("io.delta_*", "io.unitycatalog_*")
)
S3A = Package("S3", "org.apache.hadoop:hadoop-aws:3.5.0", 690, ("*.jar",))


def spark_home() -> Path:
    pyspark = find_spec("pyspark")
    assert pyspark and pyspark.origin
    return Path(pyspark.origin).parent


def required(
    is_on_s3: bool, say: Callable[[str], None] = lambda text: print(text, file=sys.stderr)
) -> list[Path]:
    """Those that Spark's own folder lacks, as an image may have put them there."""
    return [
        jar
        for package in ((DELTA, S3A) if is_on_s3 else (DELTA,))
        if not any(spark_home().glob(f"jars/*{'-'.join(package.coordinates.split(':')[1:])}.jar"))
        for jar in package.jars(say)
    ]


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for jar in [jar for package in (DELTA, S3A) for jar in package.jars(print)]:
        shutil.copy(jar, sys.argv[1])
