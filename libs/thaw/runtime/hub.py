"""Pretrained models: fetched once, and pinned to the revision that was fetched."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError

from thaw.runtime.machine import gpus
from thaw_core.data.hashing import digest
from thaw_core.errors import InputError
from thaw_core.hardware.devices import half_precision
from thaw_core.io.readers import checksums
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Backbone, Embed, Judge, Settings
from thaw_core.stages.task import Pretrained

Model = TypeVar("Model", Backbone, Embed, Judge)

_WANTED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
_UNWANTED = ["onnx/*", "openvino/*", "original/*", "*_results.json", "*_state.json"]


def folder(model: Pretrained) -> Path | None:
    """Where the model's files are, if this machine has them all."""
    if local := _local_folder(model):
        return local
    try:
        cached = _snapshot(model, local_files_only=True)
    except (OSError, HFValidationError):
        return None
    # Another program may have fetched only the tokenizer.
    return cached if any(cached.rglob("*.safetensors")) else None


def pin_models(settings: Settings) -> Settings:
    resources = settings.resources
    has_gpus = resources.use_gpus and (True if resources.ray_address else None)
    names = ("embed", "judge", "backbone")
    models = {name: pinned(getattr(settings, name), has_gpus) for name in names}
    return settings.model_copy(update=models)


def pinned(model: Model, has_gpus: bool | None = None) -> Model:
    """The same settings with an engine and number type, and a revision if the model is here.

    `has_gpus` is True for a cluster's GPUs, False for none, and None for this machine's.
    """
    model = _settled(model, has_gpus) if isinstance(model, Judge) else model
    found = None if _is_served(model) else folder(model)
    if found is None:
        return model
    if _local_folder(model):
        return model.model_copy(
            update={
                "model": str(found),
                "revision": digest(checksums.file_stats(StoredPath(str(found)))),
            }
        )
    return model.model_copy(update={"revision": found.name})


def _local_folder(model: Pretrained) -> Path | None:
    """pathlib would raise for a name that is too long, or that starts with an unknown ~user."""
    path = os.path.expanduser(model.model)  # noqa: PTH111
    return Path(path).resolve() if os.path.isdir(path) else None  # noqa: PTH112


def _is_served(model: Pretrained) -> bool:
    return isinstance(model, Judge) and model.url is not None


def _settled(judge: Judge, has_gpus: bool | None) -> Judge:
    """A cluster's GPUs are taken to have vLLM. Their number type is left to the stage."""
    engine, dtype, is_here = judge.engine, judge.dtype, has_gpus is None
    is_on_gpu = not judge.url and bool(gpus() if is_here else has_gpus)
    if engine == "auto":
        engine = "vllm" if is_on_gpu and (not is_here or find_spec("vllm")) else "transformers"
    if dtype == "auto" and not is_on_gpu:
        # On a CPU bfloat16 may be far slower, and it makes a score depend on its batch.
        dtype = "float32"
    elif dtype == "auto" and is_here:
        dtype = half_precision(gpus().values())
    return judge.model_copy(update={"engine": "server" if judge.url else engine, "dtype": dtype})


def require(model: Pretrained, say: Callable[[str], None], runs_here: bool = True) -> None:
    if _is_served(model):
        return
    if runs_here and isinstance(model, Judge) and model.engine == "vllm" and not find_spec("vllm"):
        raise InputError("judge.engine is vllm, which is not installed: install thaw's vllm extra.")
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


def _snapshot(model: Pretrained, local_files_only: bool) -> Path:
    return Path(
        snapshot_download(
            model.model,
            revision=model.revision,
            local_files_only=local_files_only,
            allow_patterns=_WANTED,
            ignore_patterns=_UNWANTED,
        )
    )
