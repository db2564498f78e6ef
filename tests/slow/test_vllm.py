"""Real vLLM, in this process, in a Ray actor and as a server. DEVELOPERS.md says how to run it."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec

import pyarrow as pa
import pytest
import requests
import torch
from engine_contract import FITTING, HISTORY, UNRELATED, Contract, LocalContract
from making import at, make_task, outputs_of, rows_of, stored
from toy import toy_split

from thaw.engines.executor import Executor
from thaw.runtime.workspace import Workspace
from thaw_core.llm.backends.base import start_backend
from thaw_core.llm.blend import TEXT_SIGNALS
from thaw_core.llm.judge import SIGNALS
from thaw_core.settings import Judge, Resources
from thaw_core.stages.processes import end_session
from thaw_core.stages.specs.training import JudgeTask

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("vllm"), reason="no vllm here")]

OPTIONS = {"enforce_eager": True, "kv_cache_memory_bytes": 2**29, "gpu_memory_utilization": 0.2}
LOOPBACK = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1"}
ON_A_CPU = {
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "TORCHDYNAMO_DISABLE": "1",
}


@pytest.fixture(scope="module", autouse=True)
def variables():
    with pytest.MonkeyPatch.max_prompt_tokens() as patch:
        for name, value in (LOOPBACK | ({} if torch.cuda.is_available() else ON_A_CPU)).items():
            patch.setenv(name, value)
        patch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
        yield


def local(folder, backend, **more):
    return Judge(model=str(folder), engine=backend, dtype="float32", vllm_options=OPTIONS, **more)


class TestVllm(LocalContract):
    @pytest.fixture(scope="class")
    @classmethod
    def backend(cls, judge_folder):
        return start_backend(local(judge_folder, "vllm"), Resources())

    def test_messages_that_begin_alike_read_the_prefix_cache(self, backend):
        message = "A long history of many purchases. " * 60
        first, second = (backend.score_choices([[message + end]])[0] for end in "AB")
        assert second.tokens < first.tokens / 2


class TestServer(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def backend(cls, judge_folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        flags = f"--host 127.0.0.1 --port {port} --dtype float32 --served-model-name judge"
        flags += " --enforce-eager --kv-cache-memory-bytes 536870912 --max-model-len 1024"
        flags += " --gpu-memory-utilization 0.2"
        # What `vllm serve` runs. That command itself does not start in the CPU build.
        module = "vllm.entrypoints.openai.api_server"
        command = [sys.executable, "-m", module, "--model", judge_folder, *flags.split()]
        variables = os.environ | {"VLLM_API_KEY": "made-up", "VLLM_ENABLE_V1_MULTIPROCESSING": "1"}
        with subprocess.Popen(command, env=variables, start_new_session=True) as server:
            try:
                while server.poll() is None:
                    with suppress(requests.ConnectionError):
                        if requests.get(f"http://127.0.0.1:{port}/health").ok:
                            break
                    time.sleep(1)
                assert server.poll() is None, "the server did not start"
                with pytest.MonkeyPatch.max_prompt_tokens() as patch:
                    patch.setenv("THAW_API_KEY", "made-up")
                    judge = Judge(model="judge", engine="server", url=f"http://127.0.0.1:{port}/v1")
                    yield start_backend(judge, Resources(server_retries=0))
            finally:
                end_session(server.pid)


@pytest.mark.parametrize("asking", ["lift", "choice"])
def test_the_judge_stage_gives_the_preferences_of_transformers(asking, judge_folder, tmp_path):
    query = {"key": 0, "batch": 0, "user_id": "u", "timestamp": at(1), "history": ["i0", "i4"]}
    query |= {"history_titles": HISTORY, "candidates": ["i160", "i161", "i162"]}
    query |= {"candidate_titles": [FITTING, UNRELATED, "Milk Frother"]}
    signals = [*SIGNALS[asking], *TEXT_SIGNALS]
    made = {
        "pairs": pa.Table.from_pylist([query]),
        "audit": {"judge": ["llm"], "beats_chance": [True]},
        "blend": {"signal": signals, "weight": [0.2] * len(signals)},
    }
    inputs = toy_split(tmp_path) | {name: stored(tmp_path / name, t) for name, t in made.items()}
    found = []
    with Executor(Workspace.create(tmp_path / "out"), Resources(), 0, print) as engines:
        for backend in ("vllm", "transformers"):  # each with a store of answers of its own
            params = {"judge": local(judge_folder, backend, asking=asking).model_dump()}
            task = make_task(tmp_path / backend, JudgeTask, params | {"required": True}, inputs)
            engines.run([task], lambda: None)
            rows = rows_of(
                outputs_of(task)["preferences"], "item_a", "item_b", "probability", "blended"
            )
            found.append([value for row in rows for value in row[2:]])
    assert len(found[0]) == 6
    assert found[0] == pytest.approx(found[1], abs=1e-3)
