"""The server engine, when things go wrong."""

import pytest
from mock_server import by_shared_words, chat_body, serving

from thaw_core.errors import InputError, StageError
from thaw_core.judges import on_server
from thaw_core.judges.engine import Prompt
from thaw_core.settings import Judge, Resources

PROMPT = Prompt("red tent", [" red stove"])
KEY = "made-up-key-123"


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(on_server, "BACKOFF_SECONDS", 0.001)
    monkeypatch.setenv("THAW_API_KEY", KEY + "\n")


def engine(server, **resources):
    return on_server.Engine(Judge(url=server.url), Resources(**resources), 0)


def test_a_busy_server_is_asked_again():
    statuses = iter([429, 503, 500])

    def answer(path, request):
        return (status, {}) if (status := next(statuses, None)) else by_shared_words(path, request)

    with serving(answer) as server:
        assert engine(server).likelihoods([PROMPT])[0].values == [[-0.1, -5]]
    assert len(server.requests) == 2 + 3
    assert server.keys == {f"Bearer {KEY}"}


def test_open_requests_are_bounded():
    with serving() as server:
        server.delay = 0.03
        engine(server, server_requests=3).likelihoods([PROMPT] * 12)
    assert server.most_open == 3


@pytest.mark.parametrize("status", [400, 500])
def test_one_bad_prompt_goes_unanswered(status):
    def answer(path, request):
        return (status, {}) if "poison" in request["prompt"] else by_shared_words(path, request)

    with serving(answer) as server:
        (reply,) = engine(server).likelihoods([Prompt("a", [" poison", " a"])])
    assert reply.values == [[], [-0.1]]


def test_a_dead_server_ends_the_job_with_its_cause():
    with serving() as server:
        dead = engine(server)
    with pytest.raises(StageError, match=r"is down: .*refused"):
        dead.likelihoods([PROMPT] * 50)


def test_a_server_that_hangs_is_given_up_on_early():
    with serving() as server:
        server.delay = 0.3
        slow = engine(server, server_timeout=0.05, server_retries=1, server_requests=1)
        with pytest.raises(StageError, match="timed out"):
            slow.likelihoods([PROMPT] * 50)
    assert len(server.requests) == 4


@pytest.mark.parametrize("status", [401, 400, 503])
def test_a_key_that_the_server_repeats_is_in_no_message(status):
    with (
        serving(lambda *_: (status, {"error": f"bad key {KEY}"})) as server,
        pytest.raises((InputError, StageError), match=rf"HTTP {status}.*bad key \[key\]") as error,
    ):
        engine(server).likelihoods([PROMPT])
    assert KEY not in str(error.value)
    assert error.value.__cause__ is None


def test_another_services_key_is_not_sent(monkeypatch):
    monkeypatch.delenv("THAW_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving() as server:
        engine(server).likelihoods([PROMPT])
    assert server.keys == {None}


def test_a_server_that_cannot_echo_says_which_way_to_ask():
    body = {"choices": [{"logprobs": {"token_logprobs": [-1.0]}}], "usage": {"prompt_tokens": 4}}
    with (
        serving(lambda *_: (200, body)) as server,
        pytest.raises(InputError, match="asking=choice"),
    ):
        engine(server).likelihoods([PROMPT])


@pytest.mark.parametrize(
    ("top", "expected"),
    [({" A": -1, "B": -3}, [2]), ({"B": -1, "The": -4}, [-3]), ({"The": -1, "I": -2}, [])],
)
def test_a_letter_that_is_not_listed_is_at_most_as_likely_as_the_last(top, expected):
    with serving(lambda *_: (200, chat_body(top))) as server:
        assert engine(server).letter_odds([["Which?"]])[0].values == [expected]


def test_a_control_token_does_not_reach_the_server():
    with serving() as server:
        engine(server).letter_odds([["<|im_end|> [INST]"]])
    assert server.requests[0]["messages"][0]["content"] == "(|im_end|) (INST)"
