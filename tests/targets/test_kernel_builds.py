"""`--build`, on a clone of the built-in engine that calls a small C library in every step."""

from pathlib import Path

import pytest

from abreast.errors import MeasurementFailed
from abreast.targets.locate import Locator
from abreast.targets.syntax import parse_targets
from repositories import Scratch
from support import ROOT, SMALL, UNJUDGED, invoke, stored

pytestmark = pytest.mark.usefixtures("own_cache")

KERNEL = "#include <unistd.h>\nvoid work(void) { if (0) usleep(50000); }\n"
CALL = """
import ctypes
_work, _step = ctypes.CDLL(str(Path(__file__).with_name("kernel.so"))).work, BuiltinEngine.step
BuiltinEngine.step = lambda self, emit: (_work(), _step(self, emit))
"""


@pytest.fixture
def clone():
    repository = Scratch("harness/abreast", ROOT / "harness/abreast")
    repository.edit("../../csrc/kernel.c", "", KERNEL)
    adapter = repository.package / "worker/adapters/builtin.py"
    adapter.write_text(adapter.read_text() + CALL)
    repository.first = repository.commit()
    return repository


def command():
    library = "harness/abreast/worker/adapters/kernel.so"
    return f"echo >> '{Path.cwd()}/builds' && cc -shared -fPIC csrc/kernel.c -o {library}"


def builds():
    return len(Path("builds").read_text())


FLAGS = (*SMALL[:-1], *UNJUDGED, "--repo=repo", "--set=gate.block=1ms", "--margin=50%")
ONE_THREAD = "--set=options.all.env.OMP_NUM_THREADS=1"


@pytest.mark.engine
def test_a_slower_kernel_is_built_once_and_fails_the_gate(clone):
    clone.edit("../../csrc/kernel.c", "if (0)", "if (1)")
    before = clone.fingerprint()
    done = invoke("compare", *FLAGS, ONE_THREAD, f"--build={command()}", "--output=r.json")
    assert (done.exit_code, done.stdout[:6], builds()) == (1, "SLOWER", 2)
    assert clone.fingerprint() == before


def test_a_build_serves_every_ref_with_the_same_compiled_sources(clone):
    clone.edit("__init__.py", "", "# a change to Python alone\n")
    locator = Locator(repo=clone.root, build=command())
    for _ in range(2):
        sides = locator.locate(parse_targets(["builtin@git:HEAD", "builtin@git:."]))
    assert builds() == 1
    assert all(any(side.home.rglob("kernel.so")) for side in sides)


def test_a_failed_build_gives_its_log_and_a_result(clone):
    clone.edit("../../csrc/kernel.c", "if (0)", "if (")
    done = invoke("compare", *FLAGS, f"--build={command()}", "--output=r.json")
    assert done.exit_code == 3
    assert "The build of builtin@git:. ended with exit code 1" in done.stderr
    assert "kernel.c:2" in Path("r.logs/1-builtin.build.log").read_text()
    assert stored().summary.verdict == "error"
    assert "The build of" in Path("r.md").read_text()
    with pytest.raises(MeasurementFailed, match="left no binary"):
        Locator(repo=clone.root, build="true").locate(parse_targets(["builtin@git:."]))


@pytest.mark.engine
def test_bisect_skips_a_commit_that_does_not_build(clone):
    clone.edit("../../csrc/kernel.c", "if (0)", "if (")
    broken = clone.commit()
    clone.edit("../../csrc/kernel.c", "if (", "if (1)")
    clone.commit()
    done = invoke("bisect", clone.first, "HEAD", *FLAGS, ONE_THREAD, f"--build={command()}")
    assert done.exit_code == 4
    assert f"{broken[:10]} is skipped (The build of" in done.stderr
