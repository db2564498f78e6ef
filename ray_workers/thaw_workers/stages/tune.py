"""Tune: train a text encoder on the catalog, data-parallel on Ray Train."""

from thaw_core.data.catalog import item_texts
from thaw_core.errors import InputError
from thaw_core.similarity.tuning.encoder import load_config_and_tokenizer
from thaw_core.similarity.tuning.tuner import Tuner
from thaw_core.stages import progress
from thaw_core.stages.specs.similarity import TuneTask
from thaw_core.store.encoders import commit_encoder, save_encoder_files
from thaw_core.training.distributed import DistributedContext
from thaw_workers.distributed import run_distributed


def run(tasks: list[TuneTask]) -> None:
    # Check the inputs here: Ray Train would retry a worker's InputError, and then hide it.
    for task in tasks:
        load_config_and_tokenizer(task.params.backbone)
        if not any(item_texts(task.inputs.items.read())):
            raise InputError("No item has any text to tune on: check ingest.columns.title.")
    run_distributed(tasks, tune_encoder)


def tune_encoder(task: TuneTask, context: DistributedContext) -> None:
    """Run one worker's share of the tuning. The first worker then commits the encoder."""
    params, texts = task.params, item_texts(task.inputs.items.read())
    checkpoint = task.in_scratch("checkpoints/tuning.safetensors")
    tuner = Tuner(
        texts, params.method, params.backbone, params.tune, params.seed, context, checkpoint
    )

    def report(step: int) -> None:
        epoch = f"epoch {step // tuner.steps_per_epoch + 1} of {params.tune.epochs}"
        progress.report(task, step + 1, tuner.steps, epoch)

    tuner.fit(report)
    if context.rank == 0:
        folder = save_encoder_files(task, tuner.model.encoder)
        value = f"FOLDER, a copy of {folder}" if folder.is_remote else folder
        progress.tell(task, f"To use it for a backtest too: --set embed.model={value}")
        commit_encoder(task, folder)
