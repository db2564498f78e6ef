"""Text as tokens, for the engines that run a model themselves."""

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
"""What a chat template is told that today is, or its prompts would change each day."""
_MARKUP = re.compile(r"<.+>|\[.+\]")


class Tokenizing:
    limit: int
    """The most tokens that the model reads."""

    def __init__(self, judge: Judge) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(judge.model, revision=judge.revision)
        # Tokens such as <think> are added without being special, so a title could hold them.
        added = self.tokenizer.added_tokens_decoder.values()
        markup = [t.content for t in added if not t.special and _MARKUP.fullmatch(t.content)]
        special = [AddedToken(token, special=True, normalized=False) for token in markup]
        self.tokenizer.add_tokens(special, special_tokens=True)
        self.letters = [self.text(letter)[0] for letter in LETTERS]

    @property
    def context(self) -> int:
        return self.limit - sum(map(len, self._chat_frame))

    def text(self, text: str) -> Tokens:
        """Tokens of plain text: something that looks like a control token stays text."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def count(self, text: str) -> int:
        return len(self.text(text))

    def cut(self, text: str, tokens: int) -> str:
        spans = self.tokenizer(
            text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True
        )["offset_mapping"]
        return text[: spans[tokens][0]] if len(spans) > tokens else text

    def document(self, prompt: Prompt) -> tuple[Tokens, list[Tokens]]:
        """The text as the start of a document, and each ending."""
        return self._start + self.text(prompt.text), [self.text(end) for end in prompt.endings]

    def chats(self, messages: Sequence[str]) -> list[Tokens]:
        """Each as a user's message, up to where the answer starts."""
        before, after = self._chat_frame
        return [before + self.text(message) + after for message in messages]

    @cached_property
    def _start(self) -> Tokens:
        """What this model expects before a document."""
        marked, plain = self.tokenizer.encode("a"), self.text("a")
        return marked[: marked.index(plain[0])]

    @cached_property
    def _chat_frame(self) -> tuple[Tokens, Tokens]:
        if self.tokenizer.chat_template is None:
            return self._start, self.text("\nAnswer:\n")
        slot = "THE-MESSAGE"
        frame = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": slot}],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=False,
            chat_template=_fixed_clock() + self.tokenizer.get_chat_template(),
        )
        if frame.rstrip().endswith("<think>"):  # some templates have no switch for thinking
            frame += "\n</think>\n\n"
        before, after = (
            self.tokenizer.encode(part, add_special_tokens=False, split_special_tokens=False)
            for part in frame.split(slot)
        )
        return before, after


def _fixed_clock() -> str:
    """A Jinja macro that shadows `strftime_now`. A template's arguments cannot be functions."""
    codes = [f"%{letter}" for letter in "aAbBdHIjmMpSyY"] + ["%-d", "%-m", "%F"]
    filters = "".join(
        f" | replace({json.dumps(code)}, {json.dumps(TEMPLATE_DATE.strftime(code))})"
        for code in codes
    )
    return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}\n"
