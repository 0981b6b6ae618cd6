"""Running a result's script where there is no abreast."""

import os
import subprocess
from pathlib import Path

from abreast.targets.locate import Locator
from abreast.targets.syntax import parse_targets


def run_on_both_sides(clone, result):
    """Returns how its first script ended on the clone's main branch, and on its working tree."""
    script = Path("r.scripts", result.scripts[0].file)
    assert "abreast" not in script.read_text()
    locator = Locator(repo=clone.root, base_env=os.environ["ABREAST_TEST_VLLM"])
    sides = locator.locate(parse_targets(["vllm@git:main", "vllm@git:."]))
    terms = {"capture_output": True, "text": True, "timeout": 300, "start_new_session": True}
    return [subprocess.run([side.python, "-I", script], check=False, **terms) for side in sides]
