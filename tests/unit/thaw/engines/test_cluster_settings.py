"""What a cluster's settings become, and what is refused before any engine starts."""

import json
import os
import shlex
import socket
from pathlib import Path
from zipfile import ZipFile

import pytest

import thaw
from thaw.config import merge_values, parse_assignments, settings_from
from thaw.engines import ray, spark
from thaw.engines.class_archive import ClassArchive
from thaw.runtime import hub
from thaw.runtime.workspace import Workspace
from thaw_core.errors import InputError
from thaw_core.hardware.devices import Gpu
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Resources

pytestmark = pytest.mark.usefixtures("java")
PLANNED = {"runs": ["sasrec-id"], "profile": "cpu"}


def properties(given):
    words = shlex.split(given["PYSPARK_SUBMIT_ARGS"])
    lines = Path(words[words.index("--properties-file") + 1]).read_text().splitlines()
    return dict(
        [part.encode().decode("unicode-escape") for part in line.split("=")] for line in lines
    )


def test_sparks_dotted_names_are_read_however_they_are_written(tmp_path):
    text = '[resources.spark_conf]\n"spark.jars" = "a"\nspark.executor.cores = 4\n'
    (tmp_path / "c.toml").write_text(text)
    sets = ["resources.spark_conf.spark.jars.ivy=/b", 'resources.spark_conf."spark.x"=true']
    found = settings_from(
        merge_values(tmp_path / "c.toml", parse_assignments(sets))
    ).resources.spark_conf
    assert found == {
        "spark.jars": "a",
        "spark.executor.cores": "4",
        "spark.jars.ivy": "/b",
        "spark.x": "true",
    }


def test_a_cluster_gets_the_code_and_the_jars_and_no_command_line_shows_a_secret(tmp_path):
    conf = {"spark.jars": "theirs.jar", "spark.authenticate.secret": "a b=\\\nspark.master=x"}
    resources = Resources(spark_master="spark://master.invalid:7077", spark_conf=conf)
    given = spark.environment(resources, 0, [Path("/s3.jar")], None, tmp_path)
    found = properties(given)
    assert found["spark.master"] == "spark://master.invalid:7077"
    assert found["spark.jars"] == "file:///s3.jar,theirs.jar"
    assert found["spark.authenticate.secret"] == conf["spark.authenticate.secret"]
    assert "spark.driver.host" not in found
    assert "a b" not in str(given)
    assert "thaw_jobs/stages/rank.py" in ZipFile(found["spark.submit.pyFiles"]).namelist()


def test_a_local_spark_uses_only_the_class_archive_of_its_own_java(java, tmp_path, monkeypatch):
    def started(**resources):
        found = properties(spark.environment(Resources(**resources), 0, [], None, tmp_path))
        has_archive = "SharedArchiveFile" in found["spark.driver.extraJavaOptions"]
        return has_archive, found.get("spark.driver.extraClassPath")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert started() == (False, None)
    (archive := ClassArchive.of_installation()).folder.mkdir(parents=True)
    archive.file.touch()
    (archive.folder / "class-path").write_text("used.jar")
    assert started() == (True, "used.jar")
    assert started(spark_conf={"spark.driver.extraClassPath": "own.jar"}) == (False, "own.jar")
    assert started(spark_master="spark://master.invalid:7077") == (False, None)
    os.utime(java, (0, 0))
    assert started() == (False, None)


def test_spark_properties_are_not_stored(files, tmp_path):
    secret = {"resources.spark_conf": {"spark.authenticate.secret": "made-up"}}
    thaw.backtest(**files, out=tmp_path / "out", until="plan", settings=PLANNED | secret)
    assert "made-up" not in (tmp_path / "out/plan.json").read_text()


def test_no_key_of_this_machine_goes_into_a_ray_job(monkeypatch, tmp_path):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up")
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    given = ray.environment(Resources(ray_address="http://head.invalid:8265/"), tmp_path)
    assert json.loads(given["THAW_RAY_INIT"])["address"] == "http://head.invalid:8265"
    assert ("made-up" in given["THAW_RAY_INIT"], "RAY_ADDRESS" in given) == (False, False)


@pytest.mark.parametrize(
    ("profile", "expected"), [("cpu", ("transformers", "float32")), ("gpu", ("vllm", "auto"))]
)
def test_on_a_cluster_the_profile_settles_the_judge_and_not_this_machine(
    monkeypatch, profile, expected
):
    large = Gpu(name="A GPU", memory=10**11)
    for module in (hub, thaw.config):
        monkeypatch.setattr(module, "gpus", lambda: {"0": large} if profile == "cpu" else {})
    values = {"resources.ray_address": "auto"} | ({"profile": "gpu"} if profile == "gpu" else {})
    judge = hub.pin_models(settings_from(values)).judge
    assert (judge.engine, judge.dtype) == expected


@pytest.mark.parametrize(
    "values",
    [
        {"spark_master": "master.invalid:7077"},
        {"spark_master": "spark://user:made-up@master.invalid:7077"},
        {"ray_address": "ray://head.invalid:10001"},
        {"ray_address": "http://user:made-up@head.invalid:8265"},
    ],
)
def test_an_address_of_another_kind_is_refused_and_not_repeated(values):
    with pytest.raises(InputError, match="must be") as refusal:
        settings_from({f"resources.{name}": value for name, value in values.items()})
    assert "made-up" not in str(refusal.value)


@pytest.mark.parametrize(
    ("setting", "form"), [("spark_master", "spark://{}"), ("ray_address", "{}")]
)
def test_a_cluster_that_is_not_there_is_refused_before_any_stage(files, tmp_path, setting, form):
    with socket.socket() as mute:
        mute.bind(("127.0.0.1", 0))
        address = {f"resources.{setting}": form.format(f"127.0.0.1:{mute.getsockname()[1]}")}
        with pytest.raises(InputError, match=f"check resources.{setting}"):
            thaw.backtest(**files, out=tmp_path / "out", settings=PLANNED | address)
    assert set(thaw.status(tmp_path / "out").state) == {"to do"}


@pytest.mark.parametrize(
    "out", ["gs://b/x", "s3://key:made-up@b/x", "s3://b/x?key=made-up", "s3://b/../x", "s3://"]
)
def test_an_output_url_that_cannot_be_used_is_refused_and_not_repeated(out):
    with pytest.raises(InputError, match="s3://BUCKET/PREFIX") as refusal:
        Workspace(out)
    assert "made-up" not in str(refusal.value)


def test_hadoops_name_for_a_folder_is_the_same_folder():
    assert StoredPath.of("s3a://b/day=1/x/") == StoredPath("s3://b/day=1/x")


def test_a_stage_alone_is_refused_with_the_cause(files, tmp_path, monkeypatch):
    def refusal(stage):
        with pytest.raises(InputError) as found:
            thaw.stage(tmp_path / "out", stage)
        return str(found.value)

    Workspace.create(tmp_path / "out")
    assert "--until plan" in refusal("report")
    assert thaw.backtest(**files, out=tmp_path / "out", until="plan", settings=PLANNED).ran == ()
    assert "did you mean 'split'" in refusal("spilt")
    assert "run spark-submit" in refusal("split")
    assert "run ray job submit" in refusal("train")
    assert "needs the stage ingest" in refusal("report")
    files["items"].write_text("item_id,title\na,Another\n")
    assert "has changed since it was planned" in refusal("ingest")
    plan = tmp_path / "out/plan.json"
    plan.write_text(plan.read_text().replace('"version": 1', '"version": 0'))
    assert "Another version of thaw" in refusal("report")
