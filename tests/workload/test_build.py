import json
import shutil
import statistics
from pathlib import Path

import pytest

from abreast.errors import BadInput, ModelUnfit
from abreast.model.checkpoint import find_checkpoint
from abreast.model.tokenizer import Tokenizer
from abreast.suite.settings import WorkloadSettings
from abreast.system.paths import shipped_datasets
from abreast.workload import sample
from abreast.workload.build import build_workload
from support import write_rows


@pytest.fixture
def build(tiny):
    def build(rows=None, allow_fewer=False, checkpoint=tiny, **settings):
        path = write_rows("d.jsonl", rows) if rows else None
        wanted = WorkloadSettings(dataset=str(path or "random"), **settings)
        return build_workload(wanted, path, checkpoint, allow_fewer=allow_fewer)

    return build


def numbered(count):
    return [{"prompt": f"prompt {number}"} for number in range(count)]


@pytest.mark.parametrize("rows", [None, numbered(50)])
def test_the_seed_decides_the_workload(build, rows):
    first, again, other = (build(rows, seed=seed)[0] for seed in (1, 1, 2))
    assert first == again
    assert first.digest != other.digest
    assert len({request.seed for request in first.requests}) == 16


def test_synthetic_prompts_have_the_length_asked_and_no_special_token(build):
    workload, _ = build(num_prompts=50, input_len=200, output_len=7)
    assert {(len(r.prompt), r.max_tokens) for r in workload.requests} == {(200, 7)}
    ids = {token for request in workload.requests for token in request.prompt}
    assert ids == set(range(2, 512))


def test_a_huge_workload_is_refused(build):
    with pytest.raises(BadInput, match="20,000,000"):
        build(num_prompts=100_000, input_len=4000)


def test_output_lengths_come_from_the_flag_the_row_the_reply_or_the_default(build):
    chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "eleven long"}]
    rows = [{"messages": chat, "output_tokens": 5}, {"messages": chat}, {"prompt": "hi"}]

    def lengths(**settings):
        return sorted(r.max_tokens for r in build(rows, num_prompts=3, **settings)[0].requests)

    assert lengths() == [5, 11, 128]
    assert lengths(output_len=9, output_scale=0.5) == [9, 9, 9]
    assert lengths(output_scale=0.1) == [1, 1, 13]


def test_filtered_rows_are_counted_with_their_reasons(build):
    rows = [*numbered(3), {"prompt": "x" * 99}, {"prompt": "x", "output_tokens": 9000}, {"a": 1}]
    workload, [warning] = build(rows, num_prompts=2, max_input_len=50)
    assert workload.filtered == {
        "prompt over workload.max_input_len = 50": 1,
        "prompt and output over the model's 8,192-token context": 1,
        "no field that holds a prompt": 1,
    }
    assert "Filtered 3 of 6 rows" in warning
    assert "first on line 4" in warning


def test_a_short_dataset_is_never_padded(build):
    with pytest.raises(BadInput, match="pass --num-prompts 5"):
        build(numbered(5), num_prompts=6)
    workload, [warning] = build(numbered(5), num_prompts=6, allow_fewer=True)
    assert len({request.prompt.tobytes() for request in workload.requests}) == 5
    assert "5 of the 6" in warning


def test_repeats_within_a_dataset_are_pointed_out(build):
    _, [warning] = build(numbered(2) * 2, num_prompts=4)
    assert "2 of the 4 prompts" in warning


def test_a_file_larger_than_the_first_draw_gives_the_same_sample(build, monkeypatch):
    rows = [{"prompt": "x" * 99}] * 200 + numbered(10)
    whole, _ = build(rows, num_prompts=4, max_input_len=50)
    monkeypatch.setattr(sample, "FIRST_DRAW", 1)
    assert build(rows, num_prompts=4, max_input_len=50)[0].requests == whole.requests


def model_with(tiny, template):
    shutil.copytree(tiny.folder, "model")
    Path("model/chat_template.jinja").write_text(template)
    return find_checkpoint("model", Path())


def test_chats_get_the_template_and_prompts_do_not(build, tiny):
    model = model_with(
        tiny, "{{ bos_token }}{% generation %}[{{ messages[0].content }}]{% endgeneration %}"
    )
    encode = Tokenizer(model).encode

    def ids(row, **settings):
        return list(build([row], num_prompts=1, checkpoint=model, **settings)[0].requests[0].prompt)

    assert ids({"turns": ["hi"]}) == [0, *encode("[hi]")]
    assert ids({"turns": ["hi"]}, chat_template=False) == ids({"prompt": "hi"}) == encode("hi")


def test_a_chat_that_the_template_refuses_is_filtered(build, tiny):
    model = model_with(tiny, "{{ raise_exception('roles must alternate') }}")
    with pytest.raises(ModelUnfit, match="refused by the model's chat template: 1"):
        build([{"turns": ["hi"]}], checkpoint=model)


def test_the_chat_set_is_varied_and_long_tailed():
    rows = [json.loads(line) for line in shipped_datasets()["chat"].read_bytes().splitlines()]
    prompts = [row["messages"][-1]["content"] for row in rows]
    assert len(set(prompts)) == len(rows) >= 100
    assert len({row["category"] for row in rows}) >= 12
    for lengths in ([len(prompt) for prompt in prompts], [row["output_tokens"] for row in rows]):
        assert statistics.mean(lengths) > statistics.median(lengths)
        assert max(lengths) > 4 * statistics.median(lengths)
