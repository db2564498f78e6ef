"""The process from which a local Spark forks its Python workers. It imports once what all need."""

import gc
import sys
from importlib import import_module

PRELOADED = ("pandas", "thaw_core.stages.specs", "thaw_jobs.delta", "thaw_jobs.sales")

if __name__ == "__main__":
    # Spark puts archives of the installed pyspark first. They hold no bytecode, and each task
    # would read their directories again.
    for archive in [path for path in sys.path if path.endswith((".zip", ".jar"))]:
        sys.path.remove(archive)
        sys.path_importer_cache.pop(archive, None)
    for module in PRELOADED:
        import_module(module)
    daemon = import_module("pyspark.daemon")
    gc.freeze()  # a worker collects garbage after each task
    daemon.manager()
