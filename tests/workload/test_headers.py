"""What is taken for a header, a title, a comment or a prompt."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.suite.settings import WorkloadSettings
from abreast.workload.dataset import Dataset
from support import write_rows


def prompts(name, text=None, **settings):
    if text is not None:
        Path(name).write_text(text)
    return [each.content for _, each in Dataset(Path(name), WorkloadSettings(**settings)).prompts()]


@pytest.mark.parametrize(
    "rows",
    [
        "1,text,Why is the sea salty?\n2,text,List two birds\n",
        "a,image,Why is the sea salty?\nb,text,List two birds\n",
        "a,prompt,Why is the sea salty?\n\nb,question,List two birds\n",
    ],
)
def test_a_row_of_data_is_never_the_header(rows):
    text = f"key,kind,message\n{rows}"
    with pytest.raises(BadInput, match="among key, kind, message; name theirs with --prompt-col"):
        prompts("a.csv", text)
    assert prompts("a.csv", prompt_column="message") == ["Why is the sea salty?", "List two birds"]


@pytest.mark.parametrize("text", ["1,text,Hello\n2,image,Bye\n", "a,text,Hello\nb,text,Bye\n"])
def test_a_table_with_no_header_is_refused(text):
    with pytest.raises(BadInput, match="has no header"):
        prompts("a.csv", text)


PROSE = [
    "Given a name, text, and date, make a label.",
    "Sort by length, input, or colour",
    "Hello, who is there?",
    "Mend this:",
    '{"b": 2,}',
    "Question",
    "[INST] Count to three",
    '"Quoted" words; then more',
]


@given(st.permutations(PROSE).filter(lambda lines: lines[0] != "Question"))
def test_a_list_of_prompts_gives_each_line(lines):
    assert prompts("a.txt", "\n".join(lines)) == lines


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "prompt,max_tokens\n# from last week\nOne,4\n// so far,\nTwo,5\n"),
        ("a.csv", "# from last week, or so\nprompt,max_tokens\nOne,4\nTwo,5\n"),
        ("a.csv", "# prompt,max_tokens\nOne,4\nTwo,5\n"),
        ("a.csv", "Prompt\nExported by,Ops\n\nid,prompt,n\n1,One,4\n2,Two,5\n"),
        ("a.csv", "My list\nprompt\nOne\n# so far\nTwo\n"),
        ("a.csv", "#,prompt\n#1,One\n#N/A,Two\n"),
        ("a.csv", "prompt,How good was it?\nOne,good\nTwo,bad\n"),
        ("a.txt", "# from last week\nOne\n// so far\nTwo\n"),
        ("a.txt", "My list\n\nprompt;n\nOne;4\nTwo;5\n"),
        ("a.json", '["One", "Two"]'),
        ("a.json", 'My list\n```json\n[\n  // the first\n  "One",\n  "Two"\n]\n```\n'),
        ("a.txt", 'My list\n{"prompt": "One"}\n{"prompt": "Two"}\n'),
    ],
)
def test_titles_and_comments_are_no_prompts(name, text):
    assert prompts(name, text) == ["One", "Two"]


def test_a_whole_row_that_starts_like_a_comment_is_asked_about():
    with pytest.raises(BadInput, match="line 2 may be a comment or a row"):
        prompts("a.csv", "prompt,max_tokens\n# A heading,4\n")
    assert prompts("a.csv", 'prompt,max_tokens\n"# A heading",4\n') == ["# A heading"]


def test_quotes_between_tabs_are_text_unless_they_enclose_a_cell():
    text = 'prompt\tn\n"Veni" means what?\t8\n"a\tb"\t4\n"Open\t2\nLast\t1\n'
    assert prompts("a.tsv", text) == ['"Veni" means what?', "a\tb", '"Open', "Last"]


@pytest.mark.parametrize(
    "row",
    [
        {"url": "/v1/embeddings", "body": {"input": "a cat"}},
        {"endpoint": "http://127.0.0.1/v2/rerank", "text": "a cat"},
        {"input": "a cat", "encoding_format": "float"},
        {"query": "a cat", "documents": ["a dog"]},
    ],
)
def test_a_request_for_vectors_or_scores_is_not_sent_as_a_prompt(row):
    with pytest.raises(BadInput, match="a request that generates no text"):
        prompts(write_rows("a.jsonl", [row]))
    page = {"text": "a page", "url": "https://example.org/images/cat"}
    assert prompts(write_rows("a.jsonl", [row, page])) == ["a page"]


def test_a_file_whose_lines_are_mostly_not_json_is_refused():
    text = '{"prompt": "a",}\n{"prompt": "b",}\n' + json.dumps({"prompt": "c"})
    with pytest.raises(BadInput, match="not valid JSON: 2, first on line 1"):
        prompts("a.jsonl", text)


@pytest.mark.parametrize("padding", range(2))
def test_a_refusal_of_an_array_names_the_cause_and_quotes_nothing(padding):
    with pytest.raises(BadInput, match=r"line 1: not valid JSON \(parse error: [a-zA-Z ]+\); corr"):
        prompts("a.json", f'["{"ü" * 40}{"u" * padding}",]')


def test_a_quote_that_is_open_above_many_long_prompts_is_text():
    lines = ["Read on", '"Once', *(f"{n} " + "word " * 1500 for n in range(30))]
    limit = csv.field_size_limit(2**17)  # as a new process has it
    try:
        assert prompts("a.txt", "\n".join(lines)) == lines
    finally:
        csv.field_size_limit(limit)


def test_a_header_that_comes_again_in_another_spelling_is_no_row():
    assert prompts("a.csv", "prompt,my_id\nOne,x\nPrompt,My ID\nTwo,y\n") == ["One", "Two"]
