"""Connect a train task to `thaw_core.training`: read its tables, and commit its outputs."""

from dataclasses import asdict
from functools import partial

import pyarrow as pa

from thaw_core.data.schemas import EPOCHS
from thaw_core.models.dataset import SequenceStream, TrainingData
from thaw_core.models.metadata import ModelConfig, ModelMetadata
from thaw_core.stages import progress
from thaw_core.stages.specs.training import TrainTask
from thaw_core.store import models
from thaw_core.store.catalog import read_catalog
from thaw_core.store.metadata import read_metadata
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.selection import fit_model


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
    return ModelConfig(params.run, params.train, params.max_history, params.seed, choice)


def train_and_save(
    task: TrainTask, context: DistributedContext, stream: SequenceStream | None = None
) -> None:
    """Do one worker's part of a train task. Rank 0 commits the epochs and the model.

    Args:
        stream: Reads the task's sequences. By default this process reads each segment in turn.
    """
    data, config = read_training_data(task, stream), read_config(task)
    checkpoints = task.in_scratch("checkpoints")
    result = fit_model(data, config, context, checkpoints, partial(progress.report, task))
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
