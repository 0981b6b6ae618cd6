import json
import shutil
from pathlib import Path

import pytest

from support import run, write_rows


@pytest.mark.parametrize(
    ("architecture", "code"),
    [
        ("BertForQuestionAnswering", 2),
        ("RobertaForMultipleChoice", 2),
        ("GPT2LMHeadModel", 0),
    ],
)
def test_a_model_that_generates_no_text_is_refused_before_an_engine_starts(
    tiny, architecture, code
):
    config = shutil.copytree(tiny.folder, Path("model")) / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"architectures": [architecture]})
    )
    done = run("fake", flags=["--model=model", "--repeats=1"])
    assert (done.exit_code, "generates no text" in done.stderr) == (code, bool(code))


def test_a_rows_format_beside_the_suites_pattern_is_refused():
    write_rows("rows.jsonl", [{"prompt": "Hello", "response_format": {"type": "json_object"}}])
    flags = "--dataset=rows.jsonl", "--num-prompts=1", "--set=sampling.regex=a+"
    done = run("fake", flags=flags)
    assert (done.exit_code, "does not go with sampling.regex" in done.stderr) == (2, True)
