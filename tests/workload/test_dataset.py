import gzip
import hashlib
import json
import tracemalloc
from pathlib import Path

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.system import json_rows as reader
from abreast.workload.dataset import Dataset
from abreast.workload.description import describe
from abreast.workload.prompts import Prompt
from support import invoke, write_rows


def said(*pairs, role="role", content="content"):
    return [{role: who, content: what} for who, what in pairs]


def sharegpt(*pairs):
    return {"conversations": said(*pairs, role="from", content="value")}


def prompts(path):
    return [prompt for _, prompt in Dataset(Path(path)).prompts()]


HELLO = (("user", "hi"),)


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"prompt": "hi"}, Prompt("hi")),
        ({"Prompt ": "hi", "OUTPUT_TOKENS": "7"}, Prompt("hi", None, 7)),
        ({"prompt": "hi", "messages": None, "output_tokens": 7.0}, Prompt("hi", None, 7)),
        ({"turns": ["hi", "and then?"]}, Prompt(HELLO)),
        ({"messages": said(("user", [{"type": "text", "text": "hi"}]))}, Prompt(HELLO)),
        ({"messages": said(("user", "hi"), ("assistant", "yo"))}, Prompt(HELLO, "yo")),
        (sharegpt(("human", "hi"), ("gpt", "yo"), ("human", "more")), Prompt(HELLO, "yo")),
        (sharegpt(("gpt", "cut off"), ("human", "hi"), ("human", "hm")), Prompt(HELLO)),
        (sharegpt(("system", "s"), ("human", "hi")), Prompt((("system", "s"), *HELLO))),
        ({"instruction": "hi", "input": "", "output": "yo"}, Prompt(HELLO, "yo")),
        ({"instruction": "Add.", "input": "2, 5"}, Prompt((("user", "Add.\n\n2, 5"),))),
        ({"question": "hi", "answer": "yo"}, Prompt("hi", "yo")),
        ({"custom_id": "a", "body": {"prompt": "hi", "max_tokens": 7}}, Prompt("hi", None, 7)),
        ({"text": "hi", "max_tokens": 9, "max_completion_tokens": 7}, Prompt("hi", None, 7)),
    ],
)
def test_layouts(row, prompt):
    assert [each._replace(logged=None) for each in prompts(write_rows("rows", [row]))] == [prompt]


scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
)
field_names = st.sampled_from(
    [
        "prompt",
        "messages",
        "turns",
        "conversations",
        "role",
        "content",
        "output_tokens",
        "text",
        "instruction",
        "input",
        "body",
        "tools",
        "tool_calls",
        "timestamp",
        "temperature",
        "logprobs",
        "response_format",
    ]
)
anything = st.recursive(
    scalars | st.just("user"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(field_names, inner, max_size=3),
    max_leaves=8,
)


@given(anything)
def test_any_row_is_a_prompt_or_has_a_reason(row):
    try:
        outcome = prompts(write_rows("rows.jsonl", [row]))[0].content
    except BadInput as reason:
        outcome = str(reason)
    assert outcome


@given(
    rows=st.lists(st.dictionaries(st.text(max_size=3), anything, min_size=1), max_size=4),
    layout=st.sampled_from(["lines", "array", "pretty array", "pretty objects"]),
    ascii_only=st.booleans(),
    chunk=st.integers(1, 40),
)
def test_rows_come_back_wherever_the_reads_end(monkeypatch, rows, layout, ascii_only, chunk):
    monkeypatch.setattr(reader, "_CHUNK", chunk)
    how = {"ensure_ascii": ascii_only, "indent": 1 if "pretty" in layout else None}
    parts = [rows] if "array" in layout else rows
    Path("rows").write_text("\n".join(json.dumps(part, **how) for part in parts), "utf-8")
    assert [row for _, row in reader.json_rows(Path("rows"))] == rows


ROWS = [{"prompt": "naïve\u2028東京\r\n🎉", "output_tokens": 3}, {"turns": ["two,] three"]}]
CLEAN = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "\n \n\n").encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace("\n", "\n\ufeff").encode(),
        CLEAN.replace("\n", ",\n").encode(),
        f"```json\n{CLEAN}```".encode(),
        ("# exported today\n" + CLEAN + "// the end\n").encode(),
        gzip.compress(CLEAN.encode("utf-16")),
        json.dumps(ROWS, indent=2, sort_keys=True).encode(),
    ],
    ids=range(12),
)
def test_every_way_of_saving_a_file_gives_the_same_requests(saved):
    Path("saved.txt").write_bytes(saved)
    assert describe(Path("saved.txt")) == describe(write_rows("clean.jsonl", ROWS))


def test_the_digest_follows_the_requests():
    other = [ROWS[0] | {"output_tokens": 4}, ROWS[1]]
    assert describe(write_rows("a", ROWS))["digest"] != describe(write_rows("b", other))["digest"]


