"""The Python API. Each command calls one of these functions, and prints what it returns.

`make docs` builds docs/api.md from the docstrings here. Each function imports the code that only
it needs, so that `status` and `export` start quickly.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds

from thaw import exporting
from thaw.annotation import REVIEW_PORT, REVIEW_VOTES
from thaw.config import merge_values, settings_from
from thaw.erasure import Erasure
from thaw.runtime import failures, inputs, timings
from thaw.runtime.inputs import Given
from thaw.runtime.plan import AGREEMENT_REPORT, REPORT, Plan
from thaw.runtime.workspace import KEPT_VERSION, Workspace
from thaw.serving.health import health as read_health
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath

if TYPE_CHECKING:
    from thaw.checkup import Check
    from thaw.erasure.user_ids import GivenUsers
    from thaw.pipelines.builder import Pin

Location = str | Path
_AUDIENCE = pa.schema({"item_id": "string", "rank": "int32", "user_id": "string", "score": "float"})
DEMO_SETTINGS = {
    "sample.max_queries": 48,
    "audit.first_pairs": 150,
    "train.epochs": 6,
    "train.width": 64,
}


@dataclass(frozen=True)
class Results:
    """A command's output folder. `Results(DIR)` opens one that was computed earlier.

    Attributes:
        path: The folder: a Path, or a URL if it is on S3.
        ran: The labels of the steps that the call ran, without those that it skipped.
        page: The file name of the report within the folder.
    """

    path: Location
    ran: tuple[str, ...] = ()
    page: str = REPORT

    def table(self, name: str) -> pd.DataFrame:
        """Read a whole table into memory. Use `export` for one that is too large for that.

        Args:
            name: The table's name, such as `rankings` or `validation/metrics`.

        Returns:
            The table's rows.

        Raises:
            InputError: If the table is unknown, has not been computed, or is stale.
        """
        return tables.read(Workspace.open(self.path).current(name)).to_pandas()

    @property
    def report(self) -> Location:
        """The HTML report: a Path, or a URL if the folder is on S3."""
        page = StoredPath.of(self.path) / self.page
        return page.text if page.is_remote else Path(self.path, self.page)

    @property
    def metrics(self) -> pd.DataFrame:
        """A backtest's `metrics` table: recall and NDCG with intervals, by run, group and k."""
        return self.table("metrics")


