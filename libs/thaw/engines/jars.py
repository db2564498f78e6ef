"""Download the jars that Spark needs for S3 from Maven Central, once, into thaw's cache.

python -m thaw.engines.jars FOLDER    copies them to FOLDER, for an image or a cluster's nodes
"""

import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from thaw.engines import spark
from thaw.engines.installation import spark_home
from thaw.runtime.machine import cache_folder
from thaw_core.errors import InputError

# By default Ivy also asks a second repository.
_IVY_SETTINGS = """<ivysettings><settings defaultResolver="central"/>
<resolvers><ibiblio name="central" m2compatible="true"/></resolvers></ivysettings>"""


@dataclass(frozen=True)
class JarPackage:
    """A Maven package and its dependencies."""

    name: str
    coordinates: str
    megabytes: int
    patterns: tuple[str, ...]
    """Globs for the jars that go on the class path."""

    @property
    def folder(self) -> Path:
        return cache_folder() / self.coordinates.replace(":", "-")

    @property
    def is_cached(self) -> bool:
        return (self.folder / "complete").exists()

    def jars(self, say: Callable[[str], None]) -> list[Path]:
        """Return the jars for the class path, and download them first if they are not cached."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if not self.is_cached:
            with FileLock(self.folder / "lock"):
                if not self.is_cached:
                    say(f"Fetching the {self.name} jars, once ({self.megabytes} MB).")
                    self._fetch()
        return sorted(
            jar for pattern in self.patterns for jar in self.folder.glob(f"jars/{pattern}")
        )

    def _fetch(self) -> None:
        """Have `spark-submit` resolve the package. Afterwards Spark starts with no network."""
        folder = self.folder
        settings, script, log = (folder / name for name in ("ivy.xml", "nothing.py", "fetch.log"))
        settings.write_text(_IVY_SETTINGS)
        script.touch()
        command = [str(spark_home() / "bin/spark-submit"), "--packages", self.coordinates]
        command += ["--conf", f"spark.jars.ivySettings={settings}"]
        command += ["--conf", f"spark.jars.ivy={folder}", str(script)]
        variables = spark.loopback_environment() | {"SPARK_HOME": str(spark_home())}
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


S3A = JarPackage("S3", "org.apache.hadoop:hadoop-aws:3.5.0", 690, ("*.jar",))


def required(
    is_on_s3: bool, say: Callable[[str], None] = lambda text: print(text, file=sys.stderr)
) -> list[Path]:
    """Return the jars to add to Spark, except those that an image has put in Spark's folder."""
    is_installed = any(spark_home().glob(f"jars/*{'-'.join(S3A.coordinates.split(':')[1:])}.jar"))
    return S3A.jars(say) if is_on_s3 and not is_installed else []


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
    for jar in S3A.jars(print):
        shutil.copy(jar, sys.argv[1])
