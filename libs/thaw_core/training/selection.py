"""One run's training: choose on a validation split, or refit with what was chosen there."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from thaw_core.data.arrays import positions_in
from thaw_core.data.hashing import rehash, seed_of
from thaw_core.data.schemas import PREFERENCES
from thaw_core.features.words import shared_words
from thaw_core.io import tables
from thaw_core.models.blend import PRIOR, Blend, Signals
from thaw_core.models.metadata import Hyperparameters, ModelMetadata
from thaw_core.models.trained import Trained, Vocabulary, backbone_class, new_backbone
from thaw_core.settings.runs import RUNS
from thaw_core.stages import progress
from thaw_core.stages.specs.training import TrainTask
from thaw_core.store import models
from thaw_core.store.catalog import read_catalog
from thaw_core.store.metadata import read_metadata
from thaw_core.training.blending import fit_blend
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.examples import PreferencePairs, TrainingEvents
from thaw_core.training.losses import require_finite
from thaw_core.training.objective import Objective
from thaw_core.training.segments import Segments
from thaw_core.training.trainer import Trainer
from thaw_core.training.validation import Validation

UNVALIDATED_EPOCHS = 8


class ModelSelection:
    def __init__(self, task: TrainTask, team: DistributedContext) -> None:
        self.task, self.team = task, team
        self.run, self.settings = RUNS[task.params.run], task.params.train
        self.max_history = task.params.max_history
        self.seed = seed_of(task.params.seed, self.settings.seed)
        self.catalog = read_catalog(task.inputs.catalog, task.inputs.text_vectors)
        self.vocabulary = self._vocabulary()
        parse = partial(TrainingEvents.of, run=self.run, vocabulary=self.vocabulary)
        segments = Segments(task.inputs.sequences, self.max_history, parse, team)
        preferences = self._my_preferences()
        pairs = PreferencePairs.of(
            preferences, self.run, self.catalog, self.vocabulary, self.max_history
        )
        self.objective = Objective(segments, pairs, self.catalog, self.settings, self.seed, team)

    def _my_preferences(self) -> pa.Table:
        """Sampled keys are the lowest of all, so they are hashed again to be shared out evenly."""
        judged, rank, size = self.task.inputs.preferences, self.team.rank, self.team.world_size
        mine = [
            pa.table(rows.filter(rehash(rows["key"].to_numpy(), "share") % size == rank))
            for rows in (tables.dataset(judged).to_batches() if judged else ())
        ]
        return pa.concat_tables(mine) if mine else PREFERENCES.empty_table()

    def train(self) -> None:
        """Fit the run, and commit its model."""
        trials: list[Hyperparameters] = []
        chosen, given = self.task.inputs.chosen, self.task.params.choice
        if choice := read_metadata(chosen).choice if chosen else given:
            fitting = self._fit(choice.preference_weight, choice.epochs)
        else:
            fitting, choice, trials = self._choose()
        if self.team.rank == 0:
            card = ModelMetadata(
                run=self.task.params.run,
                settings=self.settings,
                max_history=self.max_history,
                choice=choice,
                trials=trials,
                files=f"_{self.task.fingerprint}",
            )
            models.save(self.task, card, fitting.best, self.vocabulary)

    def _choose(self) -> tuple[Trainer, Hyperparameters, list[Hyperparameters]]:
        assert self.task.inputs.moments
        validation = Validation.read(self.task.inputs.moments, self.catalog)
        weights = self._preference_weights()
        if not len(validation) or not self.objective.steps:
            epochs = min(UNVALIDATED_EPOCHS, self.settings.epochs)
            blend = PRIOR if self.run.blended else None
            choice = Hyperparameters(epochs=epochs, preference_weight=weights[0], blend=blend)
            return self._fit(weights[0], 0), choice, []
        if not self.objective.pair_count:
            weights = weights[:1]
        trials = [self._try(weight, validation) for weight in weights]
        fitting, choice = max(trials, key=lambda trial: trial[1].validation_ndcg or 0)
        return fitting, choice, [tried for _, tried in trials]

    def _try(self, weight: float, validation: Validation) -> tuple[Trainer, Hyperparameters]:
        fitting = self._fit(weight, self.settings.epochs, validation)
        ndcg, blend = max(fitting.scores), None
        if self.run.blended:
            signals = Signals(self.recommender(fitting), self.catalog)
            blend = fit_blend(signals, validation, self.seed)
            ndcg = validation.ndcg(Blend(signals, blend), controls_exposure=True)
        return fitting, Hyperparameters(
            epochs=fitting.best_epoch, preference_weight=weight, blend=blend, validation_ndcg=ndcg
        )

    def fitting(self, weight: float) -> Trainer:
        """A new model at this preference weight, or the one that its checkpoint holds."""
        torch.manual_seed(self.seed)
        model = new_backbone(
            self.run, self.catalog, self.vocabulary, self.max_history, self.settings
        ).to(self.team.device)
        self.team.broadcast_parameters(model)
        checkpoint = self.task.in_scratch(f"checkpoints/{weight}.safetensors")
        return Trainer(model, self.objective, weight, self.team, checkpoint)

    def recommender(self, fitting: Trainer) -> Trained:
        """The model with the weights that it has now."""
        return Trained(fitting.model, self.vocabulary, self.catalog)

    def _fit(self, weight: float, epochs: int, validation: Validation | None = None) -> Trainer:
        fitting = self.fitting(weight)
        weights = self._preference_weights() if validation else (weight,)

        def score() -> float:
            require_finite(fitting.model, "train")
            if validation is None:
                return 0
            return validation.ndcg(self.recommender(fitting), self.run.blended)

        def report(epoch: int) -> None:
            if self.team.rank == 0:
                done = weights.index(weight) * epochs + epoch
                detail = f"epoch {epoch + 1} of {'at most ' if validation else ''}{epochs}"
                progress.report(self.task, done, len(weights) * epochs, detail)

        fitting.run(epochs, score, report)
        return fitting

    def _preference_weights(self) -> tuple[float, ...]:
        if self.run.labels is None:
            return (0.0,)
        soft = self.run.labels == "soft"
        return self.settings.preference_weights if soft else self.settings.aug_weights

    def _vocabulary(self) -> Vocabulary:
        """Only what training can teach, so the weights do not depend on which cold items exist."""
        inputs, known = self.task.inputs, ~self.catalog.is_cold
        vocabulary = Vocabulary()
        if self.run.items == "id" and inputs.preferences:
            for column in tables.read(inputs.preferences, ["item_a", "item_b"]).columns:
                known[positions_in(pc.unique(column), self.catalog.ids)] = True
        if self.run.items == "words":
            vocabulary.words = shared_words([self.catalog.texts[n] for n in np.flatnonzero(known)])
        else:
            vocabulary.items = self.catalog.ids.filter(pa.array(known)).to_pylist()
        if not backbone_class(self.run).reads_history:
            batches = tables.dataset(inputs.sequences).to_batches(columns=["user_id"])
            vocabulary.users = sorted({user for rows in batches for user in rows[0].to_pylist()})
        return vocabulary
