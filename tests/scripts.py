"""Running a result's script where there is no abreast."""

import os
import subprocess
from pathlib import Path

from abreast.targets.locate import Locator
from abreast.targets.syntax import parse_targets


def first_script(result):
    return Path("r.scripts", result.scripts[0].file)


def run_on_both_sides(clone, script):
    """Returns how it ended on the clone's main branch, and on its working tree."""
    assert "abreast" not in script.read_text()
    locator = Locator(repo=clone.root, base_env=os.environ["ABREAST_TEST_VLLM"])
    sides = locator.locate(parse_targets(["vllm@git:main", "vllm@git:."]))
    terms = {"capture_output": True, "text": True, "timeout": 300, "start_new_session": True}
    return [subprocess.run([side.python, "-I", script], check=False, **terms) for side in sides]


def assert_it_shows(clone, script, words="and is now"):
    good, bad = run_on_both_sides(clone, script)
    assert good.returncode == 0, good.stderr[-3000:]
    assert (bad.returncode, words in bad.stdout) == (1, True), (
        bad.stdout[-500:] + bad.stderr[-3000:]
    )
    print(*bad.stdout.splitlines()[-2:], sep="\n")
