import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.workload.tasks import Question, is_right, read_task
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


def test_choices_get_letters():
    row = {"question": "Which?", "choices": ["red", "blue"], "answer": 1}
    assert read(write_rows("t.jsonl", [row])).questions == [
        ("Which?\nA. red\nB. blue", "B", ("B",))
    ]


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
