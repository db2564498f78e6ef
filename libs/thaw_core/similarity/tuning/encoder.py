"""A Hugging Face encoder with mean pooling, and a head that gives a Gaussian over its vector."""

from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoConfig, AutoModel, AutoTokenizer

from thaw_core.errors import InputError
from thaw_core.settings import Backbone

_HEAD = "head.safetensors"


class EncoderHead(nn.Module):
    """It starts as the identity, with a standard deviation of one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.log_spread = nn.Linear(width, width), nn.Linear(width, width)
        for parameter in self.parameters():
            nn.init.zeros_(parameter)
        nn.init.eye_(self.mean.weight)


class TextEncoder(nn.Module):
    def __init__(self, settings: Backbone) -> None:
        super().__init__()
        config, self.tokenizer = opened(settings)
        self.backbone = AutoModel.from_pretrained(
            settings.model,
            revision=settings.revision,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            use_kernels=False,  # on CUDA, training would fetch them from the Hub
        )
        self.width: int = config.hidden_size
        self.tokens = min(settings.tokens, self.tokenizer.model_max_length)
        self.head = EncoderHead(self.width)

    @classmethod
    def load(cls, folder: Path, tokens: int) -> Self:
        encoder = cls(Backbone(model=str(folder), layers=0, tokens=tokens))
        encoder.head.load_state_dict(load_file(folder / _HEAD))
        return encoder

    def tokenized(self, texts: list[str]) -> tuple[Tensor, Tensor, Tensor]:
        """[B, L] token ids, which of them are not padding, and which are of the text itself."""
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

    def forward(self, ids: Tensor, is_there: Tensor) -> tuple[Tensor, Tensor]:
        """[B, width] twice: the layer-normalised mean of the tokens, and the first token."""
        states = self.backbone(input_ids=ids, attention_mask=is_there).last_hidden_state.float()
        pooled = (states * is_there[..., None]).sum(dim=1) / is_there.sum(dim=1, keepdim=True)
        return normalised(pooled), states[:, 0]

    @torch.no_grad()
    def represent(self, texts: list[str]) -> dict[str, Tensor]:
        """Each text's unit `vector`, the `spread` of its entries, and its `first` token's state."""
        pooled, first = self(*self.tokenized(texts)[:2])
        mean = self.head.mean(pooled)
        mean = mean - mean.mean(dim=1, keepdim=True)
        length = mean.norm(dim=1, keepdim=True)
        spread = self.head.log_spread(pooled).exp()
        return {"vector": mean / length, "spread": spread / length, "first": first}

    def save(self, folder: Path) -> None:
        """As a sentence-transformers model that gives the same vectors, for `embed.model`."""
        from sentence_transformers import SentenceTransformer  # slow, and only this needs it
        from sentence_transformers.sentence_transformer import modules

        self.backbone.save_pretrained(folder)
        self.tokenizer.save_pretrained(folder)
        save_file(self.head.state_dict(), folder / _HEAD)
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


def normalised(vectors: Tensor) -> Tensor:
    return F.layer_norm(vectors, vectors.shape[-1:])


def opened(settings: Backbone) -> tuple[Any, Any]:
    """The model's configuration, with only the layers that are kept, and its tokenizer."""
    refusal = InputError(
        f"{settings.model} is not a text encoder with a mask token: set backbone.model to one "
        "such as BERT, RoBERTa or MiniLM."
    )
    try:
        config = AutoConfig.from_pretrained(settings.model, revision=settings.revision)
        tokenizer = AutoTokenizer.from_pretrained(  # a title that says [MASK] stays text
            settings.model, revision=settings.revision, split_special_tokens=True
        )
    except (OSError, ValueError) as error:
        raise refusal from error
    if config.is_encoder_decoder or tokenizer.mask_token is None:
        raise refusal
    if 0 < settings.layers < config.num_hidden_layers:
        config.num_hidden_layers = settings.layers
        if kinds := getattr(config, "layer_types", None):
            config.layer_types = kinds[: settings.layers]
    return config, tokenizer
