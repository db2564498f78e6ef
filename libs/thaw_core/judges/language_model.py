"""A causal language model on transformers, which scores many endings of one prompt."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from thaw_core.errors import InputError

Tokens = list[int]


class LanguageModel:
    def __init__(self, name: str, revision: str | None, device: str = "cpu") -> None:
        # On a CPU without native support bfloat16 is several times slower than float32.
        half = device != "cpu" and torch.cuda.is_bf16_supported(including_emulation=False)
        self.tokenizer = AutoTokenizer.from_pretrained(name, revision=revision)
        try:
            model = AutoModelForCausalLM.from_pretrained(
                name, revision=revision, dtype=torch.bfloat16 if half else torch.float32
            )
        except ValueError as error:
            raise InputError(
                f"{name} is not a causal language model: set judge.model to one."
            ) from error
        self.model = model.to(device).eval()
        self.context: int = self.model.config.get_text_config().max_position_embeddings

    def text(self, text: str) -> Tokens:
        """Tokens of plain text: something that looks like a control token stays text."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def start(self) -> Tokens:
        """What this model expects before a document."""
        marked, plain = self.tokenizer.encode("a"), self.text("a")
        return marked[: marked.index(plain[0])]

    def chat_frame(self) -> tuple[Tokens, Tokens]:
        """The tokens before and after a user's message, up to where the answer starts."""
        if self.tokenizer.chat_template is None:
            return self.start(), self.text("\nAnswer:\n")
        slot = "THE-MESSAGE"
        frame = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": slot}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
        )
        before, after = (
            self.tokenizer.encode(part, add_special_tokens=False, split_special_tokens=False)
            for part in frame.split(slot)
        )
        return before, after

    def log_likelihoods(self, prompt: Tokens, endings: Sequence[Tokens]) -> list[float]:
        """log P(ending | prompt) for each ending."""
        states = self._states(prompt, endings)
        scores = []
        for ending, ending_states in zip(endings, states, strict=True):
            log_probabilities = self._next(ending_states[:-1])
            scores.append(float(log_probabilities[range(len(ending)), ending].sum()))
        return scores

    def next_token(
        self, prompt: Tokens, endings: Sequence[Tokens], tokens: Tokens
    ) -> list[list[float]]:
        """log P(token | prompt, ending), for each ending and token, however unlikely it is."""
        last = torch.stack([states[-1] for states in self._states(prompt, endings)])
        return self._next(last)[:, tokens].tolist()

    @torch.inference_mode()
    def _next(self, states: torch.Tensor) -> torch.Tensor:
        return self.model.get_output_embeddings()(states).float().log_softmax(-1)

    @torch.inference_mode()
    def _states(self, prompt: Tokens, endings: Sequence[Tokens]) -> list[torch.Tensor]:
        """For each ending, the hidden states of the prompt's last token and of the ending's.

        One forward pass serves them all: each ending sees the prompt and itself, and is
        positioned as if it came directly after the prompt.
        """
        pieces, device = [prompt, *endings], self.model.device
        tokens = torch.tensor([token for piece in pieces for token in piece], device=device)
        piece_of = torch.tensor([n for n, piece in enumerate(pieces) for _ in piece], device=device)
        positions = [*range(len(prompt))]
        positions += [len(prompt) + i for ending in endings for i in range(len(ending))]
        visible = ((piece_of[:, None] == piece_of) | (piece_of == 0)).tril()
        mask = torch.zeros(visible.shape, dtype=self.model.dtype, device=device)
        mask.masked_fill_(~visible, torch.finfo(mask.dtype).min)
        states = self.model.base_model(
            input_ids=tokens[None],
            attention_mask=mask[None, None],
            position_ids=torch.tensor([positions], device=device),
            use_cache=False,
        ).last_hidden_state[0]
        ends = list(accumulate(map(len, pieces)))
        return [
            torch.cat([states[len(prompt) - 1, None], states[end - len(ending) : end]])
            for ending, end in zip(endings, ends[1:], strict=True)
        ]
