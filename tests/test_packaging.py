import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, stored


@pytest.mark.engine
def test_the_wheel_runs_the_shipped_suite_outside_the_checkout():
    uv = [sys.executable, "-m", "uv"]
    subprocess.run([*uv, "build", "--out-dir=dist", ROOT], check=True)
    [wheel] = Path("dist").glob("*.whl")
    subprocess.run([*uv, "pip", "install", "--no-deps", "--target=site", wheel], check=True)
    python = {"env": os.environ | {"PYTHONPATH": str(Path("site").absolute())}, "text": True}
    where = "from abreast.system.paths import *; print(shipped_suites()['throughput'])"
    assert "site/abreast/" in subprocess.check_output([sys.executable, "-c", where], **python)
    command = ["-m", "abreast", "run", "throughput", "--model=tiny", "--output=r.json"]
    subprocess.run([sys.executable, *command], check=True, **python)
    assert stored().status == "complete"
