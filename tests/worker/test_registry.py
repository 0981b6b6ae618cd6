"""A new engine is one file, and a new sampling setting one declaration."""

from dataclasses import dataclass

import pytest

from abreast.targets.locate import engine_of
from abreast.worker import registry
from abreast.worker.engine import FEATURES, Request
from repositories import Scratch

ADAPTER = """
import not_installed_anywhere

SPEC = EngineSpec(adapter="Mine", package="mine", sources="src/mine", release="mine-engine")
"""


@pytest.fixture
def adapters(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_ADAPTERS", tmp_path)
    registry._shipped.cache_clear()
    yield tmp_path
    registry._shipped.cache_clear()


def test_a_file_with_a_spec_is_an_engine_and_is_read_without_being_imported(adapters):
    (adapters / "mine.py").write_text(ADAPTER)
    (adapters / "helpers.py").write_text("OTHER = 1")
    assert list(registry.shipped_engines()) == ["mine"]
    assert registry.spec_of("mine").release == "mine-engine"
    assert engine_of(Scratch("src/mine").root) == "mine"


@dataclass(frozen=True, kw_only=True)
class LaterRequest(Request):
    typical_p: float = 1.0


def test_a_later_setting_reaches_an_engine_only_when_it_is_set_and_no_old_engine_claims_it():
    unset, old = (
        LaterRequest(id=0, prompt=[1], max_tokens=4),
        Request(id=0, prompt=[1], max_tokens=4),
    )
    assert (unset.changed(), unset.sampling()) == (old.changed(), old.sampling())
    asked = LaterRequest(id=0, prompt=[1], max_tokens=4, typical_p=0.5)
    assert asked.sampling()["typical_p"] == 0.5
    assert asked.needs() - FEATURES == {"typical_p"}
