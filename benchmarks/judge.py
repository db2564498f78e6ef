"""The transformers backend's speed against a plain loop, with eight candidates for each history.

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
from thaw_core.llm.backends.base import start_backend
from thaw_core.llm.prompts import PromptBuilder, Question
from thaw_core.settings import Judge, Resources

HISTORY, CANDIDATES = 5, 8


@torch.inference_mode()
def plain_loop(model, backend, prompt):
    """Run one pass for each candidate. Return their log-likelihoods, and the tokens read."""
    start, continuations = backend.encode_document(prompt)
    scores = []
    for continuation in continuations:
        logits = model(torch.tensor([start + continuation]), use_cache=False).logits[
            0, len(start) - 1 :
        ]
        scores.append(float(logits.log_softmax(-1)[range(len(continuation)), continuation].sum()))
    return scores, sum(len(start) + len(continuation) for continuation in continuations)


def packed(backend, prompt):
    """Score all the candidates in thaw's packed pass. Return the same as `plain_loop`."""
    (reply,) = backend.score_continuations([prompt])
    return [sum(values) for values in reply.values], reply.tokens


@torch.inference_mode()
def peak_flops():
    """Measure the best float32 FLOP/s that any kernel here reaches on large matrices."""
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
    backend = start_backend(judge, Resources())
    prompt_builder, titles = (
        PromptBuilder(judge, backend),
        pd.read_json(items, lines=True).title.dropna(),
    )
    drawn = np.random.default_rng(0).choice(titles, (int(count), HISTORY + CANDIDATES)).tolist()
    questions = [Question(row[:HISTORY], [(title,) for title in row[HISTORY:]]) for row in drawn]

    def load():
        return AutoModelForCausalLM.from_pretrained(judge.model, dtype=torch.float32)

    plain, faster = load(), use_onednn(load())
    variants = {
        "plain loop": lambda prompt: plain_loop(plain, backend, prompt),
        "plain loop on thaw's kernels": lambda prompt: plain_loop(faster, backend, prompt),
        "thaw": lambda prompt: packed(backend, prompt),
    }
    for variant in variants.values():
        variant(prompt_builder.lift_prompt(questions[0]))
    rows, orders = [], {name: [] for name in variants}
    for question in questions:  # interleaved, so that background load slows all variants alike
        baselines, _ = packed(backend, prompt_builder.lift_prompt(Question([], question.options)))
        for name, variant in variants.items():
            start = time.perf_counter()
            scores, tokens = variant(prompt_builder.lift_prompt(question))
            rows.append((name, time.perf_counter() - start, tokens))
            orders[name] += [a > b for a, b in combinations(np.subtract(scores, baselines), 2)]

    totals = (
        pd.DataFrame(rows, columns=["variant", "seconds", "tokens"])
        .groupby("variant", sort=False)
        .sum()
    )
    limit = peak_flops()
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
