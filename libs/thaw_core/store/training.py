"""Connect a train task to `thaw_core.training`: read its tables, and commit its outputs."""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from thaw_core.data.schemas import EPOCHS
from thaw_core.models.dataset import SequenceStream, TrainingData
from thaw_core.models.metadata import Hyperparameters, ModelConfig, ModelMetadata
from thaw_core.models.recommender import ModelState
from thaw_core.stages import progress
from thaw_core.stages.specs.training import TrainTask
from thaw_core.store import models
from thaw_core.store.audit import read_verdict
from thaw_core.store.catalog import read_catalog
from thaw_core.store.metadata import read_metadata
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.selection import fit_model


class _Fit(NamedTuple):
    """A model that was trained now, or by the task of `default-no-llm`."""

    choice: Hyperparameters
    trials: list[Hyperparameters]
    epochs: list[dict[str, Any]]
    state: Callable[[], ModelState]


def read_training_data(task: TrainTask, stream: SequenceStream | None = None) -> TrainingData:
    """Read the task's catalog, and open its other inputs without reading them."""
    inputs = task.inputs
    return TrainingData(
        catalog=read_catalog(inputs.catalog, inputs.text_vectors),
        sequences=inputs.sequences.dataset(),
        preferences=inputs.preferences.dataset() if inputs.preferences else None,
        validation=inputs.moments.dataset() if inputs.moments else None,
        stream=stream,
    )


def read_config(task: TrainTask) -> ModelConfig:
    """The task's params, with the hyperparameters of its validation model if it has one."""
    params, chosen = task.params, task.inputs.chosen
    choice = read_metadata(chosen).choice if chosen else params.choice
    return ModelConfig(
        params.run,
        params.train,
        params.max_history,
        params.seed,
        choice,
        fits_blend=not params.for_serving,
    )


def train_and_save(
    task: TrainTask, context: DistributedContext, stream: SequenceStream | None = None
) -> None:
    """Do one worker's part of a train task. Rank 0 commits the epochs and the model.

    Args:
        stream: Reads the task's sequences. By default this process reads each segment in turn.
    """
    config = read_config(task)
    has_plain = _takes_plain(task, config)
    fits = [_plain_fit(task)] if has_plain else []
    if not has_plain or (not config.choice and _has_preferences_to_try(task)):
        fits.append(_new_fit(task, _without_zero(config) if has_plain else config, context, stream))
    if context.rank == 0:
        best = max(fits, key=lambda fit: fit.choice.validation_ndcg or 0)
        rows = [epoch | {"run": config.run} for fit in fits for epoch in fit.epochs]
        task.outputs.epochs.write(pa.Table.from_pylist(rows, EPOCHS))
        metadata = ModelMetadata(
            run=config.run,
            settings=config.settings,
            max_history=config.max_history,
            choice=best.choice,
            trials=[trial for fit in fits for trial in fit.trials],
            files=f"_{task.fingerprint}",
        )
        models.save(task.outputs.model, metadata, best.state())


def _takes_plain(task: TrainTask, config: ModelConfig) -> bool:
    """Whether the model without preferences is at hand, and is the result or a candidate."""
    if not task.inputs.plain:
        return False
    if config.choice:
        return not config.choice.preference_weight
    return 0 in config.settings.preference_weights or not _has_preferences_to_try(task)


def _has_preferences_to_try(task: TrainTask) -> bool:
    audit, preferences = task.inputs.audit, task.inputs.preferences
    return bool(
        any(task.params.train.preference_weights)
        and preferences
        and preferences.dataset().count_rows()
        and (not audit or read_verdict(audit).adds)
    )


def _without_zero(config: ModelConfig) -> ModelConfig:
    weights = {"preference_weights": tuple(filter(None, config.settings.preference_weights))}
    return replace(config, settings=config.settings.model_copy(update=weights))


def _plain_fit(task: TrainTask) -> _Fit:
    model, epochs = task.inputs.plain, task.inputs.plain_epochs
    assert model and epochs
    metadata, state = read_metadata(model), partial(models.read_state, model)
    return _Fit(metadata.choice, metadata.trials, epochs.read().to_pylist(), state)


def _new_fit(
    task: TrainTask, config: ModelConfig, context: DistributedContext, stream: SequenceStream | None
) -> _Fit:
    data, checkpoints = read_training_data(task, stream), task.in_scratch("checkpoints")
    result = fit_model(data, config, context, checkpoints, partial(progress.report, task))
    return _Fit(result.choice, result.trials, [*map(asdict, result.epochs)], result.model.state)
