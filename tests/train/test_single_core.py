import os
import subprocess
import sys

import pytest

from hetmatch_tf.generate import generate


@pytest.mark.slow
@pytest.mark.extended
def test_training_completes_on_one_core(tmp_path):
    generate(60, str(tmp_path / "logs"))
    core = min(os.sched_getaffinity(0))
    script = f"import os, runpy; os.sched_setaffinity(0, [{core}]); runpy.run_module('hetmatch_tf')"
    flags = [
        "--logs",
        tmp_path / "logs",
        "--out",
        tmp_path / "out",
        "--encoder=none",
        "--steps=2",
        "--convolution=none",
    ]
    # The child must not inherit the thread counts of this process.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}

    subprocess.run([sys.executable, "-c", script, "train", *flags], env=environment, check=True, timeout=300)

    assert (tmp_path / "out/train/manifest.json").exists()
