"""What the command says before any engine starts."""

import json
import os
import re
import signal
import subprocess
import sys
from importlib.metadata import version

import pytest
from archives import ARCHIVES, unpacked
from making import stored

from thaw import cli
from thaw.engines.executor import Executor
from thaw.runtime.workspace import Workspace
from thaw_core.errors import StageError


@pytest.fixture
def thaw(java, monkeypatch, capsys):
    """Run the command line in this process, with more environment variables if given."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)  # typer replaces it

    def run(*words, **variables):
        monkeypatch.setattr(sys, "argv", ["thaw", *map(str, words)])
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(SystemExit) as ended:
            cli.main()
        return subprocess.CompletedProcess(words, ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def backtest(thaw):
    def run(files, *words, options=(), **variables):
        flags = [word for kind, path in files.items() for word in (f"--{kind}", path)]
        out = files["items"].parent / "out"
        return thaw(*options, "backtest", *flags, "--out", out, *words, **variables)

    return run


def assert_refused(result, cause):
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.count("\n") == 1
    assert cause in result.stderr


def test_a_missing_file(backtest, files):
    files["interactions"].unlink()
    assert_refused(backtest(files), "log.csv does not exist: check the path in --interactions")


def test_a_missing_column(backtest, files):
    files["items"].write_text("item_id,label\na,A\n")
    assert_refused(backtest(files), "no title column (it has 'item_id', 'label')")


def test_the_missing_columns_of_both_files_are_named_at_once(backtest, files):
    files["interactions"].write_text("Buyer,item_id,When\nu,a,1\n")
    files["items"].write_text("item_id,label\na,A\n")
    result = backtest(files)
    assert_refused(result, "--set ingest.columns.user_id=Buyer --set ingest.columns.timestamp=When")
    assert "--set ingest.columns.title=label" in result.stderr


def test_a_log_with_no_titles_needs_a_catalog(thaw, files, tmp_path):
    result = thaw("backtest", "--interactions", files["interactions"], "--out", tmp_path / "out")
    assert_refused(result, "give a catalog with --items")


def test_the_version(thaw):
    assert thaw("--version").stdout == f"thaw {version('thaw-rec')}\n"


@pytest.mark.parametrize("content", ["", "user_id,item_id,timestamp\n"])
def test_an_empty_log(backtest, files, content):
    files["interactions"].write_text(content)
    assert_refused(backtest(files), "is empty: give --interactions a file with at least one row")


def test_an_unknown_setting(backtest, files):
    assert_refused(backtest(files, "--set", "train.epoch=1"), "did you mean 'train.epochs'")


def test_a_model_that_cannot_be_had(backtest, files):
    result = backtest(files, "--set", 'runs=["text-history"]', "--set", "embed.model=no/such")
    assert result.returncode == 2
    assert "no/such could not be fetched" in result.stderr.splitlines()[-1]


def test_missing_java(thaw, backtest, files, tmp_path):
    without = {"PATH": str(tmp_path), "JAVA_HOME": ""}
    assert_refused(backtest(files, **without), "Spark needs Java, and there is none")
    doctor = thaw("doctor", **without)
    assert doctor.returncode == 2
    assert "install Java 17" in doctor.stdout


def test_old_java(backtest, files, java):
    java.write_text(java.read_text().replace("17.0.1", "1.8.0_402"))
    assert_refused(backtest(files), "is Java 8")


def test_help_imports_nothing_heavy():
    command, variables = [sys.executable, "-m", "thaw", "--help"], {"PYTHONPROFILEIMPORTTIME": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "backtest" in result.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "pydantic", "torch", "thaw_core.stages"}


@pytest.mark.parametrize(
    ("options", "variables", "levels"),
    [
        ([], {}, set()),
        (["--log-level", "info"], {}, {"INFO", "ERROR"}),
        ([], {"THAW_LOG_LEVEL": "ERROR"}, {"ERROR"}),
    ],
)
def test_log_lines_appear_only_when_asked_for(
    backtest, files, monkeypatch, options, variables, levels
):
    def fail(*_):
        raise StageError("It broke.")

    monkeypatch.setattr(Executor, "submit", fail)
    result = backtest(files, "--set", 'runs=["popular"]', options=options, **variables)
    *logged, last = result.stderr.splitlines()
    line = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z (\w+) thaw\.[\w.]+: Step ingest .*")
    assert {line.fullmatch(each)[1] for each in logged} == levels
    assert (result.returncode, last) == (1, "thaw: It broke.")


def test_a_refresh_before_any_recommend(thaw, files):
    flags = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    out = Workspace.create(files["items"].parent / "out").path.for_users
    assert_refused(thaw("refresh", *flags, "--out", out), "run thaw recommend first")


def test_an_output_folder_within_the_input(thaw, files):
    folder = files["items"].parent
    files["interactions"].unlink()
    assert_refused(thaw("similar", "--items", folder, "--out", folder / "out"), "within the input")


@pytest.mark.parametrize("command", ["backtest", "recommend"])
def test_a_missing_users_file(thaw, files, tmp_path, command):
    flags = [word for kind, path in files.items() for word in (f"--{kind}", path)]
    result = thaw(command, *flags, "--users", tmp_path / "none.csv", "--out", tmp_path / "out")
    assert_refused(result, "none.csv does not exist: check the path in --users")


def test_a_refused_refresh_shows_in_the_status(thaw, tmp_path):
    out = unpacked(ARCHIVES[1], tmp_path) / "served"
    refused = thaw("refresh", "--interactions", tmp_path / "none.csv", "--out", out)
    failure = json.loads(thaw("status", out, "--json").stdout)["last_failure"]
    assert (failure["command"], f"thaw: {failure['message']}\n") == ("refresh", refused.stderr)


def test_forget_says_how_many_ids_it_found(thaw, tmp_path):
    out = Workspace.create(tmp_path / "out").path.for_users
    stored(out / "tables/interactions", {"user_id": ["a", "b"]})
    (tmp_path / "ids.txt").write_text("a\nc\n")
    result = thaw("forget", out, "--users", tmp_path / "ids.txt")
    assert (result.returncode, result.stdout[:18]) == (0, "Ids found: 1 of 2.")
    assert_refused(thaw("forget", out, "--users", tmp_path / "none.txt"), "does not exist")


def test_status_imports_no_model_code(tmp_path):
    script = "import sys, thaw.console.printing; thaw.health(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, Workspace.create(tmp_path).path.text]
    imported = set(subprocess.check_output(command, text=True).split())
    assert "deltalake" in imported
    assert not imported & {"scipy", "huggingface_hub", "torch"}
