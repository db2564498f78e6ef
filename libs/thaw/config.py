"""Settings from a TOML file and from `--set`."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from thaw.machine import gpus
from thaw_core.errors import InputError
from thaw_core.settings import Settings

Values = dict[str, Any]
"""Settings by their dotted names."""


def parse_assignments(assignments: Iterable[str]) -> Values:
    """From `section.key=value` words. A value is TOML, or else a string as it stands."""
    values = {}
    for assignment in assignments:
        name, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment} has no value: write --set section.key=value.")
        try:
            values[name.strip()] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[name.strip()] = text
    return values


def gather(config: str | Path | None, *layers: Mapping[str, Any]) -> Values:
    """The file's values, overridden by each layer in turn."""
    stored = {}
    if config is not None:
        try:
            stored = tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(
                f"The config file {config} cannot be read ({error}): mend it."
            ) from error
    return {name: value for layer in (stored, *layers) for name, value in _flatten(layer)}


def settings_from(values: Values) -> Settings:
    known = list(setting_names(Settings))
    nested: dict[str, Any] = {"profile": "gpu" if gpus() else "cpu"}
    for name, value in values.items():
        if name not in known:
            same_key = [other for other in known if other.endswith("." + name.split(".")[-1])]
            nearest = get_close_matches(name, same_key or known, n=1, cutoff=0)[0]
            raise InputError(f"There is no setting {name!r}: did you mean {nearest!r}?")
        *sections, key = name.split(".")
        section = nested
        for part in sections:
            section = section.setdefault(part, {})
        section[key] = value
    try:
        return Settings(**nested)
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(part for part in fault["loc"] if isinstance(part, str))
        message = (
            fault["msg"].removeprefix("Value error, ").replace("valid tuple", 'list, as in ["a"]')
        )
        raise InputError(f"The setting {name} cannot be {fault['input']!r}: {message}") from error


def setting_names(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from setting_names(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
