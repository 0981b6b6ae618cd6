"""What is fetched from the hub for a plan."""

import pytest

from abreast.errors import BadInput
from abreast.plan.scenarios import plan_scenarios
from abreast.suite.load import load_suite


@pytest.fixture
def fetched(tiny, monkeypatch):
    calls = []

    def download(name, **named):
        calls.append((named["revision"], "*.safetensors" in named["allow_patterns"]))
        return tiny.folder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return calls


def planned(*targets, **settings):
    return plan_scenarios(
        load_suite("gate", {"model": "a/b", "targets": list(targets), **settings})
    )


def test_dummy_weights_are_neither_fetched_nor_judged_by(fetched):
    [case], warnings = planned("vllm@a,load_format=dummy", "vllm@b,load_format=dummy")
    assert not case.settings.checks.reference
    assert "the weights are random" in warnings[0]
    planned("vllm,load_format=dummy", "transformers")
    assert fetched == [(None, False), (None, True)]


def test_a_revision_is_fetched_for_all_targets(fetched):
    planned("vllm", revision="v2")
    planned("vllm,revision=v3", "transformers")
    assert fetched == [("v2", True), ("v3", True)]
    with pytest.raises(BadInput, match="v2 and v3 are two revisions"):
        planned("vllm,revision=v3", revision="v2")
    with pytest.raises(BadInput, match="has no revisions"):
        planned("vllm", model="tiny", revision="v2")
