import json
import shlex
import shutil
import socket
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from typer.testing import CliRunner

from abreast.cli import app
from abreast.results import store

ROOT = Path(__file__).parents[1]
RELEASED = (
    ROOT / "tests/data/released"
)  # as 5d5e776 and 99b5e67 wrote them: never edit or regenerate
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SMALL = ("--model=tiny", "--num-prompts=3", "--input-len=5", "--output-len=4", "--output=r.json")
# The fake engine's tokens have nothing to do with the model.
UNJUDGED = ("--set=checks.only=[]", "--set=checks.reference=false")


def invoke(*arguments):
    """pytest shows what the command said if the test then fails."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    print("$ abreast", *arguments, f"\n{done.output}exit code {done.exit_code}")
    return done


def junit(tag):
    tests = ElementTree.parse("r.xml").iter("testcase")
    return [test.get("name").split()[0] for test in tests if test.find(tag) is not None]


def repeat(command):
    return invoke(*shlex.split(command)[1:], "--json")


def run(*targets, flags=(), suite="throughput"):
    return invoke("run", suite, *SMALL, *(f"--target={target}" for target in targets), *flags)


def compare(baseline, candidate, flags=()):
    sides = (f"--baseline={baseline}", f"--candidate={candidate}")
    return invoke("compare", *SMALL, *UNJUDGED, "--set=gate.block=1ms", *sides, *flags)


def stored():
    return store.load(Path("r.json"))


def all_written(folder="."):
    """The text of every file but the tests' own."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    ours = (path for path in files if path.stem not in ("journal", "suite", "mine"))
    return "".join(path.read_text(errors="replace") for path in ours)


def journal(event):
    path = Path("journal")
    entries = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [entry for entry in entries if entry["event"] == event]


def checks(result):
    return {(check.name, check.target): check for check in result.summary.checks}


def write_rows(name, rows):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(name)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        return spare.getsockname()[1]


def assert_holds(loaded, written, where=""):
    """All that was written is still there. A later release may have added keys."""
    if isinstance(written, dict):
        for key, value in written.items():
            assert_holds(loaded[key], value, f"{where}.{key}")
    elif written and isinstance(written, list) and isinstance(written[0], dict):
        for place, pair in enumerate(zip(loaded, written, strict=True)):
            assert_holds(*pair, f"{where}[{place}]")
    else:
        assert loaded == written, where
