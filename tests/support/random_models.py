"""Hugging Face models with random weights, made without a download."""

import string

import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, PreTrainedTokenizerFast

_SPECIAL = {f"{name}_token": f"[{name.upper()}]" for name in ("pad", "unk", "cls", "sep", "mask")}
_CHAT = "[CLS]{{ messages[0].content }}[SEP]"
_TINY = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY_ENCODER = _TINY | {"hidden_dim": 32, "num_hidden_layers": 1}
TINY_JUDGE = _TINY | {"intermediate_size": 32, "num_key_value_heads": 1, "initializer_range": 0.2}


def save_judge(folder, kind="smollm3", dtype=torch.float32, **sizes):
    """`kind` is by default the architecture of the gpu profile's judge."""
    config = _configure(folder, kind, "[CLS] $A", sizes or TINY_JUDGE)
    AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    return str(folder)


def save_encoder(folder, kind="distilbert", **sizes):
    """`kind` is by default the architecture of the gpu profile's backbone."""
    config = _configure(folder, kind, "[CLS] $A [SEP]", sizes or TINY_ENCODER)
    AutoModel.from_config(config).save_pretrained(folder)
    return str(folder)


def _configure(folder, kind, frame, sizes):
    """Save a tokenizer whose tokens are characters, and give a configuration that fits it."""
    tokens = [*_SPECIAL.values(), *string.printable]
    tokenizer = Tokenizer(models.WordLevel({token: n for n, token in enumerate(tokens)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.FixedLength(1)
    marks = [(token, tokens.index(token)) for token in ("[CLS]", "[SEP]")]
    tokenizer.post_processor = processors.TemplateProcessing(frame, special_tokens=marks)
    saved = PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=_CHAT, **_SPECIAL)
    saved.save_pretrained(folder)
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    torch.manual_seed(0)
    return AutoConfig.for_model(kind, **{"vocab_size": len(tokens)} | ids | sizes)
