"""What the command says before any engine starts."""

import os
import subprocess
import sys
from importlib.metadata import version

import pytest

from thaw.runtime.workspace import Workspace


def thaw(*words, **variables):
    command = [sys.executable, "-m", "thaw", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)


def backtest(files, *words, **variables):
    flags = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    out = files["items"].parent / "out"
    return thaw("backtest", *flags, "--out", out, *words, **variables)


def assert_refused(result, cause):
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1
    assert cause in result.stderr


def test_a_missing_file(files):
    files["interactions"].unlink()
    assert_refused(backtest(files), "log.csv does not exist: check the path in --interactions")


def test_a_missing_column(files):
    files["items"].write_text("item_id,label\na,A\n")
    assert_refused(backtest(files), "no title column (it has 'item_id', 'label')")


def test_the_missing_columns_of_both_files_are_named_at_once(files):
    files["interactions"].write_text("Buyer,item_id,When\nu,a,1\n")
    files["items"].write_text("item_id,label\na,A\n")
    result = backtest(files)
    assert_refused(result, "--set ingest.columns.user_id=Buyer --set ingest.columns.timestamp=When")
    assert "--set ingest.columns.title=label" in result.stderr


def test_a_log_with_no_titles_needs_a_catalog(files, tmp_path):
    result = thaw("backtest", "--interactions", files["interactions"], "--out", tmp_path / "out")
    assert_refused(result, "give a catalog with --items")


def test_the_version():
    assert thaw("--version").stdout == f"thaw {version('thaw-rec')}\n"


@pytest.mark.parametrize("content", ["", "user_id,item_id,timestamp\n"])
def test_an_empty_log(files, content):
    files["interactions"].write_text(content)
    assert_refused(backtest(files), "is empty: give --interactions a file with at least one row")


def test_an_unknown_setting(files):
    assert_refused(backtest(files, "--set", "train.epoch=1"), "did you mean 'train.epochs'")


def test_a_model_that_cannot_be_had(files):
    result = backtest(
        files, "--set", 'runs=["text-history"]', "--set", "embed.model=no/such", HF_HUB_OFFLINE="1"
    )
    assert result.returncode == 2
    assert "no/such could not be fetched" in result.stderr.splitlines()[-1]


def test_missing_java(files, tmp_path):
    without = {"PATH": str(tmp_path), "JAVA_HOME": ""}
    assert_refused(backtest(files, **without), "Spark needs Java, and there is none")
    doctor = thaw("doctor", **without)
    assert doctor.returncode == 2
    assert "install Java 17" in doctor.stdout


def test_old_java(files, tmp_path):
    java = tmp_path / "bin/java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'openjdk version \"1.8.0_402\"' >&2\n")
    java.chmod(0o755)
    assert_refused(backtest(files, JAVA_HOME=str(tmp_path)), "is Java 8")


def test_help_imports_nothing_heavy():
    result = thaw("--help", PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "backtest" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "pydantic", "torch"}


def test_a_refresh_before_any_recommend(files):
    flags = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    out = Workspace.create(files["items"].parent / "out").path.for_users
    assert_refused(thaw("refresh", *flags, "--out", out), "run thaw recommend first")


def test_an_output_folder_within_the_input(files):
    folder = files["items"].parent
    files["interactions"].unlink()
    assert_refused(thaw("similar", "--items", folder, "--out", folder / "out"), "within the input")
