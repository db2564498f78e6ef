"""Fit one run: choose its hyperparameters on validation queries, or refit with a given choice."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from thaw_core.data.arrays import positions_in
from thaw_core.data.hashing import rehash, seed_of
from thaw_core.data.schemas import PREFERENCES
from thaw_core.errors import InputError
from thaw_core.features.words import shared_words
from thaw_core.io.storage import StoredPath
from thaw_core.models.blend import PRIOR, Blend, Signals, fit_signals
from thaw_core.models.dataset import TrainingData
from thaw_core.models.metadata import Hyperparameters, ModelConfig
from thaw_core.models.neural import NeuralRecommender, Vocabulary, new_backbone, recommender_class
from thaw_core.models.recommender import Recommender
from thaw_core.models.registry import backbone_class
from thaw_core.settings.runs import RUNS
from thaw_core.training.blending import fit_blend
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.examples import PreferencePairs, TrainingEvents
from thaw_core.training.losses import require_finite
from thaw_core.training.objective import Objective
from thaw_core.training.segments import Segments
from thaw_core.training.trainer import Trainer
from thaw_core.training.validation import Validation

logger = logging.getLogger(__name__)

UNVALIDATED_EPOCHS = 8
"""The epochs that are chosen when the validation split has no query."""

ProgressCallback = Callable[[int, int, str], None]
"""Called before each epoch with the epochs done, the most there will be, and a line to show."""


@dataclass(frozen=True)
class EpochResult:
    """One row of the `epochs` table, without the run's name."""

    preference_weight: float
    epoch: int
    """Counted from 1."""
    loss: float
    """The mean over the epoch's steps, including the weighted preference loss."""
    validation_ndcg: float | None
    """The backbone's NDCG@50, before any blend. None when there is no validation, as in a refit."""


@dataclass(frozen=True)
class FitResult:
    model: Recommender
    choice: Hyperparameters
    trials: list[Hyperparameters] = field(default_factory=list)
    """The best result for each preference weight that validation tried."""
    epochs: list[EpochResult] = field(default_factory=list)
    """Every epoch of every trial, including those trained before a restart."""


def fit_model(
    data: TrainingData,
    config: ModelConfig,
    context: DistributedContext,
    checkpoints: StoredPath | None = None,
    on_progress: ProgressCallback | None = None,
) -> FitResult:
    """Fit any run. The arguments are those of `ModelSelection`.

    A backbone is trained by all workers together. Any other model is fitted whole by each worker,
    with no checkpoints, and its hyperparameters record only its validation score.
    """
    kind = recommender_class(RUNS[config.run])
    if kind is NeuralRecommender:
        return ModelSelection(data, config, context, checkpoints, on_progress).fit()
    model, ndcg = kind.fit(data, config), None
    if config.choice:
        return FitResult(model, config.choice)
    if data.validation and (validation := Validation.sample(data.validation, data.catalog)):
        ndcg = validation.ndcg(model, controls_exposure=False)
    return FitResult(model, Hyperparameters(epochs=0, preference_weight=0, validation_ndcg=ndcg))


