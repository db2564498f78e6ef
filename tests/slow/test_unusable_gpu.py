"""A real Ray node that offers a GPU which torch cannot use, as a Mac's does."""

import json

import pytest
from toy import training_task

from thaw.engines import ray
from thaw.engines.process import start_driver
from thaw_core.errors import InputError
from thaw_core.settings import Resources

pytestmark = pytest.mark.slow


def test_such_a_gpu_is_refused_by_name_and_the_cpu_profile_keeps_off_it(split, tmp_path):
    def environment(temp):
        given = ray.environment(Resources(), temp)
        init = json.loads(given["THAW_RAY_INIT"]) | {"num_gpus": 1}
        return given | {"THAW_RAY_INIT": json.dumps(init), "CUDA_VISIBLE_DEVICES": "99"}

    task = training_task(tmp_path, split, "sasrec-id", epochs=1)
    on_gpus = task.model_copy(update={"resources": Resources(use_gpus=True)})
    with start_driver("thaw_workers", environment, tmp_path / "log", is_on_cluster=False) as engine:
        with pytest.raises(InputError, match=r"Ray node 127.0.0.1 cannot be used.*profile=cpu"):
            engine.run([on_gpus], lambda: None)
        engine.run([task], lambda: None)
    assert task.is_done()
