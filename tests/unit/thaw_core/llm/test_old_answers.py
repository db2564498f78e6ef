"""Responses that thaw 0.3.1 cached are still used, unless they are meaningless."""

import pytest
from mock_server import serving

from thaw_core.llm import cache
from thaw_core.llm.backends.base import start_backend
from thaw_core.llm.cache import CachedResponse, ResponseCache, identity
from thaw_core.llm.judge import SPOT_CHECKS, JudgeQuery, PairwiseJudge
from thaw_core.settings import Judge, Resources

URL = "http://127.0.0.1:8000/v1"
QUERIES = [JudgeQuery([f"Tent {n}"], ["Stove", "Soap"], [(0, 1)]) for n in range(10)]


@pytest.mark.parametrize(
    ("judge", "released"),
    [
        (Judge(dtype="float32"), "4820952927528d69dd5d86c8"),
        (Judge(url=URL, asking="choice"), "e8c4389a2237b5414e923061"),
        (Judge(vllm_options={"quantization": "fp8"}), "38fea8c249f09ca9c0ad4504"),
    ],
)
def test_a_judges_identity_is_the_released_one(judge, released):
    assert identity(judge) == released


def test_server_options_are_part_of_a_servers_identity():
    assert identity(Judge(url=URL, server_options={"top_logprobs": 5})) != identity(Judge(url=URL))


@pytest.mark.parametrize(("asking", "value"), [("lift", -10003.5), ("choice", 9998.0)])
def test_an_answer_made_of_a_placeholder_is_not_read(tmp_path, asking, value):
    stored = ResponseCache(str(tmp_path), Judge(url=URL, asking=asking))
    stored.add({"bad": CachedResponse(value, 0, 1, 1), "good": CachedResponse(-3, 0, 1, 1)})
    cache.commit(stored.path)
    stored.refresh()
    assert (stored.get("bad"), stored.get("good").value) == (None, -3)


@pytest.mark.parametrize(
    ("old", "requests"), [(2.0, [SPOT_CHECKS] * 2), (0.3, [SPOT_CHECKS + 20, 0])]
)
def test_old_letter_odds_are_kept_only_if_the_model_repeats_some(tmp_path, old, requests):
    """The mock's log-odds are 2. A thinking model's came from the tail of its first token."""
    with serving() as server:
        judge = Judge(url=server.url, engine="server", asking="choice")
        stored = ResponseCache(str(tmp_path), judge)
        orders = [("Stove", "Soap"), ("Soap", "Stove")]
        keys = [stored.key(query.history, order) for query in QUERIES for order in orders]
        stored.add(dict.fromkeys(keys, CachedResponse(old, 0, 1, 1)))
        for expected in requests:
            cache.commit(stored.path)
            server.requests.clear()
            pairwise_judge = PairwiseJudge(
                ResponseCache(stored.path, judge), lambda: start_backend(judge, Resources())
            )
            found = pairwise_judge.compare(QUERIES)
            assert {answer.value for each in found for answer in each.answers} == {2}
            assert len(server.requests) == expected
