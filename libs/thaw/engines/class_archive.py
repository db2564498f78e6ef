"""A class-data-sharing archive in thaw's cache, with which a local Spark starts in half the time.

python -m thaw.engines.class_archive    builds it, in about a minute
"""

import os
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self
from zipfile import ZipFile

from thaw.engines.installation import find_java, spark_home
from thaw.runtime.machine import cache_folder
from thaw_core.data.hashing import digest

COMMAND = "python -m thaw.engines.class_archive"


@dataclass(frozen=True)
class ClassArchive:
    """The classes that Spark loads, parsed and verified by one build of Java."""

    folder: Path

    @classmethod
    def of_installation(cls) -> Self:
        """Another Java or Spark has another folder, since the JVM would refuse this archive."""
        paths = [Path(java).resolve()] if (java := find_java()) else []
        paths.append(spark_home() / "jars")
        key = digest([(str(path), path.stat().st_mtime) for path in paths])
        return cls(cache_folder() / "spark-classes" / key)

    @property
    def file(self) -> Path:
        return self.folder / "classes.jsa"

    @property
    def class_path(self) -> str:
        """The jars that it was built from. The JVM's class path must start with them."""
        return (self.folder / "class-path").read_text()

    def build(self) -> None:
        """Record the classes that a small ingest and split load, and archive them."""
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory() as temp, TemporaryDirectory(dir=self.folder.parent) as cached:
            draft, loaded = ClassArchive(Path(cached, "draft")), Path(temp, "loaded")
            record = f"spark.driver.extraJavaOptions=-XX:DumpLoadedClassList={loaded}"
            demo = [
                sys.executable,
                "-m",
                "thaw",
                "demo",
                "--out",
                f"{temp}/out",
                "--until",
                "split",
            ]
            subprocess.run([*demo, "--set", f"resources.spark_conf.{record}"], check=True)
            # The JVM was killed, perhaps within a line.
            lines = loaded.read_text().splitlines(keepends=True)[:-1]
            loaded.write_text("".join(lines))
            draft.folder.mkdir()
            jars = jars_by_use({f"{line.split()[0]}.class" for line in lines})
            (draft.folder / "class-path").write_text(os.pathsep.join(map(str, jars)))
            dump = [str(find_java()), "-Xshare:dump", "-XX:+UseG1GC", "-Xmx1g", "-Xlog:cds=error"]
            dump += [f"-XX:SharedClassListFile={loaded}", f"-XX:SharedArchiveFile={draft.file}"]
            subprocess.run([*dump, "-cp", draft.class_path], check=True)
            draft.folder.rename(self.folder)


def jars_by_use(classes: set[str]) -> list[Path]:
    """Spark's jars that hold some of these, the most first, which shortens the JVM's search."""
    found = Counter[Path]()
    for jar in sorted(spark_home().glob("jars/*.jar")):
        with ZipFile(jar) as content:
            found[jar] = len(classes.intersection(content.namelist()))
    return [jar for jar, count in found.most_common() if count]


if __name__ == "__main__":
    (archive := ClassArchive.of_installation()).build()
    print(f"Spark will start with {archive.file} ({archive.file.stat().st_size / 10**6:.0f} MB).")
