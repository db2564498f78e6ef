"""Connect a train task to `thaw_core.training`: read its tables, and commit its outputs."""

from dataclasses import asdict, replace
from functools import lru_cache, partial

import pyarrow as pa

from thaw_core.data.schemas import EPOCHS
from thaw_core.io import tables
from thaw_core.models.dataset import SequenceStream, TrainingData
from thaw_core.models.metadata import ModelConfig, ModelMetadata
from thaw_core.settings.runs import RUNS
from thaw_core.stages import progress
from thaw_core.stages.specs.training import TrainTask
from thaw_core.store import models
from thaw_core.store.catalog import read_catalog
from thaw_core.store.metadata import read_metadata
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.selection import PlainTrainings, fit_model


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
    data, config = read_training_data(task, stream), read_config(task)
    checkpoints = task.in_scratch("checkpoints")
    plain = _plain_trainings(_identity_without_preferences(task), context)
    result = fit_model(data, config, context, checkpoints, partial(progress.report, task), plain)
    if context.rank == 0:
        rows = [{"run": config.run} | asdict(epoch) for epoch in result.epochs]
        task.outputs.epochs.write(pa.Table.from_pylist(rows, EPOCHS))
        metadata = ModelMetadata(
            run=config.run,
            settings=config.settings,
            max_history=config.max_history,
            choice=result.choice,
            trials=result.trials,
            files=f"_{task.fingerprint}",
        )
        models.save(task.outputs.model, metadata, result.model.state())


def _identity_without_preferences(task: TrainTask) -> str:
    """All that decides a training at preference weight 0, but for its epochs."""
    params, inputs = task.params, task.inputs
    read = filter(None, (inputs.catalog, inputs.text_vectors, inputs.sequences, inputs.moments))
    return repr(
        (
            replace(RUNS[params.run], labels=None),
            params.train.model_dump(exclude={"preference_weights", "aug_weights"}),
            (params.max_history, params.seed),
            [(table.path, tables.head(table.path)) for table in read],
        )
    )


@lru_cache(maxsize=1)
def _plain_trainings(_identity: str, _context: DistributedContext) -> PlainTrainings:
    """A worker remembers only the last, since `default` comes right after `default-no-llm`."""
    return {}
