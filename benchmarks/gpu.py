"""Training, tuning and the transformers judge on one GPU, against this machine's CPU.

python benchmarks/gpu.py

It needs thaw_core alone and downloads nothing: the models have random weights, in the shapes of
the real ones. Each line also gives a result that the devices should agree on.
"""

import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests/support"))

from fake_cuda import synchronising_calls
from random_models import save_encoder, save_judge
from toy import toy_config, toy_data, toy_tables

from thaw_core.data.catalog import item_texts
from thaw_core.hardware.devices import has_bfloat16
from thaw_core.llm.backends.base import Prompt, start_backend
from thaw_core.settings import Backbone, Judge, Resources, Train, Tune
from thaw_core.similarity.tuning.tuner import Tuner
from thaw_core.training.distributed import DistributedContext
from thaw_core.training.selection import ModelSelection
from thaw_core.training.validation import Validation

CUDA = "cuda:0"
DISTILBERT = {"vocab_size": 30522}
SMOLLM3 = {"vocab_size": 128256, "num_hidden_layers": 4}
"""Four of its 36 layers. The other sizes of both are the defaults of their configurations."""


@dataclass(frozen=True)
class Work:
    run: Callable[[int], object]
    """Does round n. Round 0 warms up, and is not timed."""
    amount: int
    """How many events, texts or candidates one round handles."""
    result: Callable[[], str]


def training(tables: dict, run: str, train: dict, device: str, precision: str) -> Work:
    config = toy_config(run, **train | {"precision": precision})
    selection = ModelSelection(toy_data(run, tables), config, DistributedContext(device=device))
    trainer, catalog = selection.new_trainer(0.1), selection.catalog
    validation = Validation.sample(selection.data.validation, catalog)

    def result() -> str:
        ndcg = validation.ndcg(selection.recommender(trainer), selection.run.blended)
        if device == "cpu":
            return f"NDCG {ndcg:.3f}"
        losses = next(selection.objective.epoch_losses(trainer.model.train(), 0, 0.1))
        with synchronising_calls() as calls:
            trainer.step(next(losses))
        places = "".join(f" {place}" for place in calls)
        return f"{len(calls)} synchronising calls in a step{places}, NDCG {ndcg:.3f}"

    return Work(lambda n: trainer.fit(n + 1), int(catalog.column("events").sum()), result)


def tuning(tables: dict, model: str, method: str, device: str) -> Work:
    texts, context = item_texts(tables["catalog"]), DistributedContext(device=device)
    tuner = Tuner(texts, method, Backbone(model=model), Tune(), context=context)
    rows = np.arange(tuner.settings.batch_texts)

    def result() -> str:
        tuner.model.eval()
        loss, words, _ = tuner._losses(rows, 0)
        return f"loss {loss.item() / words:.2f}"

    tuner.model.train()
    return Work(partial(tuner._step, batch=rows), len(rows), result)


def judging(model: str, device: str, dtype: str) -> Work:
    """The gpu profile's prompt: ten titles and two candidates, of 20 tokens each."""
    judge = Judge(model=model, engine="transformers", dtype=dtype)
    engine, replies = start_backend(judge, Resources(), gpus=int(device != "cpu")), []
    prompt = Prompt("- a red tent, small\n" * 10, [" a blue stove, large", " a green lamp, light"])
    return Work(
        lambda _: replies.extend(engine.score_continuations([prompt])),
        len(prompt.continuations),
        lambda: f"mean log-probability {np.mean(replies[-1].values):.2f}",
    )


def compare(
    name: str, unit: str, rounds: int, variants: dict[str, Callable[[], Work]]
) -> Iterator[str]:
    """Time each variant, and yield a line with its speed relative to the first variant's."""
    speeds = []
    for variant, start in variants.items():
        torch.cuda.reset_peak_memory_stats()
        work = start()
        work.run(0)
        torch.cuda.synchronize()
        started = time.perf_counter()
        for n in range(1, rounds + 1):
            work.run(n)
        torch.cuda.synchronize()
        speeds.append(rounds * work.amount / (time.perf_counter() - started))
        yield (
            f"{name}, {variant}: {speeds[-1]:,.1f} {unit}/s, {speeds[-1] / speeds[0]:.1f} times, "
            f"{torch.cuda.max_memory_allocated() / 10**9:.1f} GB on the GPU, {work.result()}"
        )
        del work


def measure(
    folder: Path, scale: int, train: dict, encoder_sizes: dict, judge_sizes: dict
) -> Iterator[str]:
    tables = toy_tables(scale)
    for run in ("sasrec-id", "default"):
        start = partial(training, tables, run, train)
        variants = {
            "CPU": partial(start, "cpu", "float32"),
            "GPU": partial(start, CUDA, "float32"),
            "GPU, mixed": partial(start, CUDA, "mixed"),
        }
        yield from compare(f"train {run}", "events", 2, variants)
    encoder = save_encoder(folder / "encoder", **encoder_sizes)
    for method in ("ct", "varct"):
        start = partial(tuning, tables, encoder, method)
        variants = {"CPU": partial(start, "cpu"), "GPU": partial(start, CUDA)}
        yield from compare(f"tune {method}", "texts", 4, variants)
    half = "bfloat16" if has_bfloat16(CUDA) else "float16"
    start = partial(judging, save_judge(folder / "judge", dtype=torch.bfloat16, **judge_sizes))
    variants = {"CPU": partial(start, "cpu", "float32"), f"GPU, {half}": partial(start, CUDA, half)}
    yield from compare("judge", "candidates", 4, variants)


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device, and a fake one has no speed to measure.")
    print(f"{torch.cuda.get_device_name()}, against {torch.get_num_threads()} CPU threads")
    with TemporaryDirectory() as temp:
        for line in measure(Path(temp), 50, Train().model_dump(), DISTILBERT, SMOLLM3):
            print(line, flush=True)
