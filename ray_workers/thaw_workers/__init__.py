"""Ray stages. Each is a module with `run(tasks)`: tasks of one stage share its actors."""

import gc
import os

from thaw_core import logs

# A Ray worker has no main function of thaw's, but it imports this package before it runs any of
# its code. Ray forwards the worker's standard error to the driver, and so to the engine's log.
if logs.WORKER_VARIABLE in os.environ:
    logs.log_to_stderr()
    # By default, a quarter of the time to import torch and transformers is garbage collection.
    gc.set_threshold(100_000)
