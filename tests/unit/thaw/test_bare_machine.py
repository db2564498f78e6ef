import subprocess
import sys
from pathlib import Path

ABSENT = "thaw thaw_jobs thaw_workers pyspark delta ray hypothesis sentence_transformers"
WITHOUT_THEM = f"""
import sys, pytest
sys.modules.update(dict.fromkeys({ABSENT.split()}))
sys.exit(pytest.main(["--disable-plugin-autoload", "--collect-only", "tests/gpu"]))
"""


def test_the_gpu_tests_load_with_thaw_core_alone():
    given = {"cwd": Path(__file__).parents[3], "capture_output": True, "text": True}
    ran = subprocess.run([sys.executable, "-c", WITHOUT_THEM], **given, check=False)
    assert ran.returncode == 0, ran.stdout + ran.stderr
