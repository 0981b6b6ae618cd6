import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from abreast.errors import BadInput
from abreast.system.cache import cache_dir, made_once
from abreast.targets.git import Repository
from abreast.targets.locate import Locator
from abreast.targets.overlay import Base
from abreast.targets.process import worker_variables
from abreast.targets.releases import nearest_release, untested
from abreast.targets.syntax import parse_targets
from abreast.worker.registry import EngineSpec, spec_of
from repositories import Scratch
from support import SMALL, checks, invoke, run, stored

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
    return locator.locate(parse_targets([f"vllm@git:{ref}" for ref in refs]))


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
    with pytest.raises(BadInput, match=r"such as csrc/kernel.cpp.*pass --build"):
        locate(clone, "HEAD", ".")


def test_sides_that_differ_alike_from_their_base_are_built_if_that_is_asked(clone):
    clone.edit("../csrc/kernel.cpp", "fast", "faster")
    clone.commit()
    locator = Locator(repo=clone.root, base_env="base", build="cp csrc/kernel.cpp vllm/_C.so")
    sides = locator.locate(parse_targets(["vllm@git:HEAD", "vllm@git:."]))
    assert [next(side.home.rglob("_C.so")).read_text() for side in sides] == ["// faster"] * 2


def test_sglangs_rust_counts_as_compiled(clone):
    (installed := next(Path("base").glob("lib/*/site-packages")) / "sglang").mkdir()
    (installed / "__init__.py").touch()
    clone.edit("../python/sglang/__init__.py", "", "")
    clone.commit()
    clone.edit("../rust/router.rs", "", "// new")
    sides = parse_targets(["sglang-serve@git:HEAD", "sglang-serve@git:."])
    with pytest.raises(BadInput, match=r"such as rust/router.rs.*pass --build"):
        Locator(repo=clone.root, base_env="base").locate(sides)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--target=vllm@git:nowhere", "--repo=repo"], "has no commit 'nowhere'"),
        (["--target=vllm@git:--all", "--repo=repo"], "has no commit '--all'"),
        (["--target=vllm@git:HEAD", "--repo=base"], "name a clone with --repo"),
        (["--target=builtin@git:HEAD", "--repo=repo"], "has no harness/abreast/"),
        (["--target=builtin@1.0"], "transformers, vllm, vllm-serve can be installed by version"),
    ],
)
@pytest.mark.usefixtures("clone")
def test_a_target_that_cannot_be_had_gets_a_sentence(arguments, words):
    done = invoke("run", *SMALL, *arguments)
    assert done.exit_code == 2
    assert words in done.stderr


def test_a_folder_is_made_once_by_overlapping_runs_and_pruned_only_when_free(own_cache):
    script = (
        "import time; from abreast.system.cache import made_once\n"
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
    for name in ("VLLM_CACHE_ROOT", "TORCHINDUCTOR_CACHE_DIR"):
        assert again[name] == old[name] != new[name]
    assert old["TRITON_CACHE_DIR"] == new["TRITON_CACHE_DIR"]


@pytest.mark.parametrize("engine", ["vllm", "vllm-serve"])
@pytest.mark.parametrize("users", ["", "/large-disk"])
def test_each_environment_keeps_a_vllm_cache_of_its_own(engine, users, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", users)
    for name in ("old", "new"):
        Path(name, "bin").mkdir(parents=True)
        Path(name, "bin/python").symlink_to(sys.executable)
    texts = [f"{engine}@{name}" for name in ("old", "new", "old")]
    targets = Locator().locate(parse_targets(texts))
    old, new, again = (worker_variables(target, {})["VLLM_CACHE_ROOT"] for target in targets)
    assert again == old != new
    assert old.startswith(users or str(cache_dir()))


def test_an_environment_runs_where_no_cache_can_be_made(own_cache, monkeypatch):
    monkeypatch.delenv("VLLM_CACHE_ROOT", raising=False)
    own_cache.parent.touch()
    [target] = Locator().locate(parse_targets([f"vllm@{sys.executable}"]))
    assert "VLLM_CACHE_ROOT" not in worker_variables(target, {})


def test_a_pull_request_off_main_borrows_the_binaries_of_the_clones_own_environment(clone):
    Path("base").rename(clone.root / ".venv")
    (clone.root / ".git/info").mkdir(exist_ok=True)
    (clone.root / ".git/info/exclude").write_text(".venv")
    clone.edit("../csrc/kernel.cpp", "fast", "as on main")
    clone.commit()
    clone.edit("../rust/main.rs", "", "// never runs")
    clone.edit("__init__.py", "merged", "proposed")
    locator = Locator(repo=clone.root)
    sides = locator.locate(parse_targets(["vllm@git:main", "vllm@git:."]))
    assert all("_C.so" in imported(side.python) for side in sides)
    assert "so both run the base environment's binaries. Those are of v1.2.3" in locator.warnings[0]
    locator.locate(parse_targets(["vllm@git:."]))  # as the command that repeats a failure does
    with pytest.raises(BadInput, match="not those of v1"):
        locator.locate(parse_targets(["vllm@git:.", "vllm@repo/.venv"]))


@pytest.mark.parametrize(
    ("tag", "release"), [("v1.3.0rc1", "1.2.3"), ("v1.2.4", "1.2.4"), ("v0.33.1rc0", "0.33.0")]
)
def test_the_base_of_a_commit_on_main_is_a_release_and_not_a_candidate(clone, tag, release):
    commit = clone.commit()
    clone.git("tag", tag)
    assert nearest_release(Repository(clone.root), "vllm", commit, spec_of("vllm")) == release


def test_a_later_release_than_any_tested_gets_a_warning(monkeypatch):
    monkeypatch.setattr("abreast.targets.releases.spec_of", lambda _: EngineSpec(tested=("0.9",)))
    assert "fake 1.0 is newer than 0.9" in run("fake", flags=["--repeats=1"]).stderr
    assert not untested("fake", "0.9.7+cpu") + untested("fake", "dev") + untested("fake", None)


def test_in_a_git_hook_the_repository_that_is_named_is_used_and_the_hooks_is_not(
    clone, monkeypatch
):
    before = clone.fingerprint()
    (other := Path("other").absolute()).mkdir()
    (other / "file").touch()
    with monkeypatch.context() as hook:
        hook.setenv("GIT_DIR", str(clone.root / ".git"))
        hook.setenv("GIT_INDEX_FILE", str(clone.root / ".git/index"))
        Repository.create(other).run("add", "--all")
    assert Repository(other).run("ls-files") == "file"
    assert clone.fingerprint() == before
