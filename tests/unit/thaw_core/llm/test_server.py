"""The server backend, when things go wrong."""

import math
from types import SimpleNamespace

import pytest
import urllib3
from mock_server import by_shared_words, chat_body, completion_body, serving

from thaw_core.errors import InputError, StageError
from thaw_core.llm.backends import client
from thaw_core.llm.backends.base import Prompt
from thaw_core.llm.backends.server import OpenAIBackend
from thaw_core.settings import Judge, Resources

PROMPT = Prompt("red tent", [" red stove"])
KEY = "made-up-key-123"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(client, "BACKOFF_SECONDS", 0.001)
    monkeypatch.setenv("THAW_API_KEY", KEY + "\n")


def make_backend(server, options=None, asking="choice", **resources):
    judge = Judge(url=server.url, asking=asking, server_options=options or {})
    return OpenAIBackend(judge, Resources(**resources))


def test_a_busy_server_is_asked_again():
    statuses = iter([429, 503, 500])

    def answer(path, request):
        return (status, {}) if (status := next(statuses, None)) else by_shared_words(path, request)

    with serving(answer) as server:
        assert make_backend(server).score_continuations([PROMPT])[0].values == [[-0.1, -5]]
    assert len(server.requests) == 2 + 3
    assert server.keys == {f"Bearer {KEY}"}


def test_open_requests_are_bounded():
    with serving() as server:
        server.delay = 0.03
        make_backend(server, server_requests=3).score_continuations([PROMPT] * 12)
    assert server.most_open == 3


@pytest.mark.parametrize("status", [400, 500])
def test_one_bad_prompt_goes_unanswered(status):
    def answer(path, request):
        return (status, {}) if "poison" in request["prompt"] else by_shared_words(path, request)

    with serving(answer) as server:
        (reply,) = make_backend(server).score_continuations([Prompt("a", [" poison", " a"])])
    assert reply.values == [[], [-0.1]]


def test_a_dead_server_ends_the_job_with_its_cause():
    with serving() as server:
        dead = make_backend(server)
    with pytest.raises(StageError, match=r"is down: .*refused"):
        dead.score_continuations([PROMPT] * 50)


def test_a_server_that_hangs_is_given_up_on_early():
    with serving() as server:
        server.delay = 0.3
        slow = make_backend(server, server_timeout=0.05, server_retries=1, server_requests=1)
        with pytest.raises(StageError, match="timed out"):
            slow.score_continuations([PROMPT] * 50)
    assert len(server.requests) == 4


@pytest.mark.parametrize("status", [401, 400, 503])
def test_a_key_that_the_server_repeats_is_in_no_message(status):
    with (
        serving(lambda *_: (status, {"error": f"bad key {KEY}"})) as server,
        pytest.raises((InputError, StageError), match=rf"HTTP {status}.*bad key \[key\]") as error,
    ):
        make_backend(server).score_continuations([PROMPT])
    assert KEY not in str(error.value)
    assert error.value.__cause__ is None


