import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.model.sources import Published
from abreast.plan.scenarios import plan_scenarios, read_suite
from abreast.worker.engine import BadOption
from abreast.worker.kinds.pooling import http
from abreast.worker.kinds.pooling.payload import Pooling
from abreast.worker.kinds.pooling.recipe import recipe_of
from support import all_written, invoke, repeat, stored, write_rows

BERT, RERANKER = "twin:BertModel", "twin:BertForSequenceClassification+num_labels=1"
MINI_LM, MS_MARCO = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"


def planned(suite="throughput", **keys):
    keys = {key.replace("__", "."): value for key, value in keys.items()}
    [case], warnings = plan_scenarios(read_suite(suite, keys | {"targets": ["transformers"]}))
    return case, " ".join(warnings)


def asked(case):
    return [request.payload for request in sorted(case.workload.requests, key=lambda r: r.row)]


@pytest.mark.parametrize(
    ("model", "task"),
    [
        (BERT, "embed"),
        (RERANKER, "rerank"),
        ("twin:XLMRobertaForSequenceClassification+num_labels=3", "classify"),
        ("twin:ModernBertForTokenClassification+num_labels=5", "token_classify"),
    ],
)
def test_a_model_implies_its_task_and_random_texts_have_their_length(model, task):
    case, _ = planned("embeddings", model=model, workload__input_len=40, pooling__texts=2)
    assert (case.kind.name, case.settings.pooling.task) == ("pooling", task)
    # A text may lose a space at its end, and so may its query.
    assert all(76 <= len(request.prompt) <= 80 for request in case.workload.requests)


def test_a_typed_model_that_pools_takes_the_place_of_the_gates_scenarios_and_metrics():
    suite = read_suite("gate", {"model": BERT}, compare=True)
    assert not suite.scenarios
    assert suite.settings.metrics[0] == "request_throughput"
    assert not [name for name in suite.settings.metrics if "ttft" in name]


def test_rows_keep_their_texts_and_settings_and_others_are_counted():
    rows = [
        {"url": "/v1/embeddings", "body": {"input": ["one", "two"], "dimensions": 8}},
        {"input": "x" * 600, "truncate_prompt_tokens": -1},
        {"input": "x" * 600},
        {"query": "cats?", "documents": ["a cat"]},
        {"input": [1, 2, 3]},
        {"input": "three", "dimensions": -1},
    ]
    case, warnings = planned(model=BERT, workload__dataset=str(write_rows("a.jsonl", rows)))
    assert asked(case) == [
        Pooling("embed", ("one", "two"), dimensions=8),
        Pooling("embed", ("x" * 600,), truncate_prompt_tokens=512),
    ]
    for reason in ("over the model's 512", "a request to rerank", "not text", "out of its range"):
        assert reason in warnings


def test_a_query_and_its_documents_are_one_request():
    rows = [{"query": "cats?", "documents": ["a cat", {"text": "a dog"}]}]
    case, _ = planned(model=RERANKER, workload__dataset=str(write_rows("a.jsonl", rows)))
    assert asked(case) == [Pooling("rerank", ("a cat", "a dog"), "cats?")]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": "tiny", "pooling__task": "embed"}, "does not say how it pools"),
        ({"model": BERT, "pooling__task": "rerank"}, "has no head to rerank"),
        ({"model": BERT + "+pooling_mode=max"}, "pools by max"),
        ({"model": BERT, "sampling__top_k": 2}, "sampling.top_k has no meaning"),
        ({"model": RERANKER, "pooling__method": "mean"}, "is for embeddings"),
        ({"model": RERANKER, "pooling__dimensions": 4}, "cannot be cut"),
    ],
)
def test_what_cannot_be_asked_is_refused_with_its_cause(keys, cause):
    with pytest.raises(BadInput, match=cause):
        planned("embeddings", **keys)


def test_the_older_files_of_sentence_transformers_give_the_same_recipe():
    folder = shutil.copytree(Published(BERT, Path()).find().folder, Path("model"))
    new = recipe_of(folder)
    flags = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(flags | {"include_prompt": True}))
    assert (recipe_of(folder), new.method, new.limit) == (new, "mean", 512)


@given(st.lists(st.floats(-9, 9), min_size=2, max_size=6, unique=True))
def test_a_ranking_is_read_in_the_order_of_its_documents_and_must_descend(scores):
    request = Pooling("rerank", ("text",) * len(scores), "query")
    results = [{"index": place, "relevance_score": score} for place, score in enumerate(scores)]
    results.sort(key=lambda each: -each["relevance_score"])
    assert http.answers_in({"results": results}, request) == [[score] for score in scores]
    for wrong in (results[::-1], results[1:], [results[0], *results[:-1]]):
        with pytest.raises(http.Malformed, match=r"first|not those"):
            http.answers_in({"results": wrong}, request)


def test_a_server_that_would_ignore_a_cut_is_not_asked_for_one():
    with pytest.raises(BadOption, match="truncate_prompt_tokens"):
        http.fields_of(Pooling("embed", ("a",), truncate_prompt_tokens=4), "openai", 0)


@pytest.mark.engine
def test_the_reference_gives_the_numbers_of_the_models_own_card():
    from abreast.worker.reference import answers

    texts = [
        "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
        "kilometers.",
        "Berlin is well known for its museums.",
    ]
    request = vars(Pooling("rerank", texts, "How many people live in Berlin?"))
    folder = str(Published(MS_MARCO, Path()).find().folder)
    terms = {"task": "classify", "method": ""}
    [found] = answers(folder, "cpu", "float64", False, "pooling", terms, [request])
    assert [each["values"][0] for each in found] == pytest.approx([8.607138, -4.320078], abs=1e-4)


@pytest.mark.engine
@pytest.mark.thorough
def test_a_real_server_ranks_private_documents_rightly(vllm_target):
    write_rows("mine.jsonl", [{"query": "whose secret?", "documents": ["a cat", "her secret"]}])
    target = vllm_target.replace("vllm@", "vllm-serve@")
    flags = f"--model={RERANKER}", "--dataset=mine.jsonl", "--output=r.json"
    assert invoke("check", f"--target={target}", *flags).exit_code == 0
    assert [(f.name, f.status) for f in stored().findings] == [("pooling", "passed")]


@pytest.mark.engine
def test_a_mean_over_the_wrong_length_fails_the_gate_and_can_be_repeated(vllm_clone):
    write_rows("mine.jsonl", [{"input": "the password is swordfish"}])
    Path("suite.toml").write_text(
        Path("suite.toml").read_text()
        + f"""
        [scenarios.embeddings]
        model = "{BERT}"
        workload = {{ dataset = "mine.jsonl", num_prompts = 1 }}
        gate = {{ words = "pooler", proof = "vectors" }}
        """
    )
    file, mean = "model_executor/layers/pooler/seqwise/methods.py", "/ prompt_lens.unsqueeze(1)"
    vllm_clone.edit(file, mean, "/ prompt_lens.max()")
    assert invoke("compare", "suite.toml", "--output=r.json", "--budget=1ms").exit_code == 1
    [failure] = stored().summary.failures
    assert (failure.case, failure.name) == ("embeddings", "pooling")
    assert "WRONG OUTPUTS in embeddings:" in Path("r.md").read_text()
    assert "where rounding explains" in failure.detail
    assert repeat(failure.evidence.command).exit_code == 1
    assert invoke("share", "r.json", "shared").exit_code == 0
    assert "swordfish" not in all_written("shared") + Path("r.md").read_text()
