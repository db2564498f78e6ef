"""The transformers backend's speed against a plain loop, and against llama.cpp.

python benchmarks/judge.py ITEMS.jsonl[.gz] [--gguf FILE]...

The prompts have the shape of the `cpu` profile's. Each --gguf is the same model in llama.cpp's
format, for `llama-bench` on the PATH. That times prompt processing alone: unlike thaw, it does not
compute the probabilities of the candidates' tokens.
"""

import argparse
import json
import subprocess
import time
from itertools import combinations

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM

from thaw.runtime import hub
from thaw_core.llm.backends.base import start_backend
from thaw_core.llm.prompts import PromptBuilder, Question
from thaw_core.settings import Judge, Resources, Sample

QUERIES, SHAPE = 32, Sample()


@torch.inference_mode()
def plain_loop(model, documents):
    """Run one pass for each candidate. Return their log-likelihoods, and the tokens read."""
    scores, tokens = [], 0
    for start, continuations in documents:
        for end in continuations:
            logits = model(torch.tensor([start + end[:-1]]), logits_to_keep=len(end)).logits[0]
            scores.append(float(logits.log_softmax(-1)[range(len(end)), end].sum()))
            tokens += len(start) + len(end) - 1
    return np.reshape(scores, (len(documents), -1)), tokens


def packed(backend, prompts):
    """Score the candidates in thaw's prefix trees. Return the same as `plain_loop`."""
    replies = backend.score_continuations(prompts)
    scores = [[sum(values) for values in reply.values] for reply in replies]
    return np.array(scores), sum(reply.tokens for reply in replies)


def llama_cpp(gguf: str, tokens: int) -> float:
    """Tokens a second, on prompts of this length."""
    options = ["-m", gguf, "-p", tokens, "-n", 0, "-t", torch.get_num_threads(), "-o", "json"]
    (result,) = json.loads(subprocess.check_output(["llama-bench", *map(str, options)]))
    return result["avg_ts"]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("items")
    parser.add_argument("--gguf", action="append", default=[])
    given = parser.parse_args()
    hub.require(Judge(), print)
    judge = hub.pinned(Judge(engine="transformers"), Resources(use_gpus=False))
    backends = {
        dtype: start_backend(judge.model_copy(update={"dtype": dtype}), Resources())
        for dtype in dict.fromkeys(["float32", judge.dtype])
    }
    exact, titles = backends["float32"], pd.read_json(given.items, lines=True).title.dropna()
    drawn = np.random.default_rng(0).choice(titles, (QUERIES, SHAPE.history + SHAPE.candidates))
    options = [[(title,) for title in row] for row in drawn[:, SHAPE.history :].tolist()]
    builder = PromptBuilder(judge, exact)
    prompts = [
        *map(builder.lift_prompt, map(Question, drawn[:, : SHAPE.history].tolist(), options))
    ]
    empty = [builder.lift_prompt(Question([], each)) for each in options]
    baselines = {dtype: packed(backend, empty)[0] for dtype, backend in backends.items()}
    plain = AutoModelForCausalLM.from_pretrained(judge.model, dtype=torch.float32)
    documents = [*map(exact.encode_document, prompts)]
    variants = {("plain loop", "float32"): lambda: plain_loop(plain, documents)}
    variants |= {("thaw", name): lambda b=b: packed(b, prompts) for name, b in backends.items()}
    print(f"{judge.model}, {torch.get_num_threads()} threads")
    print("way | candidates/s | tokens/s | pairs in the plain loop's order")
    orders, candidates = [], QUERIES * SHAPE.candidates
    for (name, dtype), variant in variants.items():
        started = time.perf_counter()
        scores, tokens = variant()
        seconds, lifts = time.perf_counter() - started, scores - baselines[dtype]
        orders.append([a > b for a, b in combinations(lifts.T, 2)])
        speeds = f"{candidates / seconds:.1f} | {tokens / seconds:,.0f}"
        print(f"{name}, {dtype} | {speeds} | {np.equal(orders[-1], orders[0]).mean():.1%}")
    for gguf in given.gguf:  # as if it too read each history once
        speed = llama_cpp(gguf, tokens // QUERIES)
        print(f"llama.cpp, {gguf} | {speed * candidates / tokens:.1f} | {speed:,.0f} |")


if __name__ == "__main__":
    main()
