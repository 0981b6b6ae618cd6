"""Where Python may write no bytecode, an engine is still compiled only once."""

import subprocess
import venv
from dataclasses import replace
from pathlib import Path

import pytest

from abreast.system.paths import site_packages
from abreast.targets.process import worker_variables
from abreast.targets.syntax import parse_targets


@pytest.fixture
def package(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.delenv("PYTHONPYCACHEPREFIX", raising=False)
    venv.create("env", symlinks=True)
    (folder := site_packages(Path("env")) / "vllm").mkdir()
    (folder / "__init__.py").touch()
    return folder


def import_the_engine():
    target = replace(*parse_targets(["vllm@env"]), python=Path("env/bin/python").absolute())
    subprocess.run(
        [target.python, "-c", "import vllm"], env=worker_variables(target, {}), check=True
    )


def test_it_goes_to_our_cache_and_not_to_the_environment(package, own_cache):
    import_the_engine()
    assert [file.parent.name for file in own_cache.rglob("vllm/*.pyc")] == ["vllm"]
    assert not list(Path("env").rglob("*.pyc"))


def test_a_compiled_environment_keeps_to_its_own(package, own_cache):
    (package / "__pycache__").mkdir()
    import_the_engine()
    assert not list(own_cache.rglob("*.pyc"))