class ModelSelection:
    """Trains a run's backbone, and chooses its epochs, preference weight and blend weights.

    Args:
        context: This worker's place among those that train together. By default it is alone.
        checkpoints: A folder in which to save checkpoints, and from which to resume.
        on_progress: Called on rank 0 only.
    """

    def __init__(
        self,
        data: TrainingData,
        config: ModelConfig,
        context: DistributedContext | None = None,
        checkpoints: StoredPath | None = None,
        on_progress: ProgressCallback | None = None,
    ) -> None:
        self.data, self.config, self.context = data, config, context or DistributedContext()
        self.checkpoints, self.on_progress = checkpoints, on_progress
        self.run, self.settings, self.catalog = RUNS[config.run], config.settings, data.catalog
        self.seed = seed_of(config.seed, self.settings.seed)
        self.vocabulary = self._build_vocabulary()
        segments = Segments(data, config.max_history, self._parse_sequences, self.context)
        pairs = PreferencePairs.from_table(
            self._read_preferences(), self.run, self.catalog, self.vocabulary, config.max_history
        )
        self.objective = Objective(
            segments, pairs, self.catalog, self.settings, self.seed, self.context
        )

    def fit(self) -> FitResult:
        """Follow `config.choice`, or else choose on `data.validation`, or else train all epochs.

        Raises:
            InputError: If training diverges.
        """
        choice = self.config.choice
        if choice is None and self.data.validation:
            return self._select(Validation.sample(self.data.validation, self.catalog))
        choice = choice or self._default_choice(self.settings.epochs)
        trainer = self._train(choice.preference_weight, choice.epochs)
        model = self._final_model(trainer, choice)
        return FitResult(model, choice, epochs=_epoch_results(trainer, is_validated=False))

    def new_trainer(self, weight: float) -> Trainer:
        """A trainer at this preference weight, with a new backbone or that of its checkpoint."""
        torch.manual_seed(self.seed)
        model = new_backbone(
            self.run, self.catalog, self.vocabulary, self.config.max_history, self.settings
        ).to(self.context.device)
        self.context.broadcast_parameters(model)
        checkpoint = self.checkpoints and self.checkpoints / f"{weight}.safetensors"
        return Trainer(model, self.objective, weight, self.context, checkpoint)

    def recommender(self, trainer: Trainer) -> NeuralRecommender:
        """The trainer's backbone as a recommender, with the weights that it has now."""
        return NeuralRecommender(trainer.model, self.vocabulary, self.catalog)

    def _select(self, validation: Validation) -> FitResult:
        """Try each preference weight, and keep the best."""
        if not len(validation) or not self.objective.steps:
            # There is nothing to compare, so only the refit trains.
            choice = self._default_choice(min(UNVALIDATED_EPOCHS, self.settings.epochs))
            trainer = self._train(choice.preference_weight, epochs=0)
            return FitResult(self._final_model(trainer, choice), choice)
        trials = [self._run_trial(weight, validation) for weight in self._trial_weights()]
        trainer, choice = max(trials, key=lambda trial: trial[1].validation_ndcg or 0)
        epochs = [row for each, _ in trials for row in _epoch_results(each, is_validated=True)]
        model = self._final_model(trainer, choice)
        return FitResult(model, choice, [tried for _, tried in trials], epochs)

    def _default_choice(self, epochs: int) -> Hyperparameters:
        weight, blend = self._preference_weights()[0], PRIOR if self.run.blended else None
        return Hyperparameters(epochs=epochs, preference_weight=weight, blend=blend)

    def _final_model(self, trainer: Trainer, choice: Hyperparameters) -> Recommender:
        model: Recommender = self.recommender(trainer)
        if choice.blend:
            fitted = fit_signals(self.catalog, choice.blend)
            model = Blend(Signals(model, self.catalog, fitted), choice.blend)
        return model

    def _run_trial(self, weight: float, validation: Validation) -> tuple[Trainer, Hyperparameters]:
        trainer = self._train(weight, self.settings.epochs, validation)
        ndcg, blend = max(trainer.scores), PRIOR if self.run.blended else None
        if self.run.blended and self.config.fits_blend:
            signals = Signals(self.recommender(trainer), self.catalog)
            blend = fit_blend(signals, validation, self.seed)
            ndcg = validation.ndcg(Blend(signals, blend), True, self.context.device)
        return trainer, Hyperparameters(
            epochs=trainer.best_epoch, preference_weight=weight, blend=blend, validation_ndcg=ndcg
        )

    def _train(self, weight: float, epochs: int, validation: Validation | None = None) -> Trainer:
        trainer = self.new_trainer(weight)
        weights = self._preference_weights() if validation else (weight,)

        def score() -> float:
            require_finite(trainer.model, "train")
            if validation is None:
                return 0
            return validation.ndcg(self.recommender(trainer), self.run.blended, self.context.device)

        def report(epoch: int) -> None:
            if self.on_progress and self.context.rank == 0:
                done = weights.index(weight) * epochs + epoch
                detail = f"epoch {epoch + 1} of {'at most ' if validation else ''}{epochs}"
                self.on_progress(done, len(weights) * epochs, detail)

        def log_epoch() -> None:
            if self.context.rank == 0:
                logger.info(
                    "%s, preference weight %g, epoch %d: loss %.4f%s",
                    self.config.run,
                    weight,
                    len(trainer.losses),
                    trainer.losses[-1],
                    f", validation NDCG {trainer.scores[-1]:.4f}" if validation else "",
                )

        trainer.fit(epochs, score, report, log_epoch)
        return trainer

    def _trial_weights(self) -> tuple[float, ...]:
        """The preference weights to try. Without preferences, all would give the same model."""
        return self._preference_weights()[: None if self.objective.pair_count else 1]

    def _preference_weights(self) -> tuple[float, ...]:
        """The weights of the preference loss among which validation chooses."""
        if self.run.labels is None:
            return (0.0,)
        soft = self.run.labels == "soft"
        return self.settings.preference_weights if soft else self.settings.aug_weights

    def _parse_sequences(self, rows: pa.Table) -> TrainingEvents:
        events, limit = (
            TrainingEvents.from_table(rows, self.run, self.vocabulary),
            self.config.max_history,
        )
        if (longest := events.inputs.lengths.max(initial=0)) > limit:
            raise InputError(f"A sequence has {longest} events: raise max_history from {limit}.")
        return events

    def _read_preferences(self) -> pa.Table:
        """Read this worker's share of the preferences.

        Sampling kept the lowest keys, so they are hashed again to spread evenly over the workers.
        """
        rank, size = self.context.rank, self.context.world_size
        batches = self.data.preferences.to_batches() if self.data.preferences else ()
        share = [
            pa.table(rows.filter(rehash(rows["key"].to_numpy(), "share") % size == rank))
            for rows in batches
        ]
        return pa.concat_tables(share) if share else PREFERENCES.empty_table()

    def _build_vocabulary(self) -> Vocabulary:
        """List the items, words and users that occur in training.

        Others get no embedding, so that the weights do not depend on which cold items exist.
        """
        preferences, known = self.data.preferences, ~self.catalog.is_cold
        vocabulary = Vocabulary()
        if self.run.items == "id" and preferences:
            for column in preferences.to_table(columns=["item_a", "item_b"]).columns:
                known[positions_in(pc.unique(column), self.catalog.ids)] = True
        if self.run.items == "words":
            vocabulary.words = shared_words([self.catalog.texts[n] for n in np.flatnonzero(known)])
        else:
            vocabulary.items = self.catalog.ids.filter(pa.array(known)).to_pylist()
        if not backbone_class(self.run).reads_history:
            batches = self.data.sequences.to_batches(columns=["user_id"])
            vocabulary.users = sorted({user for rows in batches for user in rows[0].to_pylist()})
        return vocabulary


def _epoch_results(trainer: Trainer, is_validated: bool) -> list[EpochResult]:
    return [
        EpochResult(trainer.preference_weight, epoch, loss, score if is_validated else None)
        for epoch, (loss, score) in enumerate(zip(trainer.losses, trainer.scores, strict=True), 1)
    ]
