"""The `thaw` command. Each command imports what it needs, so that `--help` is instant."""

import json
import shlex
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from thaw.annotation import REVIEW_PORT, REVIEW_VOTES
from thaw_core import logs
from thaw_core.errors import InputError, StageError

if TYPE_CHECKING:
    from thaw.api import Results

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Folder = Annotated[str, typer.Argument(metavar="DIR", help="The --out folder of a command.")]
Log = Annotated[str, typer.Option(metavar="FILE", help="The log: user_id, item_id, timestamp.")]
Items = Annotated[str, typer.Option(metavar="FILE", help="The catalog: item_id, title.")]
OptionalItems = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The catalog: item_id, title. By default the log's titles."),
]
Users = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="The users: user_id, and the columns that rules match."),
]
Out = Annotated[
    str, typer.Option(metavar="DIR", help="A new folder, or one that thaw made. May be s3://...")
]
Until = Annotated[
    str | None,
    typer.Option(
        metavar="STAGE",
        help="Stop after a stage, such as split or train, or after plan or validate.",
    ),
]
K = Annotated[int | None, typer.Option("-k", metavar="N", help="The length of each list.")]
Judgments = typer.Option(
    metavar="FILE", help="People's choices: a file, a crowd's manifest, or a reviewed DIR."
)
Config = Annotated[Path | None, typer.Option(metavar="FILE", help="Settings, in TOML.")]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="SECTION.KEY=VALUE", help="One setting. May be repeated."),
]


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"thaw {version('thaw-rec')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
    log_level: Annotated[
        LogLevel | None,
        typer.Option(
            envvar="THAW_LOG_LEVEL",
            case_sensitive=False,
            help="Also write timestamped log lines to standard error.",
        ),
    ] = None,
) -> None:
    """Get new items recommended before anyone has bought them."""
    if log_level:
        logs.log_to_stderr(log_level.name)


@app.command()
def demo(
    out: Out = "thaw-demo", until: Until = None, config: Config = None, sets: Sets = None
) -> None:
    """Run the main job on a small synthetic shop."""
    from thaw import api
    from thaw.config import parse_assignments

    settings = parse_assignments(sets or [])
    _print_backtest(
        api.demo(out, until=until, config=config, settings=settings), until, "Synthetic shop"
    )


@app.command()
def backtest(
    interactions: Log,
    out: Out,
    items: OptionalItems = None,
    users: Users = None,
    until: Until = None,
    config: Config = None,
    sets: Sets = None,
) -> None:
    """Split a log in time, train on its past, and measure cold and warm recall.

    Files may be CSV or JSON Lines (gzipped too), Parquet or Delta. Each may also be a folder, a
    quoted glob or an object store's URL.
    """
    from thaw import api
    from thaw.config import parse_assignments

    settings = parse_assignments(sets or [])
    results = api.backtest(
        interactions, items, out, users=users, until=until, config=config, settings=settings
    )
    _print_backtest(results, until, "Backtest")


@app.command()
def stage(
    folder: Folder,
    name: Annotated[
        str, typer.Argument(metavar="STAGE", help="A stage that `thaw status DIR` lists.")
    ],
) -> None:
    """Run one stage of a planned backtest, under spark-submit or ray job submit."""
    from thaw import api

    api.stage(folder, name)


@app.command()
def audit(
    interactions: Log,
    out: Out,
    items: OptionalItems = None,
    config: Config = None,
    sets: Sets = None,
) -> None:
    """Measure how well each judge predicts real purchases, and what it would cost."""
    from thaw import api
    from thaw.config import parse_assignments
    from thaw.console import printing

    settings = parse_assignments(sets or [])
    results = api.audit(interactions, items, out, config=config, settings=settings)
    printing.audit(results.table("audit"))


@app.command()
def recommend(
    interactions: Log,
    out: Out,
    items: OptionalItems = None,
    users: Users = None,
    k: K = None,
    backtest: Annotated[
        str | None,
        typer.Option("--from", metavar="DIR", help="Use this backtest's settings and choices."),
    ] = None,
    defaults: Annotated[
        bool, typer.Option("--defaults", help="Do not keep the settings of DIR's last fit.")
    ] = False,
    config: Config = None,
    sets: Sets = None,
) -> None:
    """Fit on the whole log, and write each user's top N."""
    from thaw import api
    from thaw.config import parse_assignments
    from thaw.console import printing

    settings = parse_assignments(sets or [])
    printing.published(
        api.recommend(
            interactions,
            items,
            out,
            users=users,
            k=k,
            backtest=backtest,
            defaults=defaults,
            config=config,
            settings=settings,
        ).path
    )


@app.command()
def refresh(
    interactions: Log,
    out: Annotated[str, typer.Option(metavar="DIR", help="The --out of thaw recommend.")],
    items: Annotated[
        str | None, typer.Option(metavar="FILE", help="The catalog, if it has changed.")
    ] = None,
    users: Users = None,
    k: K = None,
    config: Config = None,
    sets: Sets = None,
) -> None:
    """Write new lists from the stored model, for new events and catalog rows.

    The files may hold just what is new, or everything.
    """
    from thaw import api
    from thaw.config import parse_assignments
    from thaw.console import printing

    settings = parse_assignments(sets or [])
    results = api.refresh(
        interactions, items, out, users=users, k=k, config=config, settings=settings
    )
    printing.published(results.path)


