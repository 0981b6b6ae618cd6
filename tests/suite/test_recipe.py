from pathlib import Path

import pandas as pd
import pytest

from abreast.errors import BadInput
from abreast.suite.load import load_suite
from abreast.workload.tasks import read_task

RECIPE = """
name: small-h200
gpu: H200
nightly: true
vllm:
  model: tiny
  image: registry/vllm:nightly
  env: {VLLM_SOMETHING: 1}
  serve_args: >-
    --max-num-seqs 8
    --speculative-config {"method":"ngram"}
lm_eval:
  tasks:
    - {name: gsm8k, num_fewshot: 5}
    - {name: aime25}
bfcl: {test_categories: [multiple]}
vllm_bench:
  configs:
    - name: short
      backend: openai-chat
      input_len: 6
      output_len: 3
      num_prompts: [2, 4]
      max_concurrency: [1, 2]
      repetitions: 3
      args: {num_warmups: 8, --request-rate: 500}
    - {name: other, dataset: speed_bench, input_len: 6, output_len: 3, num_prompts: 1,
       max_concurrency: 1}
"""


def test_a_recipe_gives_its_loads_and_names_what_is_not_honoured():
    Path("r.yaml").write_text(RECIPE)
    suite = load_suite("r.yaml", {})
    loads = [
        (c.name, c.settings.workload.num_prompts, c.settings.workload.concurrency)
        for c in suite.cases
    ]
    assert loads == [("load=short-conc-1", 2, 1), ("load=short-conc-2", 4, 2)]
    settings = suite.settings
    assert (settings.workload.request_rate, settings.sampling.chat_messages) == (500, 1)
    assert (settings.sampling.temperature, settings.sampling.seeded) == (1, False)
    assert (settings.quality.task, settings.quality.shots) == ("gsm8k", 5)
    assert suite.notices == [
        "Not honoured in r.yaml: gpu, bfcl, vllm.image, vllm_bench.args.num_warmups, the load "
        "other, for its dataset or its backend, the task aime25."
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "its top level: should be a table"),
        ("vllm: [", "not valid YAML"),
        ("vllm: {}", "vllm.model: field required"),
        (RECIPE.replace("[2, 4]", "[2]"), "one num_prompts for each"),
    ],
)
def test_a_broken_recipe_is_refused(text, words):
    Path("r.yaml").write_text(text)
    with pytest.raises(BadInput, match=words):
        load_suite("r.yaml", {})


def test_gsm8k_shows_training_questions_and_asks_the_tests(monkeypatch, tmp_path):
    def download(_, name, repo_type):
        split = name.split("/")[1].partition("-")[0]
        rows = [{"question": f"{split} {n}?", "answer": f"So.\n#### {n}"} for n in range(3)]
        pd.DataFrame(rows).to_parquet(split)
        return split

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    task = read_task("gsm8k", Path(), shots=2)
    assert [shot.text for shot in task.shots] == ["train 0?", "train 1?"]
    assert [question.accepted for question in task.questions] == [("0",), ("1",), ("2",)]
