"""The transformers engine against a plain loop, with eight candidates for each history.

python benchmarks/judge.py ITEMS.jsonl[.gz] [HISTORIES]
"""

import sys
import time
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM

from thaw.runtime import hub
from thaw_core.hardware.kernels import use_onednn
from thaw_core.llm.backends.base import start_engine
from thaw_core.llm.prompts import PromptBuilder, Question
from thaw_core.settings import Judge, Resources

HISTORY, CANDIDATES = 5, 8


@torch.inference_mode()
def plain_loop(model, engine, prompt):
    """One pass for each history and candidate. Gives their log-likelihoods, and the tokens read."""
    start, endings = engine.document(prompt)
    scores = []
    for ending in endings:
        logits = model(torch.tensor([start + ending]), use_cache=False).logits[0, len(start) - 1 :]
        scores.append(float(logits.log_softmax(-1)[range(len(ending)), ending].sum()))
    return scores, sum(len(start) + len(ending) for ending in endings)


def packed(engine, prompt):
    (reply,) = engine.likelihoods([prompt])
    return [sum(values) for values in reply.values], reply.tokens


@torch.inference_mode()
def product_limit():
    """The most float32 operations a second that any kernel here reaches on large matrices."""
    values, layer, fastest = torch.randn(2048, 2048), torch.nn.Linear(2048, 2048, False), np.inf
    for product in (layer, use_onednn(torch.nn.Sequential(layer))):
        for _ in range(8):
            start = time.perf_counter()
            product(values)
            fastest = min(fastest, time.perf_counter() - start)
    return 2 * len(values) ** 3 / fastest


def main(items, count=24):
    hub.require(Judge(), print)
    judge = hub.pinned(Judge(engine="transformers", dtype="float32"))
    engine = start_engine(judge, Resources())
    wording, titles = PromptBuilder(judge, engine), pd.read_json(items, lines=True).title.dropna()
    drawn = np.random.default_rng(0).choice(titles, (int(count), HISTORY + CANDIDATES)).tolist()
    questions = [Question(row[:HISTORY], [(title,) for title in row[HISTORY:]]) for row in drawn]

    def load():
        return AutoModelForCausalLM.from_pretrained(judge.model, dtype=torch.float32)

    plain, faster = load(), use_onednn(load())
    ways = {
        "plain loop": lambda prompt: plain_loop(plain, engine, prompt),
        "plain loop on thaw's kernels": lambda prompt: plain_loop(faster, engine, prompt),
        "thaw": lambda prompt: packed(engine, prompt),
    }
    for way in ways.values():
        way(wording.continuations(questions[0]))
    rows, orders = [], {name: [] for name in ways}
    for question in questions:  # in turn, so that a busy moment slows all of them alike
        baselines, _ = packed(engine, wording.continuations(Question([], question.options)))
        for name, way in ways.items():
            start = time.perf_counter()
            scores, tokens = way(wording.continuations(question))
            rows.append((name, time.perf_counter() - start, tokens))
            orders[name] += [a > b for a, b in combinations(np.subtract(scores, baselines), 2)]

    totals = (
        pd.DataFrame(rows, columns=["way", "seconds", "tokens"]).groupby("way", sort=False).sum()
    )
    limit = product_limit()
    most_tokens = limit / (2 * plain.num_parameters())
    print(f"{judge.model}, float32, {torch.get_num_threads()} threads, {len(questions)} histories")
    print(f"matrix products: {limit / 1e9:.0f} GFLOP/s, or at most {most_tokens:,.0f} tokens/s")
    for name, (seconds, tokens) in totals.iterrows():
        print(
            f"{name}: {CANDIDATES * len(questions) / seconds:.1f} candidates/s "
            f"({totals.seconds['plain loop'] / seconds:.1f} times), "
            f"{tokens / seconds:,.0f} tokens/s, {tokens / seconds / most_tokens:.0%} of the limit, "
            f"same order in {np.mean(np.equal(orders[name], orders['plain loop'])):.1%} of pairs"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