@app.command()
def audience(
    folder: Folder,
    items: Annotated[list[str], typer.Option("--item", metavar="ID", help="May be repeated.")],
    n: Annotated[int, typer.Option("-n", metavar="N", help="Users for each item.")] = 1000,
    to: Annotated[
        str | None, typer.Option(metavar="FILE", help="Ends in .parquet, .csv or .jsonl.")
    ] = None,
) -> None:
    """List the users who are most likely to want an item."""
    from thaw import api
    from thaw.console import printing

    printing.audience(api.audience(folder, items, n, to=to), to)


@app.command()
def forget(
    folder: Folder,
    users: Annotated[
        str, typer.Option(metavar="FILE", help="An id on each line, or a table with user_id.")
    ],
    config: Config = None,
    sets: Sets = None,
) -> None:
    """Remove users from every file of a folder. The others are still served."""
    from thaw import api
    from thaw.config import parse_assignments
    from thaw.console import printing

    erasure = api.forget(folder, users, config=config, settings=parse_assignments(sets or []))
    printing.erasure(erasure)


@app.command()
def similar(
    items: Items,
    out: Out,
    k: K = None,
    judgments: Annotated[str | None, Judgments] = None,
    config: Config = None,
    sets: Sets = None,
) -> None:
    """List each item's nearest others, from their text alone or also from people's choices."""
    from thaw import api
    from thaw.config import parse_assignments

    settings, folder = parse_assignments(sets or []), shlex.quote(str(out))
    api.similar(items, out, k=k, judgments=judgments, config=config, settings=settings)
    print(f"To save the lists: thaw export {folder} similar --to similar.csv")
    print(f"To have people judge them: thaw review {folder}")


@app.command()
def agreement(
    items: Items,
    judgments: Annotated[str, Judgments],
    out: Out,
    config: Config = None,
    sets: Sets = None,
) -> None:
    """Measure how often each item-to-item method picks what a person picked."""
    from thaw import api
    from thaw.config import parse_assignments
    from thaw.console import printing

    settings = parse_assignments(sets or [])
    results = api.agreement(items, judgments, out, config=config, settings=settings)
    printing.agreement(results.table("agreement"), results.table("agreement_gaps"))
    print(f"The report is {results.report}")


@app.command()
def review(
    folder: Folder,
    port: Annotated[int, typer.Option(metavar="N", help="0 takes any free one.")] = REVIEW_PORT,
    votes: Annotated[int, typer.Option(metavar="N", help="Reviewers for a task.")] = REVIEW_VOTES,
) -> None:
    """Serve a local page where people judge the lists of thaw similar."""
    from thaw import api

    api.review(folder, port=port, votes=votes)


@app.command()
def crowd(
    folder: Folder,
    to: Annotated[Path, typer.Option(metavar="FOLDER", help="Where the two files go.")],
) -> None:
    """Write the review tasks for SageMaker Ground Truth: a manifest and its template."""
    from thaw import api

    print(*api.crowd(folder, to), sep="\n")


def _print_backtest(results: "Results", until: str | None, heading: str) -> None:
    from thaw.console import printing

    if until in ("validate", "evaluate", "report", None):
        folder, period = ("validation/", ", validation") if until == "validate" else ("", "")
        printing.metrics(results.table(f"{folder}metrics"), f"{heading}{period}")
        printing.metrics(results.table(f"{folder}replay_metrics"), f"{heading}{period}, replayed")
    if until in (None, "report"):
        print(results.table("verdict")["verdict"].item())
        print(f"The report is {results.report}")
    print(f"To list the tables: thaw status {shlex.quote(str(results.path))}")


@app.command()
def export(
    folder: Folder,
    table: Annotated[str, typer.Argument(help="Such as rankings or metrics.")],
    to: Annotated[str, typer.Option(metavar="FILE", help="Ends in .parquet, .csv or .jsonl.")],
) -> None:
    """Write a table as a file."""
    from thaw import api

    print(api.export(folder, table, to))
    _warn_of_changes(folder)


@app.command()
def status(
    folder: Folder,
    as_json: Annotated[
        bool, typer.Option("--json", help="Sum up the lists and the last failure, for alerting.")
    ] = False,
) -> None:
    """Show what is done, running and stale."""
    from thaw import api

    if as_json:
        print(json.dumps(api.health(folder), indent=1))
        return
    from thaw.console import printing

    printing.status(api.status(folder))
    _warn_of_changes(folder)


def _warn_of_changes(folder: str) -> None:
    from thaw import api

    for path in api.changed_sources(folder):
        print(f"{path} has changed since it was read.", file=sys.stderr)


@app.command()
def doctor() -> None:
    """Show what this machine lacks."""
    from thaw import api
    from thaw.console import printing

    checks = api.doctor()
    printing.checks(checks)
    raise typer.Exit(0 if all(check.ok for check in checks) else 2)


def main() -> None:
    """Run the command line. Exit with 2 for bad input, and with 1 for a failed stage."""
    # Turn SIGTERM into an exception, so that the context managers stop the engines.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except (InputError, StageError) as error:
        print(f"thaw: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
