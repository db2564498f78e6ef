"""Settings that a command takes over from a backtest, or from the stored model."""

from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from thaw.config import Values, flatten, settings_from
from thaw.plan import VALIDATION
from thaw.release import Fit
from thaw.serving.plans import Chosen
from thaw.workspace import Workspace
from thaw_core import tables
from thaw_core.cards import Card
from thaw_core.errors import InputError
from thaw_core.runs import RUNS
from thaw_core.settings import Settings

_FIXED_BY_THE_MODEL = ("seed", "runs", "events", "split", "embed", "train")
_ONLY_FOR_BACKTESTS = {"split.cut": None, "split.user_share": 1.0}


def for_recommend(given: Values, backtest: str | Path | None) -> tuple[Settings, Chosen | None]:
    workspace, base = Workspace.open(backtest) if backtest else None, {}
    if workspace:
        if (plan := workspace.plan("backtest")) is None:
            raise InputError(f"{backtest} holds no backtest: give --from the --out of one.")
        of_its_machine = {"judge": {"engine", "dtype"}, "resources": True, "ingest": True}
        base = dict(flatten(plan.settings.model_dump(exclude=of_its_machine)))  # type: ignore[arg-type]
        for section in ("embed", "judge"):
            if given.get(f"{section}.model", base[f"{section}.model"]) != base[f"{section}.model"]:
                del base[f"{section}.revision"]
    settings = _served(base | given)
    (name,) = settings.runs
    if RUNS[name].model == "neumf":
        raise InputError(
            f"{name} knows users by id, not by history, and cannot be served: set runs."
        )
    if workspace is None:
        return settings, None
    if name not in base["runs"]:
        raise InputError(
            f"The backtest in {backtest} has no run {name}: add it there, or set runs."
        )
    model = f"{VALIDATION}runs/{name}/model"
    choice = Card.read(workspace.current(model)).choice if RUNS[name].is_trained else None
    return settings, Chosen(choice, curve(workspace, "", name))


def for_refresh(given: Values, fit: Fit) -> Settings:
    """What is given holds for this refresh alone."""
    stored = fit.settings.model_dump(exclude={"resources": True, "serving": {"now"}})
    settings = _served(dict(flatten(stored)) | given)
    if changed := [
        n for n in _FIXED_BY_THE_MODEL if getattr(settings, n) != getattr(fit.settings, n)
    ]:
        raise InputError(
            f"A refresh keeps the stored model, and cannot change `{changed[0]}`: "
            "run thaw recommend with that setting."
        )
    events = settings.events.model_copy(update={"targets": fit.targets})
    return settings.model_copy(update={"embed": fit.embed, "events": events})


def curve(workspace: Workspace, root: str, run: str) -> list[dict[str, Any]]:
    table = workspace.current(f"{root}{VALIDATION}curves")
    return tables.read(table, where=pc.field("run") == run).to_pylist()


def _served(values: Values) -> Settings:
    """`default` comes last among any runs, and `default-no-llm` before it."""
    settings = settings_from(values | _ONLY_FOR_BACKTESTS)
    if len(settings.runs) > 1 and not RUNS[settings.runs[-1]].blended:
        raise InputError(f"One run is served: name just one of {', '.join(settings.runs)} in runs.")
    return settings.model_copy(update={"runs": settings.runs[-1:], "sweep": {}})
