import compileall
import os
import venv
from functools import cache
from pathlib import Path

import hypothesis
import psutil
import pytest

from abreast.model.checkpoint import find_checkpoint
from abreast.private.vault import SECRETS
from abreast.targets import locate
from abreast.worker.registry import spec_of
from repositories import Scratch
from support import invoke
from toy_engine import make_base, make_toy

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[
        hypothesis.HealthCheck.function_scoped_fixture,
        hypothesis.HealthCheck.too_slow,
    ],
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _fake_engine_installed(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "fake_engine.py").symlink_to(Path(__file__).with_name("fake_engine.py"))
    compileall.compile_dir(site, quiet=1)  # or each of a thousand workers might compile it
    info = site / "fake_engine-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: fake_engine\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[abreast.engines]\nfake = fake_engine:FakeEngine\n")
    # In an environment with no packages, each of a thousand workers starts a sixth sooner.
    venv.create(bare := tmp_path_factory.mktemp("bare"), symlinks=True)
    (site / "psutil").symlink_to(Path(psutil.__file__).parent)
    find = locate._find_interpreter

    def interpreter(target, folder):
        is_fake = (target.engine, target.where) == ("fake", None)
        return bare / "bin/python" if is_fake else find(target, folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(locate, "_find_interpreter", interpreter)
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        patch.delenv("PYTEST_XDIST_WORKER", raising=False)  # or a child's benchmarks switch off
        # The same cases and no warnings on every machine.
        patch.setattr("abreast.system.machine.gpus", list)
        patch.setattr("abreast.gate.spare_core.load_on_our_cores", lambda _: 0)
        patch.setattr("abreast.recording.recording.interference", list)
        patch.setattr("abreast.commands.calibrate_gate.interference", list)
        yield


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _no_secret_of_another_test():
    SECRETS.clear()


@pytest.fixture(autouse=True)
def _on_a_fresh_runner(tmp_path_factory, monkeypatch):
    folder = cache(lambda: tmp_path_factory.mktemp("noise"))
    monkeypatch.setattr("abreast.gate.noise_memory._folder", folder)


@pytest.fixture
def _few_steps_suffice(monkeypatch):
    """And two launches, since a fake engine has no second mode."""
    monkeypatch.setattr("abreast.stats.sequential.LEAST_STEPS", 0)
    monkeypatch.setattr("abreast.stats.sequential.LEAST_CALM_STEPS", 0)
    monkeypatch.setattr("abreast.stats.sequential.FIRST_LOOK", 2)


@pytest.fixture(scope="session")
def tiny():
    return find_checkpoint("tiny", Path())


@pytest.fixture(scope="session")
def vllm_target():
    if not (environment := os.environ.get("ABREAST_TEST_VLLM")):
        reason = "set ABREAST_TEST_VLLM to an environment with vLLM, as `nox -s tests` does"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return f"vllm@{environment}"


@pytest.fixture
def vllm_clone(vllm_target):
    """A repository of vLLM's Python files, and suite.toml, which gates it on one small scenario."""
    environment = Path(vllm_target.partition("@")[2])
    Path("suite.toml").write_text(
        f"""
        model = "tiny"
        margin = "10%"
        workload = {{ num_prompts = 2, input_len = 8, output_len = 4 }}
        gate = {{ fail_fast = true, remember = false }}
        git = {{ repo = "repo", base_env = '{environment}' }}
        checks.only = []
        [scenarios.decoding]
        """
    )
    return Scratch("vllm", next(environment.glob("lib/*/site-packages/vllm")))


@pytest.fixture(scope="session")
def newest_vllm(vllm_target):
    """The official release, emulated. It runs wherever the build for a CPU does."""
    last = f"{spec_of('vllm').tested[-1]}.0"
    return f"vllm@{os.environ.get('ABREAST_TEST_NEWEST_VLLM', last)}"


@pytest.fixture(params=["vllm_target", "newest_vllm"])
def any_vllm(request):
    """One with the V1 model runner, and one with V2."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def abreast():
    return invoke


@pytest.fixture(autouse=True)
def _plots_only_where_asked(request, monkeypatch):
    if not any(map(request.node.get_closest_marker, ("plots", "engine"))):
        monkeypatch.setattr(
            "abreast.report.plots.canvas.png", lambda *_, **__: b"abreast-report: not drawn"
        )


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "abreast"


@pytest.fixture(scope="session")
def toy_home(tmp_path_factory):
    """The toy's base environment and cache, so that its unchanged side is laid out only once."""
    return make_base(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def toy(monkeypatch, toy_home, _few_steps_suffice):
    return make_toy(monkeypatch, toy_home)
