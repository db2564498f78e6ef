"""Tokenization for the backends that run a model in this process."""

import json
import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property

from transformers import AddedToken, AutoTokenizer

from thaw_core.llm.backends.base import LETTERS, Prompt
from thaw_core.settings import Judge

Tokens = list[int]

TEMPLATE_DATE = date(2025, 1, 1)
"""The date that chat templates get as today's. Otherwise prompts would change every day."""
_MARKUP = re.compile(r"<.+>|\[.+\]")


class LocalBackend:
    """The base of the transformers and vLLM backends, which holds the model's tokenizer."""

    limit: int
    """The longest sequence that the model accepts, in tokens. A subclass sets it."""

    def __init__(self, judge: Judge) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(judge.model, revision=judge.revision)
        # Mark added tokens such as <think> as special, or a title could inject them.
        added = self.tokenizer.added_tokens_decoder.values()
        markup = [t.content for t in added if not t.special and _MARKUP.fullmatch(t.content)]
        special = [AddedToken(token, special=True, normalized=False) for token in markup]
        self.tokenizer.add_tokens(special, special_tokens=True)
        self.letters = [self.encode_text(letter)[0] for letter in LETTERS]

    @property
    def max_prompt_tokens(self) -> int:
        return self.limit - sum(map(len, self._chat_frame))

    def encode_text(self, text: str) -> Tokens:
        """Tokenize as plain text, so that nothing in it becomes a control token."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def count_tokens(self, text: str) -> int:
        return len(self.encode_text(text))

    def truncate(self, text: str, tokens: int) -> str:
        spans = self.tokenizer(
            text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
        )["offset_mapping"]
        return text[: spans[tokens][0]] if len(spans) > tokens else text

    def encode_document(self, prompt: Prompt) -> tuple[Tokens, list[Tokens]]:
        """Return the tokens of the prompt as the start of a document, and of each continuation."""
        return self._document_start + self.encode_text(prompt.text), [
            self.encode_text(end) for end in prompt.continuations
        ]

    def encode_chats(self, messages: Sequence[str]) -> list[Tokens]:
        """Tokenize each message as a user's turn, up to where the model's answer starts."""
        before, after = self._chat_frame
        return [before + self.encode_text(message) + after for message in messages]

    @cached_property
    def _document_start(self) -> Tokens:
        """The special tokens, such as BOS, that the model expects before a document."""
        marked, plain = self.tokenizer.encode("a"), self.encode_text("a")
        return marked[: marked.index(plain[0])]

    @cached_property
    def _chat_frame(self) -> tuple[Tokens, Tokens]:
        """The chat template's tokens before and after a user's message."""
        if self.tokenizer.chat_template is None:
            return self._document_start, self.encode_text("\nAnswer:\n")
        slot = "THE-MESSAGE"
        frame = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": slot}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            chat_template=_fixed_date_macro() + self.tokenizer.get_chat_template(),
        )
        if frame.rstrip().endswith("<think>"):  # some templates have no switch for thinking
            frame += "\n</think>\n\n"
        before, after = (
            self.tokenizer.encode(part, add_special_tokens=False, split_special_tokens=False)
            for part in frame.split(slot)
        )
        return before, after


def _fixed_date_macro() -> str:
    """Return a Jinja macro that overrides `strftime_now` with TEMPLATE_DATE.

    A macro is needed because transformers cannot pass a function to a template.
    """
    codes = [f"%{letter}" for letter in "aAbBdHIjmMpSyY"] + ["%-d", "%-m", "%F"]
    filters = "".join(
        f" | replace({json.dumps(code)}, {json.dumps(TEMPLATE_DATE.strftime(code))})"
        for code in codes
    )
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n"
