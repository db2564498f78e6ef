"""Download pretrained models from the Hugging Face Hub, and pin them to exact revisions."""

import os
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HFValidationError

from thaw.runtime.machine import cpu_has_bfloat16, gpus
from thaw_core.data.hashing import digest
from thaw_core.errors import InputError
from thaw_core.hardware.devices import half_precision
from thaw_core.io.readers import checksums
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Backbone, Embed, Judge, Resources, Settings
from thaw_core.stages.task import Pretrained

ModelSettings = TypeVar("ModelSettings", Backbone, Embed, Judge)

_ALLOWED_FILES = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
_IGNORED_FILES = ["onnx/*", "openvino/*", "original/*", "*_results.json", "*_state.json"]


def folder(model: Pretrained) -> Path | None:
    """Return the folder of the model's files, or None if this machine lacks its weights."""
    if local := _local_folder(model):
        return local
    try:
        cached = _snapshot(model, local_files_only=True)
    except (OSError, HFValidationError):
        return None
    # Another program may have fetched only the tokenizer.
    return cached if any(cached.rglob("*.safetensors")) else None


def pin_models(settings: Settings) -> Settings:
    """Return the settings with the text encoder, the judge and the backbone pinned."""
    names = ("embed", "judge", "backbone")
    models = {name: pinned(getattr(settings, name), settings.resources) for name in names}
    return settings.model_copy(update=models)


def pinned(model: ModelSettings, resources: Resources | None = None) -> ModelSettings:
    """Return a model's settings with its exact revision, if the model is on this machine.

    The revision of a local folder is a hash of its files' state. A judge's `auto` engine and dtype
    are resolved too, for the hardware that `resources` name.
    """
    model = _resolve_auto(model, resources or Resources()) if isinstance(model, Judge) else model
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
    """Return the folder that the model's name is a path to, if it is one.

    It uses os.path, since pathlib raises for a very long name or an unknown ~user.
    """
    path = os.path.expanduser(model.model)  # noqa: PTH111
    return Path(path).resolve() if os.path.isdir(path) else None  # noqa: PTH112


def _is_served(model: Pretrained) -> bool:
    return isinstance(model, Judge) and model.url is not None


def _resolve_auto(judge: Judge, resources: Resources) -> Judge:
    """Replace a judge's `auto` engine and dtype.

    A cluster's GPUs are assumed to have vLLM. Their dtype stays `auto`, for the stage to choose.
    A cluster's CPUs may differ from each other, so they keep to float32.
    """
    engine, dtype, is_local = judge.engine, judge.dtype, not resources.ray_address
    is_on_gpu = not judge.url and resources.use_gpus and (not is_local or bool(gpus()))
    if engine == "auto":
        engine = "vllm" if is_on_gpu and (not is_local or find_spec("vllm")) else "transformers"
    if dtype == "auto" and not is_on_gpu:
        dtype = "bfloat16" if is_local and not judge.url and cpu_has_bfloat16() else "float32"
    elif dtype == "auto" and is_local:
        dtype = half_precision(gpus().values())
    return judge.model_copy(update={"engine": "server" if judge.url else engine, "dtype": dtype})


def require(model: Pretrained, say: Callable[[str], None], runs_here: bool = True) -> None:
    """Download a model, unless it is on this machine or behind a server.

    Args:
        model: The model's settings.
        say: Shows a message to the user.
        runs_here: False if the model runs on a cluster, so that this machine needs no vLLM.

    Raises:
        InputError: If the download fails, the model has no safetensors weights, or vLLM is missing.
    """
    if _is_served(model):
        return
    if runs_here and isinstance(model, Judge) and model.engine == "vllm" and not find_spec("vllm"):
        raise InputError("judge.engine is vllm, which is not installed: install thaw's vllm extra.")
    setting, found = f"{type(model).__name__.lower()}.model", folder(model)
    if found is None:
        say(f"Fetching {model.model}, once.")
        try:
            found = _snapshot(model, local_files_only=False)
        except Exception as error:  # the Hub's client also raises its HTTP library's errors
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
            allow_patterns=_ALLOWED_FILES,
            ignore_patterns=_IGNORED_FILES,
        )
    )
