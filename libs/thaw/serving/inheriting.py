"""Settings that a command takes over from a backtest, or from the stored model."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from thaw.config import Values, flatten, settings_from
from thaw.pipelines.serving import ValidationResult
from thaw.reports.verdict import ranked_runs
from thaw.runtime.plan import VALIDATION
from thaw.runtime.workspace import Workspace
from thaw.serving.manifest import ServingModel, without_old_default
from thaw_core.errors import InputError
from thaw_core.io import tables
from thaw_core.settings import GPU_PROFILE, Settings
from thaw_core.settings.runs import RUNS
from thaw_core.store.metadata import read_metadata
from thaw_core.store.nightly import read_rankers

_RANKERS = f"{VALIDATION}rankers"
_FIXED_BY_THE_MODEL = ("seed", "runs", "events", "split", "embed", "train")
_ONLY_FOR_BACKTESTS = {"split.cut": None, "split.user_share": 1.0}
_OF_ONE_COMMAND: Any = {"resources": True, "serving": {"now", "log"}}
_OF_A_MACHINE: Any = {"judge": {"engine", "dtype"}, "resources": True, "ingest": True}
_GO_WITH = {
    "embed.model": ("embed.revision",),
    "judge.model": ("judge.revision",),
    "judge.url": ("judge.engine",),
    "exposure.max_warm_loss": ("exposure.share",),
    "exposure.max_trial_loss": ("exposure.share", "exposure.max_warm_loss"),
    "profile": tuple(name for name, _ in flatten(GPU_PROFILE)),
}
"""If one of these settings is given a new value, the others' inherited values are dropped."""


def for_recommend(
    given: Values, backtest: str | Path | None, fit: ServingModel | None
) -> tuple[Settings, ValidationResult | None]:
    """The settings of the folder's last fit, overridden by a backtest's and then by those given."""
    base = _values(fit.settings, _OF_ONE_COMMAND) if fit else {}
    if not backtest:
        return _served(_overridden(base, given)), None
    workspace = Workspace.open(backtest)
    if (plan := workspace.plan("backtest")) is None:
        raise InputError(f"{backtest} holds no backtest: give --from the --out of one.")
    is_replayed = _RANKERS in plan.writers  # which one of format 1 or 2 is not
    tested = plan.settings if is_replayed else without_old_default(plan.settings)
    of_backtest = _values(tested, _OF_A_MACHINE | {"serving": True})
    # Most of `serving` has no part in a backtest, so only what was set there is meant.
    of_backtest |= flatten(tested.serving.model_dump(exclude_defaults=True), "serving.")
    if is_replayed and "runs" not in given:
        of_backtest["runs"] = (_named_run(workspace, tested),)
    settings = _served(_overridden(_overridden(base, of_backtest), given))
    (name,) = settings.runs
    if name not in tested.runs:
        raise InputError(
            f"The backtest in {backtest} has no run {name}: add it there, or set runs."
        )
    if not is_replayed or settings.split.allow_repeats != tested.split.allow_repeats:
        return settings, None  # then it is validated anew
    model = f"{VALIDATION}runs/{name}/model"
    choice = read_metadata(workspace.current(model)).choice if RUNS[name].is_trained else None
    return settings, ValidationResult(choice, read_rankers(workspace.current(_RANKERS)).get(name))


def _named_run(backtest: Workspace, settings: Settings) -> str:
    """The run that the verdict names. If the test period was not run, the best on validation."""
    with suppress(InputError):
        return tables.read(backtest.current("verdict"))["run"][0].as_py()
    metrics = tables.read(backtest.current(f"{VALIDATION}replay_metrics")).to_pandas()
    ranked = ranked_runs(metrics, settings.applicable_runs, settings.serving.k)
    return next((run for run in ranked if RUNS[run].is_servable), ranked[0])


def for_refresh(given: Values, fit: ServingModel) -> Settings:
    """The fit's settings, overridden for this refresh alone by those given."""
    settings = _served(_overridden(_values(fit.settings, _OF_ONE_COMMAND), given))
    if changed := [
        n for n in _FIXED_BY_THE_MODEL if getattr(settings, n) != getattr(fit.settings, n)
    ]:
        raise InputError(
            f"A refresh keeps the stored model, and cannot change `{changed[0]}`: "
            "run thaw recommend with that setting."
        )
    return for_changes(settings, fit).model_copy(update={"embed": fit.embed})


def for_changes(settings: Settings, fit: ServingModel) -> Settings:
    """Settings for files that add to the released log, with that log's event roles."""
    events = fit.settings.events.model_copy(update={"targets": fit.targets})
    if settings.events not in (events, fit.settings.events):
        raise InputError(
            "With serving.log=changes the folder's events are kept as they were read, so `events` "
            "cannot change: give the whole log instead."
        )
    return settings.model_copy(update={"events": events})


def what_changed(old: Settings, new: Settings) -> str:
    """Say how a refit's settings differ from those of the fit that it replaces."""
    before, after = (_values(each, _OF_ONE_COMMAND, "json") for each in (old, new))
    changes = [
        f"{name} from {json.dumps(before.get(name))} to {json.dumps(after.get(name))}"
        for name in before | after
        if before.get(name) != after.get(name)
    ]
    if not changes:
        return "The settings are those of this folder's last fit."
    return f"Changed since this folder's last fit: {'; '.join(changes)}."


def _values(settings: Settings, exclude: Any, mode: str = "python") -> Values:
    return dict(flatten(settings.model_dump(mode=mode, exclude=exclude)))


def _overridden(base: Values, given: Values) -> Values:
    changed = [name for name in _GO_WITH if name in given and given[name] != base.get(name)]
    # A budget that is given replaces an inherited share, even if it is the usual budget.
    changed += given.keys() & {"exposure.max_warm_loss", "exposure.max_trial_loss"}
    void = {other for name in changed for other in _GO_WITH[name]}
    return {name: value for name, value in base.items() if name not in void} | given


def _served(values: Values) -> Settings:
    """Settings with the one run to serve: the only one named, `default`, or `default-no-llm`."""
    settings = settings_from(values | _ONLY_FOR_BACKTESTS)
    if len(settings.runs) > 1 and not RUNS[settings.runs[-1]].blended:
        raise InputError(f"One run is served: name just one of {', '.join(settings.runs)} in runs.")
    if not RUNS[name := settings.runs[-1]].is_servable:
        raise InputError(
            f"{name} knows users by id, not by history, and cannot be served: set runs."
        )
    return settings.model_copy(update={"runs": settings.runs[-1:], "sweep": {}})
