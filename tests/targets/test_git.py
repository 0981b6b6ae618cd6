import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from abreast.errors import BadInput
from abreast.system.paths import made_once
from abreast.targets.git import Base
from abreast.targets.locate import Locator
from abreast.targets.process import worker_variables
from abreast.targets.syntax import parse_targets
from repositories import Scratch
from support import SMALL, checks, invoke, stored

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.fixture
def clone():
    """Of a stand-in for vLLM, beside an environment that was built from its tag."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "base"], check=True)
    installed = next(Path("base").glob("lib/*/site-packages")) / "vllm"
    installed.mkdir()
    files = {"__init__.py": "", "_C.so": "", "old.py": "", "_version.py": "version = '1.2.3'"}
    for name, text in files.items():
        (installed / name).write_text(text)
    repository = Scratch("vllm")
    repository.edit("../csrc/kernel.cpp", "", "// fast")
    repository.edit("__init__.py", "", "state = 'merged'")
    repository.commit()
    repository.git("tag", "v1.2.3")
    return repository


def locate(repository, *refs):
    locator = Locator(repo=repository.root, base_env="base")
    return [locator.locate(target) for target in parse_targets([f"vllm@git:{r}" for r in refs])]


def imported(python):
    script = "import vllm, os; print(vllm.state, *sorted(os.listdir(vllm.__path__[0])))"
    return subprocess.check_output([python, "-c", script], text=True).split()


def test_the_working_tree_and_the_merge_base_get_their_own_code_and_nothing_is_touched(clone):
    base = clone.git("rev-parse", "HEAD")
    clone.git("switch", "-c", "topic")
    clone.edit("__init__.py", "merged", "committed")
    head = clone.commit()
    clone.edit("__init__.py", "committed", "staged")
    clone.git("add", "--all")
    clone.edit("__init__.py", "staged", "unsaved")
    clone.edit("new.py", "", "")
    before = clone.fingerprint()
    old, new = locate(clone, "...", ".")
    assert (old.commit, new.commit) == (base, f"{head}-dirty")
    borrowed = ["_C.so", "__init__.py", "__pycache__", "_version.py"]  # but not what was deleted
    assert set(imported(old.python)) | {"__pycache__"} == {"merged", *borrowed}
    assert set(imported(new.python)) | {"__pycache__"} == {"unsaved", "new.py", *borrowed}
    assert clone.fingerprint() == before


@pytest.mark.parametrize("tagged", [True, False])
def test_other_compiled_sources_are_refused(clone, tagged):
    clone.edit("../csrc/kernel.cpp", "fast", "faster")
    if not tagged:
        clone.git("tag", "--delete", "v1.2.3")
    with pytest.raises(
        BadInput, match="such as csrc/kernel.cpp" if tagged else "compiled sources of"
    ):
        locate(clone, "HEAD", ".")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target=vllm@git:nowhere", "--repo=repo"], "has no commit 'nowhere'"),
        (["--target=vllm@git:--all", "--repo=repo"], "has no commit '--all'"),
        (["--target=vllm@git:HEAD", "--repo=base"], "name a clone with --repo"),
        (["--target=builtin@git:HEAD", "--repo=repo"], "has no harness/abreast/"),
        (["--target=builtin@1.0"], "Only transformers and vllm come by version"),
    ],
)
@pytest.mark.usefixtures("clone")
def test_a_target_that_cannot_be_had_gets_a_sentence(arguments, words):
    done = invoke("run", *SMALL, *arguments)
    assert done.exit_code == 2
    assert words in done.stderr


def test_a_folder_is_made_once_by_overlapping_runs_and_pruned_only_when_free(own_cache):
    script = (
        "import time; from abreast.system.paths import made_once\n"
        "made_once('things', 'one', lambda _: (print('made'), time.sleep(0.2)), 'a thing')"
    )
    with ThreadPoolExecutor() as pool:
        outputs = pool.map(subprocess.check_output, [[sys.executable, "-c", script]] * 3)
    assert sorted(outputs) == [b"", b"", b"made\n"]
    made_once("things", "held", lambda _: None)
    assert "a thing" in invoke("cache").stdout
    assert "0 folders" in invoke("cache", "--prune", "--unused-for=1").stdout
    assert "in use" in invoke("cache", "--prune").stdout
    assert [path.name for path in (own_cache / "things").glob("[!.]*")] == ["held"]


@pytest.mark.engine
def test_broken_top_p_in_vllms_working_tree_is_caught_and_its_code_is_on_record(vllm_target):
    environment = vllm_target.partition("@")[2]
    installed = Base.of(Path(environment, "bin/python"), "vllm").package
    repository = Scratch("vllm", installed)
    repository.edit(
        "v1/sample/ops/topk_topp_sampler.py", "probs_sum <= 1 - p.", "probs_sum <= 0 * p."
    )
    flags = (
        "--repo=repo",
        f"--base-env={environment}",
        "--only=sampling",
        "--set=checks.shrink=1ms",
    )
    assert invoke("check", "--target=vllm@git:.", *SMALL, *flags).exit_code == 1
    result = stored()
    assert "which the filters leave out" in checks(result)["sampling", "vllm"].detail
    assert result.launches[0].commit == result.targets[0].commit == f"{repository.first}-dirty"
    assert "environments/vllm-git-" in result.launches[0].source


@pytest.mark.engine
def test_a_released_version_is_installed_and_run():
    assert invoke("run", "--target=transformers@5.1.0", *SMALL, "--repeats=1").exit_code == 0
    assert stored().launches[0].version == "5.1.0"
    done = invoke("run", "--target=transformers@5.999.0", *SMALL)
    assert done.exit_code == 2
    assert "Cannot install transformers==5.999.0" in done.stderr


def test_each_ref_keeps_compiler_caches_of_its_own(clone, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", "/shared")
    clone.edit("__init__.py", "merged", "fused")
    old, new, again = (worker_variables(t, {}) for t in locate(clone, "HEAD", ".", "HEAD"))
    for name in ("VLLM_CACHE_ROOT", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"):
        assert again[name] == old[name] != new[name]
