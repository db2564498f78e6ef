"""The transformers judge on CUDA scores as it does on a CPU."""

import numpy as np
import pytest
import torch
from random_models import save_judge

from thaw_core.hardware.devices import has_bfloat16
from thaw_core.llm.backends.base import Prompt, start_backend
from thaw_core.settings import Judge, Resources

ENDINGS = [f" tent number {n}" for n in range(48)]
"""More than fit in one pass."""
MESSAGES = [f"Which?\nA: {a}\nB: {b}" for a, b in (("tea", "a red tent"), ("milk", "tea"))]


def scores(folder, dtype, gpus):
    judge = Judge(model=folder, engine="transformers", dtype=dtype)
    backend = start_backend(judge, Resources(), gpus)
    assert (backend.model.device.type, backend.model.use_kernels) == (("cpu", "cuda")[gpus], False)
    assert backend.model.dtype == getattr(torch, dtype)
    replies = backend.score_continuations([Prompt("I bought:", ENDINGS)]) + backend.score_choices(
        [MESSAGES]
    )
    return [np.concatenate(reply.values) for reply in replies]


@pytest.mark.parametrize("kind", ["smollm3", "llama"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float32", 1e-3), ("float16", 0.03), ("bfloat16", 0.25)]
)
def test_lift_and_choice_score_as_on_the_cpu(cuda, tmp_path, kind, dtype, tolerance):
    if dtype == "bfloat16" and not has_bfloat16(cuda):
        pytest.skip("this GPU has no bfloat16")
    folder = save_judge(tmp_path, kind)
    (lifts, odds), expected = scores(folder, dtype, gpus=1), scores(folder, "float32", gpus=0)
    assert (len(lifts), len(odds)) == (sum(map(len, ENDINGS)), 2)
    assert lifts.std() > 2 * tolerance
    np.testing.assert_allclose(lifts, expected[0], atol=tolerance)
    np.testing.assert_allclose(odds, expected[1], atol=tolerance)