def test_the_command_counts_skipped_rows_by_reason(abreast):
    rows = [{"prompt": "ok"}, {"prompt": " "}, {"words": "x"}, {"prompt": "x", "output_tokens": 0}]
    with write_rows("d", [*rows, {"prompt": "\ud83d"}, [1, 2]]).open("a") as file:
        file.write('{"prompt": "cut off\n{"prompt": "ok again"}\n')
    facts = json.loads(abreast("dataset", "d", "--json").stdout)
    assert (facts["format"], facts["requests"], facts["skipped"]) == ("jsonl", 2, 6)
    assert "not valid JSON: 1" in abreast("dataset", "d").stdout


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (b'prompt,output_tokens\n"To be,5\nOr not,6\n', "line 2: not valid CSV"),
        (b'prompt\n"To be\nHe said "no" twice\n', "line 2: not valid CSV"),
        (b"prompt\toutput_tokens\nhi\t1.000\n", "may or may not be in thousands"),
        (b"prompt,output_tokens\nHello, you,5\n", "more cells than the header"),
        (b'{"frage": "hi"}', "among frage; name theirs with --prompt-column"),
        (b"PAR1 and no more", "is damaged"),
        (b'[\n{"prompt": "a"},\n{"prompt": oops}\n]', "line 3"),
        (b'[{"prompt": "a"},', "line 1: not valid JSON .*premature EOF"),
        (b"[" * 100_000, "nested too deeply"),
        ('{"prompt": "café"}'.encode("cp1252"), "save it as UTF-8"),
        (gzip.compress(b'{"prompt": "a"}\n' * 99)[:-12], "damaged gzip"),
        (gzip.compress(b'{"prompt": "' + b"a" * 17_000_000), "16,000,000"),
    ],
    ids=range(13),
)
def test_a_bad_file_gets_a_sentence(content, words):
    Path("bad").write_bytes(content)
    with pytest.raises(BadInput, match=words):
        describe(Path("bad"))


def test_a_large_array_is_streamed():
    Path("big").write_text(json.dumps([sharegpt(("human", "word " * 2000))] * 2000))  # 20 MB
    tracemalloc.start()
    facts = describe(Path("big"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (facts["format"], facts["requests"]) == ("sharegpt", 2000)
    assert peak < 5_000_000


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.txt", "Well, then;\n\nText\n", [("Well, then;", None), ("Text", None)]),
        ("a.csv", 'prompt\nWell, then\n"So, now" \n', [("Well, then", None), ("So, now ", None)]),
        ("a.csv", "Question,Output tokens\na,5\n", [("a", 5)]),
        ("a.csv", 'prompt,output_tokens\na,"1,500"\nb,8\n', [("a", 1500), ("b", 8)]),
        ("a.csv", "prompt;output_tokens\na;3.000\nb;2.000\n", [("a", 3000), ("b", 2000)]),
        ("a.csv", "prompt,output_tokens\na,3.000\nb,2.000\n", [("a", 3), ("b", 2)]),
        ("a.csv", "prompt,output_tokens\na,3.000\nb,20\n", [("a", 3000), ("b", 20)]),
    ],
)
def test_lines_and_tables_give_whole_prompts_and_their_lengths(name, text, expected):
    Path(name).write_text(text)
    assert [(each.content, each.output_tokens) for each in prompts(name)] == expected


def test_parquet_gives_the_same_requests_as_json():
    rows = [{"messages": said(("user", "hi")), "max_tokens": 4}, {"prompt": "yo"}]
    pandas.DataFrame(rows).to_parquet("rows.parquet")
    assert prompts("rows.parquet") == prompts(write_rows("rows.jsonl", rows))


def test_the_command_takes_a_column_and_shows_lengths_first_rows_and_unused_fields():
    Path("a.csv").write_text("Frage,max_tokens,Rating\nWieso?,5,good\nWarum nicht?,9,\n")
    assert "--prompt-column" in invoke("dataset", "a.csv").stderr
    assert "did you mean 'frage'" in invoke("dataset", "a.csv", "--prompt-column=frag").stderr
    facts = json.loads(invoke("dataset", "a.csv", "--prompt-column=Frage", "--json").stdout)
    assert facts["unused"] == {"Rating": 1}
    assert facts["lengths"]["prompt_characters"].items() >= {"least": 6, "most": 12}.items()
    shown = invoke("dataset", "a.csv", "--prompt-column=Frage").stdout
    assert all(words in shown for words in ("Warum nicht?", "Rating (1 row)", "output tokens"))


def test_a_plain_rows_digest_is_the_released_one():
    released = hashlib.sha256(b'["hi", null, 7]').hexdigest()
    assert describe(write_rows("a", [{"prompt": "hi", "output_tokens": 7}]))["digest"] == released
