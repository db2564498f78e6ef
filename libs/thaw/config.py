"""Read settings from a TOML file, from `--set` and from the Python API, and validate them."""

import json
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from thaw.runtime.machine import fits_default_judge, gpus
from thaw_core.errors import InputError
from thaw_core.settings import NOT_OF_A_BACKTEST, Settings

Values = dict[str, Any]
"""Settings by their dotted names."""


_NOT_SWEPT = ("profile", "runs", "ingest", "events", "serving", *NOT_OF_A_BACKTEST)
_SPARK_CONF = "resources.spark_conf."
_FREE_FORM = ("judge.vllm_options.", "judge.server_options.", _SPARK_CONF)
"""Sections that take any key, since thaw passes them on to another program."""
_MAX_DEPTH = 16
_MAX_SHOWN = 200


def parse_assignments(assignments: Iterable[str]) -> Values:
    """Parse `section.key=value` arguments. A value that is not valid TOML is taken as a string."""
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} has no value: write --set section.key=value.")
        try:
            values[name.strip()] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            values[name.strip()] = text
    return values


def merge_values(config: str | Path | None, *layers: Mapping[str, Any]) -> Values:
    """Read the config file, if any, and override its values with each layer in turn."""
    stored = {}
    if config is not None:
        try:
            stored = tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError, RecursionError) as error:
            raise InputError(
                f"The config file {config} cannot be read ({error}): mend it."
            ) from error
    return {name: value for layer in (stored, *layers) for name, value in flatten(layer)}


def settings_from(values: Values) -> Settings:
    """Build validated settings from dotted names. Raise InputError for the first bad one."""
    profile = values["profile"] if "profile" in values else _default_profile(values)
    nested: dict[str, Any] = {
        "profile": profile,
        "resources": {"use_gpus": profile == "gpu"},
        "sweep": {},
    }
    for name, value in values.items():
        _require_storable(name, value)
        if (swept := name.removeprefix("sweep.")) != name:
            _require_known(swept)
            if swept.split(".")[0] in _NOT_SWEPT:
                raise InputError(f"{swept} cannot be swept: run a backtest for each value.")
            nested["sweep"][swept] = value
            continue
        _require_known(name)
        # Spark's names have dots of their own.
        *sections, key = name.split(".", 2 if name.startswith(_SPARK_CONF) else -1)
        key = key.strip('"')
        section = nested
        for part in sections:
            if not isinstance(section := section.setdefault(part, {}), dict):
                raise InputError(f"{name} cannot be set, since {part} has a value: give just one.")
        section[key] = value
    try:
        return Settings(**nested)
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(part for part in fault["loc"] if isinstance(part, str))
        message = (
            fault["msg"].removeprefix("Value error, ").replace("valid tuple", 'list, as in ["a"]')
        )
        shown = repr(fault["input"])[:_MAX_SHOWN]
        raise InputError(f"The setting {name} cannot be {shown}: {message}") from error


def _default_profile(values: Values) -> str:
    """Return `gpu` if Ray runs locally and a GPU can hold that profile's judge, else `cpu`."""
    is_allowed = not values.get("resources.ray_address") and values.get("resources.use_gpus", True)
    return "gpu" if is_allowed and any(map(fits_default_judge, gpus().values())) else "cpu"


def _require_storable(name: str, value: object) -> None:
    """Raise for a value that cannot be stored in a plan, such as bytes that are not UTF-8."""
    if name.count(".") > _MAX_DEPTH:
        raise InputError(f"The setting {name[:_MAX_SHOWN]!a} has too many parts: check its name.")
    try:
        json.dumps([name, value], default=str, ensure_ascii=False).encode()
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"The setting {name!a} cannot be read: give it plain text, a number or a list."
        ) from error


def variants(settings: Settings) -> Iterator[tuple[str, Any, Settings]]:
    """Yield each swept setting's name and value, with the settings that differ only in that."""
    base = dict(flatten(settings.model_dump(exclude={"sweep"})))
    for name, values in settings.sweep.items():
        # Another model cannot keep this model's revision.
        unpinned = {name.replace(".model", ".revision"): None} if name.endswith(".model") else {}
        for value in values:
            change = {} if value == base.get(name) else unpinned | {name: value}
            yield name, value, settings_from(base | change)


def _require_known(name: str) -> None:
    """Raise for an unknown setting, and suggest the nearest name."""
    known = [other for other in setting_names(Settings) if other != "sweep"]
    if name not in known and not name.startswith(_FREE_FORM):
        same_key = [other for other in known if other.endswith("." + name.split(".")[-1])]
        nearest = " or ".join(map(repr, same_key or get_close_matches(name, known, 1, cutoff=0)))
        raise InputError(f"There is no setting {name!r}: did you mean {nearest}?")


def setting_names(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    """Yield the dotted name of every setting in a section."""
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from setting_names(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values of nested mappings under dotted names."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
