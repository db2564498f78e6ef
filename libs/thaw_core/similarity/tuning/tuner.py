"""The training loop of CT and VarCT. It is data-parallel, and resumes from a checkpoint."""

from collections.abc import Callable, Iterable
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from thaw_core.data.hashing import rehash, seed_of
from thaw_core.hardware.devices import has_bfloat16
from thaw_core.io.storage import StoredPath
from thaw_core.settings import Backbone, Tune
from thaw_core.similarity.tuning.encoder import TextEncoder, layer_norm
from thaw_core.similarity.tuning.losses import bag_of_words_loss, kl_divergence_loss
from thaw_core.training import checkpoints
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.losses import require_finite

RATE_TIMES_SIZE = 0.768
"""The default learning rate is this over the backbone's width times its layers.

For BERT-Tiny that gives 0.003.
"""
WARM_UP_STEPS = 20
CHECKPOINT_STEPS = 100
_TEXTS_AT_ONCE = 4096


class Autoencoder(nn.Module):
    """The encoder, and a linear decoder from its vector to the tokens that occur in the catalog."""

    column: Tensor
    """The decoder's output column for each token id."""

    def __init__(self, encoder: TextEncoder, texts: list[str]) -> None:
        super().__init__()
        embeddings = encoder.backbone.get_input_embeddings().weight.detach()
        counts = torch.zeros(len(embeddings))
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            ids, _, is_word = encoder.tokenize(texts[start : start + _TEXTS_AT_ONCE])
            counts += torch.bincount(ids[is_word], minlength=len(embeddings))
        words = counts.nonzero()[:, 0]
        self.encoder, self.decoder = encoder, nn.Linear(encoder.width, len(words))
        self.register_buffer("column", (counts > 0).cumsum(0).clamp(min=1) - 1, persistent=False)
        # Initialise the decoder from the tokens' log frequencies and their input embeddings.
        self.decoder.bias.data = counts[words].log()
        if embeddings.shape[1] == encoder.width:
            self.decoder.weight.data = embeddings[words] - embeddings[words].mean(dim=0)


class Tuner:
    """Tune a text encoder on a catalog's texts. The result is `model.encoder`.

    The batches do not depend on the number of workers.

    Args:
        texts: The items' texts. Empty and repeated ones are dropped.
        method: `ct` predicts masked tokens. `varct` predicts all tokens from a sampled vector.
        backbone: The pretrained encoder to start from.
        settings: The hyperparameters.
        seed: Seeds the initial weights, the batches and the noise.
        context: The workers and the device. By default, one worker on the CPU.
        checkpoint: A file to save progress to, and to resume from if it exists.
    """

    def __init__(
        self,
        texts: Iterable[str],
        method: Literal["ct", "varct"],
        backbone: Backbone,
        settings: Tune,
        seed: int = 0,
        context: DistributedContext | None = None,
        checkpoint: StoredPath | None = None,
    ) -> None:
        self.method, self.settings, self.seed = method, settings, seed
        self.context, self.checkpoint = context or DistributedContext(), checkpoint
        self.texts = sorted(set(filter(None, texts)))
        self.steps_per_epoch = -(-len(self.texts) // self.settings.batch_texts)
        self.steps = self.steps_per_epoch * self.settings.epochs
        torch.manual_seed(self.seed)
        encoder = TextEncoder(backbone)
        self.model = Autoencoder(encoder, self.texts).to(self.context.device)
        size = encoder.width * encoder.backbone.config.num_hidden_layers
        self.learning_rate = self.settings.learning_rate or RATE_TIMES_SIZE / size
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)

    def fit(self, on_step: Callable[[int], None] = lambda _: None) -> None:
        """Train to the last step, starting from the checkpoint if there is one.

        Args:
            on_step: Called on the first worker with the number of each finished step, from 0.

        Raises:
            InputError: Training diverged.
        """
        done, is_leader = 0, self.context.rank == 0
        if self.checkpoint and self.checkpoint.exists():
            done, _ = checkpoints.resume(self.checkpoint, self.model, self.optimizer)
        self.model.train()
        for step in range(done, self.steps):
            if step % self.steps_per_epoch == 0 or step == done:
                order = np.argsort(self._epoch_hashes(np.arange(len(self.texts)), step))
                batches = np.array_split(order, self.steps_per_epoch)
            self._step(step, batches[step % self.steps_per_epoch])
            if is_leader:
                on_step(step)
            if is_leader and self.checkpoint and (step + 1) % CHECKPOINT_STEPS == 0:
                checkpoints.save(self.checkpoint, self.model, self.optimizer, step + 1, {})
        require_finite(self.model, "tune")

    def _epoch_hashes(self, rows: NDArray, step: int) -> NDArray[np.int64]:
        """Hash row numbers, differently in each epoch."""
        return rehash(rows, self.seed, step // self.steps_per_epoch)

    def _step(self, step: int, batch: NDArray) -> None:
        torch.manual_seed(seed_of(self.seed, step, self.context.rank))
        schedule = min((step + 1) / WARM_UP_STEPS, 1 - step / self.steps)
        self.optimizer.param_groups[0]["lr"] = schedule * self.learning_rate
        self.optimizer.zero_grad()
        if len(local_batch := batch[self.context.rank :: self.context.world_size]):
            reconstruction_loss, target_count, kl_loss = self._losses(local_batch, step)
            total_targets = max(1, self.context.total(target_count))
            loss = reconstruction_loss / total_targets + kl_loss / len(batch)
            loss.backward()
        else:
            self.context.total(0)  # every worker must take part in the all-reduce
        self.context.add_gradients(self.model)
        self.optimizer.step()

    def _losses(self, rows: NDArray, step: int) -> tuple[Tensor, int, Tensor | float]:
        """Return the summed reconstruction loss, its number of target tokens, and the KL loss."""
        encoder, device = self.model.encoder, self.context.device
        ids, attention_mask, is_target = encoder.tokenize([self.texts[row] for row in rows])
        # Each text has its own generator, so its draws do not depend on which worker has it.
        generators = [np.random.default_rng(key) for key in self._epoch_hashes(rows, step)]
        input_ids, is_variational = ids, self.method == "varct"
        if not is_variational:
            draws = torch.tensor(np.stack([each.random(ids.shape[1]) for each in generators]))
            is_target = is_target & (draws.to(device) < self.settings.masked)
            input_ids = ids.masked_fill(is_target, encoder.tokenizer.mask_token_id)
        with _autocast(device):
            vectors, _ = encoder(input_ids, attention_mask)
        kl_loss: Tensor | float = 0.0
        if is_variational:
            mean, log_spread = encoder.head.mean(vectors), encoder.head.log_spread(vectors)
            noise = np.stack([each.standard_normal(encoder.width) for each in generators])
            vectors = layer_norm(mean + log_spread.exp() * torch.tensor(noise).to(mean))
            kl_loss = self.settings.beta * kl_divergence_loss(mean, log_spread)
        with _autocast(device):
            logits = self.model.decoder(vectors)
        reconstruction_loss = bag_of_words_loss(logits, self.model.column[ids], is_target)
        return reconstruction_loss, int(is_target.sum()), kl_loss


def _autocast(device: str) -> torch.autocast:
    """Use bfloat16 only where the hardware supports it. Elsewhere it is slower than float32."""
    if device == "cpu":
        return torch.autocast("cpu", enabled=torch.cpu.get_capabilities().get("avx512_bf16", False))
    return torch.autocast("cuda", torch.bfloat16, enabled=has_bfloat16(device))
