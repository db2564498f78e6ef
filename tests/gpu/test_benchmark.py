"""benchmarks/gpu.py at a tiny size. Its speeds are not looked at."""

import re
import runpy
from collections import defaultdict
from pathlib import Path

import pytest
from random_models import TINY_ENCODER, TINY_JUDGE


def test_the_benchmark_gets_the_cpus_results_on_cuda(cuda, tmp_path):
    measure = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/gpu.py"))["measure"]
    results = defaultdict(list)
    for line in measure(tmp_path, 1, {"dropout": 0}, TINY_ENCODER, TINY_JUDGE):
        results[line.partition(",")[0]].append(float(re.findall(r"-?[\d.]+", line)[-1]))
        assert ("0 synchronising calls" in line) == bool(re.match(r"train .*, GPU", line))
    assert [len(found) for found in results.values()] == [3, 3, 2, 2, 2]
    for on_cpu, *on_cuda in results.values():
        assert on_cuda == pytest.approx([on_cpu] * len(on_cuda), abs=0.05)
