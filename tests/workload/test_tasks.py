import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.workload.questions import Question
from abreast.workload.tasks import is_right, read_task
from support import write_rows

WORKED = "She has 2 * 600 = <<2*600=1200>>1200 beads.\n#### 1,200"
words = st.text("ab é水,\"'?", min_size=1).map(lambda text: f"x{text}x")


def read(path, shots=0, most=None):
    return read_task(str(path), Path(), shots, most)


@given(st.lists(st.tuples(words, words), min_size=1, max_size=5))
def test_each_layout_gives_the_same_questions(pairs):
    rows = [{"Question": question, "answer": answer} for question, answer in pairs]
    Path("t.json").write_text(json.dumps(rows, indent=2), "utf-8-sig")
    with Path("t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("input", "target"), *pairs])
    for path in (write_rows("t.jsonl", rows), "t.json", "t.csv"):
        assert read(path).questions == [Question(q, a, (a,)) for q, a in pairs]


def test_the_first_rows_are_shown_with_their_working_and_never_asked():
    rows = [{"question": f"Q{n}?", "answer": WORKED} for n in range(5)]
    task = read(write_rows("t.jsonl", rows), shots=1, most=2)
    assert [each.text for each in task.questions] == ["Q1?", "Q2?"]
    assert (
        task.prompt(task.questions[0])
        == f"Question: Q0?\nAnswer: {WORKED}\n\nQuestion: Q1?\nAnswer:"
    )
    assert task.reply(" 3\n#### 4\n\nQuestion: 5") == "3\n#### 4"


ARC = [{"text": "red", "label": "1"}, {"text": "blue", "label": "2"}]


@pytest.mark.parametrize(
    "row",
    [
        {"choices": ["red", "blue"], "answer": 1},
        {"choices": ["red", "blue"], "answer": "1"},
        {"choices": ["red", "blue"], "answer": 1.0},
        {"choices": ["red", "blue"], "answer": 2},
        {"choices": ["red", "blue"], "answer": "(b)"},
        {"options": '["red", "blue"]', "answer": "Blue"},
        {"options": {"A": "red", "B": "blue"}, "answer": "B"},
        {"choices": {"text": ["red", "blue"], "label": ["1", "2"]}, "answerKey": "2"},
        {"question": {"stem": "Which?", "choices": ARC}, "answerKey": "2"},
        {"endings": ["red", "blue"], "label": "1"},
        {"A": "red", "B": "blue", "answer": "B"},
        {"option1": "red", "option2": "blue", "answer": "2"},
        {"Choice A": "red", "Choice B": "blue", "target": "blue"},
    ],
)
def test_choices_are_asked_with_letters_in_any_layout(row):
    task = read(write_rows("t.jsonl", [{"question": "Which?"} | row]))
    assert task.questions == [("Which?\nA. red\nB. blue", "B", ("B",), 2)]
    assert (task.warnings, task.chance) == ([], 0.5)


def test_a_table_has_a_column_for_each_choice():
    Path("t.csv").write_text("question,A,B,C,answer\nWhich?,red,blue,,A\nAnd?,up,down,out,C\n")
    assert [(each.text, each.worked) for each in read("t.csv").questions] == [
        ("Which?\nA. red\nB. blue", "A"),
        ("And?\nA. up\nB. down\nC. out", "C"),
    ]


def test_the_answers_of_a_file_are_all_read_one_way():
    rows = [{"question": "?", "choices": ["1", "0"], "answer": "0"}]
    rows += [{"question": "?", "choices": ["up", "down"], "answer": "1"}]
    assert [each.worked for each in read(write_rows("t.jsonl", rows)).questions] == ["A", "B"]
    rows = [{"question": "?", "choices": ["1", "0"], "answer": 0}]
    assert read(write_rows("t.jsonl", rows)).questions[0].worked == "A"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"choices": ["B", "A"], "answer": "A"}, "may be a choice's text or its label"),
        ({"choices": ["1", "0"], "answer": "0"}, "text or its place from 0"),
        ({"choices": ["red", "blue"], "answer": "green"}, "line 1: the answer is none of the"),
        ({"choices": "red or blue", "answer": "red"}, "choices that cannot be read"),
    ],
)
def test_an_answer_that_names_no_one_choice_is_refused(row, message):
    with pytest.raises(BadInput, match=message):
        read(write_rows("t.jsonl", [{"question": "Which?"} | row]))


@pytest.mark.parametrize(
    ("row", "text", "answer"),
    [
        (
            {"question": "Who?", "context": "Bo ran.", "answers": {"text": ["Bo"]}},
            "Bo ran.\n\nWho?",
            "Bo",
        ),
        ({"input": "2, 5", "instruction": "Add.", "output": "7"}, "Add.\n\n2, 5", "7"),
        (
            {"question": "Did Bo?", "passage": "Bo ran.", "answer": True},
            "Bo ran.\n\nDid Bo?",
            "yes",
        ),
    ],
)
def test_a_question_comes_with_its_context_and_instruction(row, text, answer):
    task = read(write_rows("t.jsonl", [row | {"hint": "none"}]))
    assert task.questions[0][:2] == (text, answer)
    assert task.warnings == ["These fields of t.jsonl were left unused: hint."]


def test_a_choice_is_right_by_its_letter_alone():
    right, wrong = ["A", "a", "(A)", "A. iron", "A)\nB"], ["B. a", "A metal", "iron", ""]
    assert [
        reply for reply in right + wrong if is_right(Question("", "", ("A",), 4), reply)
    ] == right


@pytest.mark.parametrize(
    ("accepted", "right", "wrong"),
    [
        (
            ["1,200"],
            ["So 2 * 600 = $1200.", "#### 1200.0, not 7", "1,200"],
            ["1200 or 7", "12000", ""],
        ),
        (["-3"], ["5 - 8 = -3"], ["3", "8-3"]),
        (["3"], ["8-3"], ["-3", "0.3"]),
        (["7", "seven"], ["Seven.", "7 days"], ["seventy"]),
        (["Pacific Ocean"], ["the pacific ocean.\nMore"], ["Pacific", "not the Pacific Ocean"]),
        (["A"], ["a", "A."], ["B", "the"]),
    ],
)
def test_marking(accepted, right, wrong):
    question = Question("", "", tuple(accepted))
    assert [reply for reply in right + wrong if is_right(question, reply)] == right


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"question": "a", "answer": "b"}, {"question": "c"}], "line 2 is not a question"),
        ([{"question": "a", "answer": "b"}], "lower quality.shots"),
        ([], "has 0 question"),
    ],
)
def test_an_unfit_file_is_refused(rows, message):
    with pytest.raises(BadInput, match=message):
        read(write_rows("t.jsonl", rows), shots=1)


def test_each_shipped_question_is_distinct_and_its_own_answer_is_right():
    questions = read("facts", shots=3).questions
    assert len({each.text for each in questions}) == 300
    assert all(is_right(each, each.worked) for each in questions)


def test_a_line_that_is_not_json_is_refused_as_such():
    Path("t.jsonl").write_text('{"question": "a", "answer": "b"}\n{"question": "c",}\n')
    with pytest.raises(BadInput, match=r"line 2 is no question \(not valid JSON"):
        read("t.jsonl")
