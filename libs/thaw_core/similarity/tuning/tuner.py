"""The tuning loop. Any number of workers take the same steps, and it resumes from a checkpoint."""

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from thaw_core.data.catalog import item_texts
from thaw_core.data.hashing import rehash, seed_of
from thaw_core.format import FORMAT
from thaw_core.hardware.devices import has_bfloat16
from thaw_core.io import tables
from thaw_core.io.storage import StoredPath
from thaw_core.io.tables import Snapshot
from thaw_core.similarity.tuning.encoder import TextEncoder, normalised
from thaw_core.similarity.tuning.losses import bag_of_words_loss, divergence
from thaw_core.stages import progress
from thaw_core.stages.specs.similarity import TuneTask
from thaw_core.training import checkpoints
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.losses import require_finite

RATE_TIMES_SIZE = 0.768
"""The default learning rate times the backbone's width and layers: 0.003 for BERT-Tiny."""
WARM_UP_STEPS = 20
CHECKPOINT_STEPS = 100
_TEXTS_AT_ONCE = 4096


class Autoencoder(nn.Module):
    """The encoder, and one linear layer from its vector to the words that the catalog has."""

    column: Tensor

    def __init__(self, encoder: TextEncoder, texts: list[str]) -> None:
        super().__init__()
        known = encoder.backbone.get_input_embeddings().weight.detach()
        counts = torch.zeros(len(known))
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            ids, _, is_word = encoder.tokenized(texts[start : start + _TEXTS_AT_ONCE])
            counts += torch.bincount(ids[is_word], minlength=len(known))
        words = counts.nonzero()[:, 0]
        self.encoder, self.decoder = encoder, nn.Linear(encoder.width, len(words))
        self.register_buffer("column", (counts > 0).cumsum(0).clamp(min=1) - 1, persistent=False)
        # It starts out knowing what each word means and how common it is.
        self.decoder.bias.data = counts[words].log()
        if known.shape[1] == encoder.width:
            self.decoder.weight.data = known[words] - known[words].mean(dim=0)


class Tuner:
    def __init__(self, task: TuneTask, team: DistributedContext) -> None:
        self.task, self.team, self.seed = task, team, task.params.seed
        self.settings = task.params.tune
        self.texts = sorted(set(filter(None, item_texts(task.inputs.items.read()))))
        self.per_epoch = -(-len(self.texts) // self.settings.batch_texts)
        self.steps = self.per_epoch * self.settings.epochs
        torch.manual_seed(self.seed)
        encoder = TextEncoder(task.params.backbone)
        self.model = Autoencoder(encoder, self.texts).to(team.device)
        size = encoder.width * encoder.backbone.config.num_hidden_layers
        self.rate = self.settings.learning_rate or RATE_TIMES_SIZE / size
        self.optimizer = torch.optim.AdamW(self.model.parameters(), fused=True)
        self.checkpoint = task.in_scratch("checkpoints/tuning.safetensors")

    def tune(self) -> None:
        """Tune the encoder, and commit it."""
        self.fit()
        require_finite(self.model, "tune")
        if self.team.rank == 0:
            self._commit()

    def fit(self) -> None:
        """Take the steps that the checkpoint, if there is one, does not hold."""
        done, is_leader = 0, self.team.rank == 0
        if self.checkpoint.exists():
            done, _ = checkpoints.resume(self.checkpoint, self.model, self.optimizer)
        self.model.train()
        for step in range(done, self.steps):
            if step % self.per_epoch == 0 or step == done:
                order = np.argsort(self._keys(np.arange(len(self.texts)), step))
                batches = np.array_split(order, self.per_epoch)
            self._step(step, batches[step % self.per_epoch])
            if is_leader:
                epoch = f"epoch {step // self.per_epoch + 1} of {self.settings.epochs}"
                progress.report(self.task, step + 1, self.steps, epoch)
            if is_leader and (step + 1) % CHECKPOINT_STEPS == 0:
                checkpoints.save(self.checkpoint, self.model, self.optimizer, step + 1, {})

    def _keys(self, rows: NDArray, step: int) -> NDArray[np.int64]:
        return rehash(rows, self.seed, step // self.per_epoch)

    def _step(self, step: int, batch: NDArray) -> None:
        torch.manual_seed(seed_of(self.seed, step, self.team.rank))
        share = min((step + 1) / WARM_UP_STEPS, 1 - step / self.steps)
        self.optimizer.param_groups[0]["lr"] = share * self.rate
        self.optimizer.zero_grad()
        if len(mine := batch[self.team.rank :: self.team.world_size]):
            missed, words, strayed = self._losses(mine, step)
            loss = missed / max(1, self.team.total(words)) + strayed / len(batch)
            loss.backward()
        else:
            self.team.total(0)
        self.team.add_gradients(self.model)
        self.optimizer.step()

    def _losses(self, rows: NDArray, step: int) -> tuple[Tensor, int, Tensor | float]:
        """The reconstruction loss, the number of words that it sums over, and the KL term."""
        encoder, device = self.model.encoder, self.team.device
        ids, is_there, is_wanted = encoder.tokenized([self.texts[row] for row in rows])
        # Each text has its own generator, so its draws are the same on whichever worker it is.
        generators = [np.random.default_rng(key) for key in self._keys(rows, step)]
        shown, is_variational = ids, self.task.params.method == "varct"
        if not is_variational:
            draws = torch.tensor(np.stack([each.random(ids.shape[1]) for each in generators]))
            is_wanted = is_wanted & (draws.to(device) < self.settings.masked)
            shown = ids.masked_fill(is_wanted, encoder.tokenizer.mask_token_id)
        with _fastest_precision(device):
            vectors, _ = encoder(shown, is_there)
        strayed: Tensor | float = 0.0
        if is_variational:
            mean, log_spread = encoder.head.mean(vectors), encoder.head.log_spread(vectors)
            noise = np.stack([each.standard_normal(encoder.width) for each in generators])
            vectors = normalised(mean + log_spread.exp() * torch.tensor(noise).to(mean))
            strayed = self.settings.beta * divergence(mean, log_spread)
        with _fastest_precision(device):
            logits = self.model.decoder(vectors)
        missed = bag_of_words_loss(logits, self.model.column[ids], is_wanted)
        return missed, int(is_wanted.sum()), strayed

    def _commit(self) -> None:
        """The files come first, so a committed encoder is whole."""
        row: dict[str, object] = {"format": FORMAT, "method": self.task.params.method}
        row["files"] = f"_{self.task.fingerprint}"
        folder = StoredPath(self.task.outputs.encoder.path) / str(row["files"])
        folder.remove_folder()
        with folder.drafted() as draft:
            self.model.encoder.save(draft)
        given = f"FOLDER, a copy of {folder}" if folder.is_remote else folder
        progress.tell(self.task, f"To use it for a backtest too: --set embed.model={given}")
        self.task.outputs.encoder.write(pa.Table.from_pylist([row]))


def folder_of(encoder: Snapshot) -> StoredPath:
    return StoredPath(encoder.path) / tables.read(encoder)["files"][0].as_py()


def _fastest_precision(device: str) -> torch.autocast:
    """Without instructions for it, bfloat16 is several times slower than float32."""
    if device == "cpu":
        return torch.autocast("cpu", enabled=torch.cpu.get_capabilities().get("avx512_bf16", False))
    return torch.autocast("cuda", torch.bfloat16, enabled=has_bfloat16(device))
