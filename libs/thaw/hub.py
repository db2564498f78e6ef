"""Pretrained models: fetched once, and pinned to the revision that was fetched."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError

from thaw_core.errors import InputError
from thaw_core.hashing import digest
from thaw_core.settings import Embed, Judge
from thaw_core.sources import state

Model = TypeVar("Model", Embed, Judge)

_WANTED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
_UNWANTED = ["onnx/*", "openvino/*", "original/*", "*_results.json", "*_state.json"]


def folder(model: Embed | Judge) -> Path | None:
    """Where the model's files are, if this machine has them all."""
    if (local := Path(model.model).expanduser()).is_dir():
        return local.resolve()
    try:
        cached = _snapshot(model, local_files_only=True)
    except (OSError, HFValidationError):
        return None
    # Another program may have fetched only the tokenizer.
    return cached if any(cached.rglob("*.safetensors")) else None


def pinned(model: Model) -> Model:
    """The same settings with an exact revision, if the model is on this machine."""
    found = folder(model)
    if found is None:
        return model
    if Path(model.model).expanduser().is_dir():
        return model.model_copy(update={"model": str(found), "revision": digest(state(found))})
    return model.model_copy(update={"revision": found.name})


def require(model: Embed | Judge, say: Callable[[str], None]) -> None:
    setting, found = f"{type(model).__name__.lower()}.model", folder(model)
    if found is None:
        say(f"Fetching {model.model}, once.")
        try:
            found = _snapshot(model, local_files_only=False)
        except Exception as error:  # the Hub's client raises those of its HTTP library too
            raise InputError(
                f"The model {model.model} could not be fetched ({type(error).__name__}): check the "
                f"name and the network, or set {setting} to a folder."
            ) from error
    if not any(found.rglob("*.safetensors")):
        raise InputError(
            f"{model.model} has no safetensors weights: set {setting} to a model that has."
        )


def _snapshot(model: Embed | Judge, local_files_only: bool) -> Path:
    return Path(
        snapshot_download(
            model.model,
            revision=model.revision,
            local_files_only=local_files_only,
            allow_patterns=_WANTED,
            ignore_patterns=_UNWANTED,
        )
    )