def backtest(
    interactions: Given,
    items: Given | None = None,
    out: Location | None = None,
    *,
    users: Given | None = None,
    until: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Split a log in time, train on its past, and measure cold and warm recall on its future.

    Steps that are up to date are skipped, so the same call also resumes after a failure.

    Args:
        interactions: The event log, with `user_id`, `item_id` and `timestamp`: a path, a glob, a
            URL, a list of paths, a pandas DataFrame or an Arrow table.
        items: The catalog, with `item_id` and `title`, in any of the same forms. Without it, titles
            come from the log.
        out: The output folder: a path or an `s3://` URL that is new, empty or made by thaw. It is
            required, and has a default only so that `items` can be left out.
        users: A file with `user_id` and the columns that `rules` match, in any of the same forms.
        until: The last stage to run. `validate` runs only the validation split, and `plan` only
            stores the plan.
        config: A TOML file of settings.
        settings: Values by dotted name, or in nested sections. They override `config`.
        quiet: Whether to hide the progress on standard error.

    Returns:
        The folder, with its `metrics` and its `report`.

    Raises:
        InputError: If the input, the settings or the machine's set-up is bad, or `out` is in use.
        StageError: If a stage fails, or `out` cannot be written.
    """
    from thaw.pipelines.backtest import backtest_plan

    with failures.recorded(out, "backtest"):
        validated = settings_from(merge_values(config, settings or {}))
        out = _require_out(out)
        sources = inputs.describe(interactions, items, validated, out, users=users)
        return _run_plan(partial(backtest_plan, validated, sources), out, until, quiet)


def stage(out: Location, name: str, *, quiet: bool = False) -> Results:
    """Run one stage of a planned backtest, in a program that was submitted to the stage's engine.

    Plan first with `backtest(..., until="plan")`. A Spark stage must then run under
    `spark-submit`, and a Ray stage under `ray job submit`.

    Args:
        out: The folder of the planned backtest.
        name: The stage, such as `split`.
        quiet: Whether to hide the progress on standard error.

    Returns:
        The folder.

    Raises:
        InputError: If the plan is missing or out of date, the stage is unknown, an earlier stage
            is not done, or this program was not submitted to the stage's engine.
        StageError: If the stage fails.
    """
    from thaw.runtime import scheduling

    if changed := changed_sources(out) if name == "ingest" else None:
        raise InputError(f"{changed[0]} has changed since it was planned: plan the backtest again.")
    return Results(Workspace(out).path.for_users, scheduling.run_stage(out, name, quiet))


def audit(
    interactions: Given,
    items: Given | None = None,
    out: Location | None = None,
    *,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Measure how well each judge predicts validation events, and what using it would cost.

    Args:
        interactions: The event log, as for `backtest`.
        items: The catalog, as for `backtest`.
        out: The output folder, as for `backtest`.
        config: A TOML file of settings.
        settings: Values by dotted name, or in nested sections. They override `config`.
        quiet: Whether to hide the progress on standard error.

    Returns:
        The folder, whose `audit` table has a row for each judge.

    Raises:
        InputError: If the input, the settings or the machine's set-up is bad, or `out` is in use.
        StageError: If a stage fails, or `out` cannot be written.
    """
    from thaw.pipelines.backtest import audit_plan

    validated = settings_from(merge_values(config, settings or {}))
    out = _require_out(out)
    sources = inputs.describe(interactions, items, validated, out)
    return _run_plan(partial(audit_plan, validated, sources), out, None, quiet)


def recommend(
    interactions: Given,
    items: Given | None = None,
    out: Location | None = None,
    *,
    users: Given | None = None,
    k: int | None = None,
    backtest: Location | None = None,
    defaults: bool = False,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Fit a model on the whole log, and publish each user's top k items.

    A folder that already serves lists keeps the settings of its last fit.

    Args:
        interactions: The event log, as for `backtest`.
        items: The catalog, as for `backtest`.
        out: The output folder, as for `backtest`.
        users: The users file, as for `backtest`. By default that of the published lists.
        k: The length of each list. It overrides the setting `serving.k`.
        backtest: The folder of a backtest, like `--from`. Its settings and hyperparameters are
            used, and validation is skipped.
        defaults: Whether to start from the default settings, and not from those of the last fit.
        config: A TOML file of settings.
        settings: Values by dotted name, or in nested sections. They override `config`.
        quiet: Whether to hide the progress on standard error.

    Returns:
        The folder, whose `recommendations` table holds the lists.

    Raises:
        InputError: If the input, the settings or the machine's set-up is bad, or `out` is in use.
        StageError: If a stage fails, or `out` cannot be written.
    """
    from thaw.serving import commands

    with failures.recorded(out, "recommend"):
        values = merge_values(config, settings or {}, {} if k is None else {"serving.k": k})
        out = _require_out(out)
        ran = commands.recommend(interactions, items, users, out, backtest, defaults, values, quiet)
    return Results(Workspace(out).path.for_users, ran)


def refresh(
    interactions: Given,
    items: Given | None = None,
    out: Location | None = None,
    *,
    users: Given | None = None,
    k: int | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Add new events and catalog rows, and publish new lists from the stored model.

    Nothing is trained.

    Args:
        interactions: The new events or the whole log, in any form that `backtest` takes.
        items: The new catalog rows or the whole catalog. Leave it out if it has not changed.
        out: The output folder of an earlier `recommend`.
        users: The whole users file, if it has changed.
        k: The length of each list. It overrides the setting `serving.k`.
        config: A TOML file of settings.
        settings: Values by dotted name, or in nested sections. They override `config`.
        quiet: Whether to hide the progress on standard error.

    Returns:
        The folder, whose `recommendations` table holds the lists.

    Raises:
        InputError: If `out` has no model for serving, or for any reason that `backtest` gives.
        StageError: If a stage fails, or `out` cannot be written.
    """
    from thaw.serving import commands

    with failures.recorded(out, "refresh"):
        values = merge_values(config, settings or {}, {} if k is None else {"serving.k": k})
        out = _require_out(out)
        ran = commands.refresh(interactions, items, users, out, values, quiet)
    return Results(Workspace(out).path.for_users, ran)


def audience(
    out: Location, items: str | Iterable[str], n: int = 1000, *, to: Location | None = None
) -> pd.DataFrame:
    """List the users who are most likely to want each of some items, as for a launch e-mail.

    It uses the published model and histories, and starts no engine.

    Args:
        out: The output folder of `recommend`.
        items: An item's id, or several.
        n: The most users for each item.
        to: A file to write the rows to as well, as for `export`.

    Returns:
        For each item its users, best first: `item_id`, `rank`, `user_id` and `score`.

    Raises:
        InputError: If `out` has no model for serving, an item is unknown or barred by a rule, `n`
            is below 1, or `to` cannot be written.
    """
    from thaw.serving.audience import audience as find_audience

    path = None if to is None else _export_path(Workspace.open(out), to)
    item_ids = [items] if isinstance(items, str) else list(dict.fromkeys(map(str, items)))
    rows = find_audience(out, item_ids, n)
    if path:
        exporting.write(
            ds.dataset(pa.Table.from_pandas(rows, _AUDIENCE, preserve_index=False)), path
        )
    return rows


def forget(
    out: Location,
    users: "GivenUsers",
    *,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Erasure:
    """Remove users from every file of a folder, and publish the others' lists anew.

    It cannot be undone. If it fails or is killed, call it again.

    Args:
        out: A command's output folder.
        users: The path of a file with an id on each line or with a `user_id` column; a DataFrame
            or an Arrow table with that column; or a list of the ids themselves.
        config: A TOML file of settings, such as `resources`.
        settings: Values by dotted name, or in nested sections. They override `config`.
        quiet: Whether to hide the progress on standard error.

    Returns:
        The ids that were found, and those that were not.

    Raises:
        InputError: If `users` has no id or has every user, or `out` is in use or not thaw's.
        StageError: If a stage fails, or `out` cannot be written.
    """
    from thaw.erasure import command

    with failures.recorded(out, "forget"):
        return command.forget(out, users, merge_values(config, settings or {}), quiet)


def similar(
    items: Given,
    out: Location,
    *,
    k: int | None = None,
    judgments: Location | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """List each item's k most similar items from their text, and propose tasks for reviewers.

    Args:
        items: The catalog, with `item_id` and `title`, in any form that `backtest` takes.
        out: The output folder, as for `backtest`.
        k: The length of each list. It overrides the setting `similar.k`.
        judgments: People's choices: a file, a crowd's output manifest, or a reviewed folder. With
            them, the lists are learned from the choices, and the new tasks are those that the
            learned model is least sure of.
        config: A TOML file of settings.
        settings: Values by dotted name, or in nested sections. They override `config`.
        quiet: Whether to hide the progress on standard error.

    Returns:
        The folder, with the tables `similar` and `tasks`.

    Raises:
        InputError: If the input, the settings or the machine's set-up is bad, or `out` is in use.
        StageError: If a stage fails, or `out` cannot be written.
    """
    from thaw.annotation.reading import JudgmentsFile
    from thaw.pipelines.similarity import similar_plan

    learned = {} if judgments is None else {"similar.method": "feedback"}
    values = merge_values(config, settings or {}, {} if k is None else {"similar.k": k})
    validated = settings_from(learned | values)
    sources = inputs.describe_catalog(items, validated, out)
    judged = None if judgments is None else JudgmentsFile.at(judgments)
    return _run_plan(partial(similar_plan, validated, sources, judged), out, None, quiet)


def agreement(
    items: Given,
    judgments: Location,
    out: Location,
    *,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Measure how often each item-to-item method picks the item that a person picked.

    The setting `methods` names the methods to compare.

    Args:
        items: The catalog, with `item_id` and `title`, in any form that `backtest` takes.
        judgments: People's choices: a file, a crowd's output manifest, or a reviewed folder.
        out: The output folder, as for `backtest`.
        config: A TOML file of settings.
        settings: Values by dotted name, or in nested sections. They override `config`.
        quiet: Whether to hide the progress on standard error.

    Returns:
        The folder, with its `agreement` table and its `report`.

    Raises:
        InputError: If the input, the settings or the machine's set-up is bad, or `out` is in use.
        StageError: If a stage fails, or `out` cannot be written.
    """
    from thaw.annotation.reading import JudgmentsFile
    from thaw.pipelines.similarity import agreement_plan

    validated = settings_from(merge_values(config, settings or {}))
    sources = inputs.describe_catalog(items, validated, out)
    make = partial(agreement_plan, validated, sources, JudgmentsFile.at(judgments))
    return replace(_run_plan(make, out, None, quiet), page=AGREEMENT_REPORT)


def review(out: Location, *, port: int = REVIEW_PORT, votes: int = REVIEW_VOTES) -> None:
    """Serve the review page on loopback, until the process is interrupted.

    Args:
        out: The local output folder of `similar`. The votes are saved in it.
        port: The port to listen on, by default 8765. 0 takes any free one.
        votes: How many reviewers judge each task, by default 3.

    Raises:
        InputError: If `out` has no review tasks, `votes` is below 1, or the port cannot be used.
    """
    from thaw.annotation.server import serve  # FastAPI is slow to import

    serve(Workspace.open(out), port, votes)


def crowd(out: Location, to: Location) -> list[Path]:
    """Write the review tasks as a SageMaker Ground Truth input manifest, with its page template.

    Args:
        out: The output folder of `similar`.
        to: The local folder for the two files.

    Returns:
        The paths of the manifest and the template.

    Raises:
        InputError: If `out` has no review tasks, or `to` cannot be written.
    """
    from thaw.annotation import crowd as ground_truth

    return ground_truth.write(Workspace.open(out), Path(to).expanduser().resolve())


def _require_out(out: Location | None) -> Location:
    """Raise if `out` is missing. It has a default only because it follows the optional `items`."""
    if out is None:
        raise InputError('The output folder is missing: give it as out="DIR".')
    return out


def _run_plan(
    make: Callable[["Pin"], Plan], out: Location, until: str | None, quiet: bool
) -> Results:
    from thaw.pipelines.builder import unpinned
    from thaw.runtime import session

    make(unpinned).until(until)  # refuse before anything is written
    with session.open_session(out, quiet) as work:
        return Results(work.workspace.path.for_users, work.run(work.planned(make, until), until))


def demo(
    out: Location = "thaw-demo",
    *,
    until: str | None = None,
    config: Location | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Generate a small synthetic shop in `out`/shop, and run a backtest on it.

    Args:
        out: The output folder, as for `backtest`.
        until: The last stage to run, as for `backtest`.
        config: A TOML file of settings.
        settings: Values by dotted name, or in nested sections. They override `config`.
        quiet: Whether to hide the progress on standard error.

    Returns:
        The folder, with its `metrics` and its `report`.

    Raises:
        InputError: If the settings or the machine's set-up is bad, or `out` is in use.
        StageError: If a stage fails, or `out` cannot be written.
    """
    from thaw.console.display import Display
    from thaw.engines import spark
    from thaw.synthetic import write_shop

    values = DEMO_SETTINGS | merge_values(config, settings or {})
    settings_from(values)  # refuse before anything is written
    spark.java_version()
    interactions, items = write_shop(str(Workspace.create(out).path / "shop"))
    Display(quiet).say("This shop is synthetic. Its figures show what thaw does, not how well.")
    return backtest(interactions, items, out, until=until, settings=values, quiet=quiet)


def export(out: Location, table: str, to: Location) -> Path:
    """Write a table to a local file, without reading all of it into memory.

    Args:
        out: A command's output folder.
        table: The table's name, such as `rankings`.
        to: The file to write. It ends in `.parquet`, `.csv` or `.jsonl`.

    Returns:
        The file's absolute path.

    Raises:
        InputError: If the table is unknown, has not been computed or is stale; or if `to` is a
            URL, has another ending, or lies within the folder's input or tables.
    """
    workspace = Workspace.open(out)
    path = _export_path(workspace, to)
    exporting.write(tables.dataset(workspace.current(table)), path)
    return path


def _export_path(workspace: Workspace, to: Location) -> Path:
    if "://" in str(to):
        raise InputError("--to cannot be a URL: give a path, and copy the file from there.")
    path, protected = Path(to).expanduser().resolve(), [workspace.table("")]
    for source in (source for plan in workspace.plans.values() for source in plan.sources.values()):
        protected += [location.text for location in source.stored_paths]
        protected += [file for group in source.groups for file in group.files]
    if any(path.is_relative_to(other) for other in protected):
        raise InputError(f"{to} is part of this folder's input or tables: give --to another path.")
    return path


def status(out: Location) -> pd.DataFrame:
    """List the steps of every command that has run in a folder.

    Args:
        out: A command's output folder.

    Returns:
        A row for each step, with the columns `step`, `state`, `seconds` and `tables`. The state
        is `done`, `running`, `stale` or `to do`.

    Raises:
        InputError: If thaw did not make the folder, or no command has started in it.
    """
    workspace = Workspace.open(out)
    seconds, is_busy, rows = timings.read(workspace), workspace.is_busy, dict[str, object]()
    for plan in workspace.plans.values():
        has_changed = bool(_changed_files(plan))
        for step, state in zip(plan.steps, workspace.states(plan.steps), strict=True):
            is_running = is_busy and seconds.get(step.label, 0) is None
            is_stale = has_changed and state == "done"
            shown = "running" if is_running else "stale" if is_stale else state
            row = step.label, shown, seconds.get(step.label), list(step.outputs.values())
            if step.label not in rows or shown in ("done", "running"):  # commands share steps
                rows[step.label] = row
    return pd.DataFrame(rows.values(), columns=["step", "state", "seconds", "tables"])


def health(out: Location) -> dict[str, Any]:
    """Sum up the published lists and the last failure, as `thaw status --json` does.

    Args:
        out: A command's output folder.

    Returns:
        The [documented keys](operations.md#alerting), with values that JSON can hold.

    Raises:
        InputError: If thaw did not make the folder.
    """
    return read_health(Workspace.open(out)).model_dump(mode="json")


def changed_sources(out: Location) -> list[str]:
    """Return the input files that have changed since a command in this folder read them."""
    return sorted(
        {path for plan in Workspace.open(out).plans.values() for path in _changed_files(plan)}
    )


def _changed_files(plan: Plan) -> list[str]:
    """Return the plan's local input files that have changed.

    The input of published lists is not checked, since the lists are meant to outlive it. Neither
    is input on an object store, which may be out of reach.
    """
    read = () if plan.command in ("recommend", "refresh") else plan.sources.values()
    changed = [source.path for source in read if inputs.has_changed(source)]
    for step in plan.steps:
        if step.stage == "judgments" and step.version != KEPT_VERSION:
            from thaw.annotation.reading import JudgmentsFile

            judged = JudgmentsFile(**step.params)
            changed += [judged.path] if judged.has_changed else []
    return changed


def doctor() -> list["Check"]:
    """Check that this machine can run thaw. No engine is started and nothing is downloaded.

    Returns:
        The checks of Java, packages, cached downloads, cores, GPUs, memory and disk.
    """
    from thaw import checkup

    return list(checkup.run_checks(settings_from({})))
