"""The server backend against llama.cpp. THAW_TEST_GGUF is the default judge in float32."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import pytest
import requests

from thaw_core.errors import InputError
from thaw_core.llm.backends.base import Prompt, start_backend
from thaw_core.settings import Judge, Resources

MODEL = os.environ.get("THAW_TEST_GGUF")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (MODEL and shutil.which("llama-server")), reason="it needs llama-server and a GGUF file"
    ),
]
ASK = "Which is a drink?\nA: {}\nB: {}\nAnswer with the letter A or B alone."
MESSAGES = [ASK.format("tea", "tent"), ASK.format("tent", "tea")]
THINKING = r"""
{%- for message in messages -%}
{{ '<|im_start|>' + message.role + '\n' }}
{%- if message.reasoning_content %}{{ '<think>\n' + message.reasoning_content + '\n</think>\n' }}
{%- endif %}{{ message.content + '<|im_end|>\n' }}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}
{%- if THINKS %}{{ '<think>\n' }}{% endif %}{% endif -%}
"""


@contextmanager
def llama_server(*flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "--model", MODEL, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*command, "--ctx-size", "2048", "--threads", "1", *flags]) as process:
        try:
            while process.poll() is None:
                with suppress(requests.ConnectionError):
                    if requests.get(f"http://127.0.0.1:{port}/health", timeout=60).ok:
                        break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def make_backend(url, **judge):
    return start_backend(Judge(engine="server", url=url, **judge), Resources())


def log_odds(url, **options):
    (reply,) = make_backend(url, asking="choice", server_options=options).score_choices([MESSAGES])
    return [value for (value,) in reply.values]


def test_it_answers_choice_as_transformers_does_and_refuses_lift(plain):
    expected = pytest.approx(list(map(plain.letter_log_odds, MESSAGES)), abs=0.05)
    with llama_server() as url:
        assert log_odds(url) == expected
        assert log_odds(url, top_logprobs=10, max_completion_tokens=1) == expected
        with pytest.raises(InputError, match=r"does not echo.*asking=choice"):
            make_backend(url).score_continuations([Prompt("I bought", [" a tent"])])


def test_thinking_is_turned_off_where_the_template_has_a_switch():
    template = THINKING.replace("THINKS", "enable_thinking")
    with llama_server("--jinja", "--chat-template", template) as url:
        with pytest.raises(InputError, match="thinking can be turned off"):
            log_odds(url, chat_template_kwargs={"enable_thinking": True})
        expected = log_odds(url, chat_template_kwargs={"enable_thinking": False})
        assert log_odds(url) == pytest.approx(expected, abs=0.05)