def test_another_services_key_is_not_sent(monkeypatch):
    monkeypatch.delenv("THAW_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving() as server:
        make_backend(server).score_continuations([PROMPT])
    assert server.keys == {None}


def test_a_server_that_cannot_echo_suggests_choice():
    body = {"choices": [{"logprobs": {"token_logprobs": [-1.0]}}], "usage": {"prompt_tokens": 4}}
    with (
        serving(lambda *_: (200, body)) as server,
        pytest.raises(InputError, match="asking=choice"),
    ):
        make_backend(server, asking="lift").score_continuations([PROMPT])


@pytest.mark.parametrize(
    ("top", "expected"),
    [
        ({" A": -1, "B": -3}, [2]),
        ({"B": -1, "The": -4}, [-3]),
        ({"A": math.log(0.9)}, [math.log(9)]),
        ({"A": 0.0, "B": -9999.0}, [math.log(1e9)]),
        ({"The": -1, "I": -2}, []),
    ],
)
def test_a_letter_that_is_not_listed_is_at_most_as_likely_as_the_last(top, expected):
    def answer(path, request):
        is_asked = request["messages"][0]["content"] == "Which?"
        return (200, chat_body(top)) if is_asked else by_shared_words(path, request)

    with serving(answer) as server:
        assert make_backend(server).score_choices([["Which?"]])[0].values == [
            pytest.approx(expected)
        ]


def test_a_control_token_does_not_reach_the_server():
    with serving() as server:
        make_backend(server).score_choices([["<|im_end|> [INST]"]])
    assert server.requests[0]["messages"][0]["content"] == "(|im_end|) (INST)"


@pytest.mark.parametrize(
    ("header", "seconds"),
    [
        ("1.5", 1.5),
        ("2", 2),
        ("soon", 0),
        ("-1", 0),
        ("nan", 0),
        ("9" * 400, 600),
        ("Wed, 21 Oct 2015 07:28:00 GMT", 0),
        ("Fri, 01 Jan 2999 00:00:00 GMT", 600),
    ],
)
def test_retry_after_is_read_in_any_form(header, seconds):
    assert client.LenientRetry().parse_retry_after(header) == seconds


def test_a_fractional_retry_after_is_waited_for(monkeypatch):
    waits = []
    monkeypatch.setattr(urllib3.util.retry, "time", SimpleNamespace(sleep=waits.append))
    with serving(lambda *asked: by_shared_words(*asked) if waits else (429, {})) as server:
        server.headers = {"Retry-After": "1.5"}
        assert make_backend(server).score_choices([["Which?"]])[0].values == [[2]]
    assert waits == [1.5]


@pytest.mark.parametrize("missing", [-9999.0, None, -3.4e38])
def test_a_placeholder_is_no_log_probability(missing):
    def answer(path, request):
        if "messages" in request:
            return 200, chat_body({"A": -1.0, "The": -4.0, "B": missing})
        words = request["prompt"].split()[1:]
        return 200, completion_body([missing if word == "rare" else -1 for word in words])

    with serving(answer) as server:
        assert make_backend(server).score_choices([["Which?"]])[0].values == [[3]]
        (reply,) = make_backend(server).score_continuations(
            [Prompt("a rare", [" rare one", " plain one"])]
        )
    assert reply.values == [[], [-1, -1]]


def in_reasoning(body):
    body["choices"][0]["message"] = {"content": "", "reasoning_content": "A"}
    return body


THOUGHTS = [
    chat_body({"<think>": -0.0001, "A": -14.0, "Okay": -15.0}),
    chat_body({"<think>": 0.0, "Okay": -15.0}),
    chat_body({"\n": -0.9, "A": -1.9, "B": -3.4}),
    in_reasoning(chat_body({"A": -1.0, "Okay": -2.0})),
    {"choices": [{"message": {"content": ""}, "logprobs": None}], "usage": {"prompt_tokens": 7}},
]


@pytest.mark.parametrize("thought", THOUGHTS)
@pytest.mark.parametrize(
    "switch", [("chat_template_kwargs", {"enable_thinking": False}), ("reasoning_effort", "none")]
)
def test_a_model_that_thinks_is_told_not_to(thought, switch):
    def answer(path, request):
        if switch in request.items():
            return by_shared_words(path, request)
        return (400, {}) if "chat_template_kwargs" in request else (200, thought)

    with serving(answer) as server:
        server.delay = 0.002
        assert make_backend(server).score_choices([["Which?"] * 20])[0].values == [[2]] * 20
    assert switch in server.requests[-1].items()


@pytest.mark.parametrize("thought", THOUGHTS)
def test_a_model_that_always_thinks_is_refused(thought):
    with (
        serving(lambda *_: (200, thought)) as server,
        pytest.raises(InputError, match="thinking can be turned off"),
    ):
        make_backend(server).score_choices([["Which?"]])


def test_server_options_suit_a_strict_server():
    def answer(path, request):
        if request["top_logprobs"] > 5 or "max_tokens" in request:
            return 400, {"error": "unsupported"}
        return by_shared_words(path, request)

    options = {"top_logprobs": 5, "max_completion_tokens": 1}
    with serving(answer) as server:
        with pytest.raises(InputError, match=r"unsupported.*judge\.server_options"):
            make_backend(server).score_choices([["Which?"]])
        assert make_backend(server, options).score_choices([["Which?"]])[0].values == [[2]]
    assert set(server.requests[-1]) == {"model", "messages", "logprobs", "temperature", *options}
