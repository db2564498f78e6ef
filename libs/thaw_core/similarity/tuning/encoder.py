"""A Hugging Face text encoder with mean pooling, and a head that outputs a Gaussian."""

from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel, AutoTokenizer

from thaw_core.errors import InputError
from thaw_core.settings import Backbone

_HEAD_FILE = "head.safetensors"


class EncoderHead(nn.Module):
    """Map a pooled vector to a Gaussian's mean and log standard deviation (its "spread").

    At initialisation the mean is the input, and the standard deviation is one.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.log_spread = nn.Linear(width, width), nn.Linear(width, width)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        nn.init.eye_(self.mean.weight)


class TextEncoder(nn.Module):
    """The pretrained backbone, its tokenizer, and an `EncoderHead`."""

    def __init__(self, settings: Backbone) -> None:
        super().__init__()
        config, self.tokenizer = load_config_and_tokenizer(settings)
        self.backbone = AutoModel.from_pretrained(
            settings.model,
            revision=settings.revision,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            use_kernels=False,  # on CUDA, training would download kernels from the Hub
        )
        self.width: int = config.hidden_size
        self.tokens = min(settings.tokens, self.tokenizer.model_max_length)
        self.head = EncoderHead(self.width)

    @classmethod
    def load(cls, folder: Path, tokens: int) -> Self:
        """Load an encoder that `save` wrote. It truncates texts to `tokens`."""
        encoder = cls(Backbone(model=str(folder), layers=0, tokens=tokens))
        encoder.head.load_state_dict(load_file(folder / _HEAD_FILE))
        return encoder

    def tokenize(self, texts: list[str]) -> tuple[Tensor, Tensor, Tensor]:
        """Return [B, L] token ids, the attention mask, and a mask of the non-special tokens."""
        batch = self.tokenizer(
            texts,
            padding=True,
            padding_side="right",
            truncation=True,
            max_length=self.tokens,
            return_special_tokens_mask=True,
            return_tensors="pt",
        ).to(self.head.mean.weight.device)
        return batch["input_ids"], batch["attention_mask"], batch["special_tokens_mask"] == 0

    def forward(self, ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the layer-normalised mean state and the first token's state, both [B, width]."""
        states = self.backbone(
            input_ids=ids, attention_mask=attention_mask
        ).last_hidden_state.float()
        pooled = (states * attention_mask[..., None]).sum(dim=1) / attention_mask.sum(
            dim=1, keepdim=True
        )
        return layer_norm(pooled), states[:, 0]

    @torch.no_grad()
    def represent(self, texts: list[str]) -> dict[str, Tensor]:
        """Return the [B, width] columns of the vectors table.

        `vector` has unit length, `spread` is the standard deviation of each of its entries, and
        `first` is the first token's state.
        """
        pooled, first = self(*self.tokenize(texts)[:2])
        mean = self.head.mean(pooled)
        mean = mean - mean.mean(dim=1, keepdim=True)
        length = mean.norm(dim=1, keepdim=True)
        spread = self.head.log_spread(pooled).exp()
        return {"vector": mean / length, "spread": spread / length, "first": first}

    def save(self, folder: Path) -> None:
        """Save as a sentence-transformers model with the same vectors, usable as `embed.model`."""
        from sentence_transformers import SentenceTransformer  # slow, and only this needs it
        from sentence_transformers.sentence_transformer import modules

        self.backbone.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        save_file(self.head.state_dict(), folder / _HEAD_FILE)
        weight, bias = (value.detach().cpu() for value in self.head.mean.parameters())
        centred = {"init_weight": weight - weight.mean(dim=0), "init_bias": bias - bias.mean()}
        steps = [
            modules.Transformer(str(folder), max_seq_length=self.tokens),
            modules.Pooling(self.width, "mean"),
            modules.LayerNorm(self.width),
            modules.Dense(self.width, self.width, activation_function=None, **centred),
            modules.Normalize(),
        ]
        SentenceTransformer(modules=steps, device="cpu").save(str(folder), create_model_card=False)


def layer_norm(vectors: Tensor) -> Tensor:
    return F.layer_norm(vectors, vectors.shape[-1:])


def load_config_and_tokenizer(settings: Backbone) -> tuple[Any, Any]:
    """Return the backbone's configuration, cut to `settings.layers`, and its tokenizer.

    Raises:
        InputError: The model is not an encoder with a mask token.
    """
    unsupported = InputError(
        f"{settings.model} is not a text encoder with a mask token: set backbone.model to one "
        "such as BERT, RoBERTa or MiniLM."
    )
    try:
        config = AutoConfig.from_pretrained(settings.model, revision=settings.revision)
        tokenizer = AutoTokenizer.from_pretrained(  # a title that says [MASK] stays text
            settings.model, revision=settings.revision, split_special_tokens=True
        )
    except (OSError, ValueError) as error:
        raise unsupported from error
    if config.is_encoder_decoder or tokenizer.mask_token is None:
        raise unsupported
    if 0 < settings.layers < config.num_hidden_layers:
        config.num_hidden_layers = settings.layers
        if layer_types := getattr(config, "layer_types", None):
            config.layer_types = layer_types[: settings.layers]
    return config, tokenizer
