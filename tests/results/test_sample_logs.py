"""Logs that lm-evaluation-harness 0.4.13 wrote, of SmolLM2-135M and its copy in 3 bits.

The questions are 40 of `facts`. The accuracies here are those that the tool itself printed.
"""

import gzip
import json

import pytest

from support import ROOT, invoke, junit, stored, write_rows


def logs(task):
    return [ROOT / f"tests/data/lm-eval/{task}-{model}.jsonl.gz" for model in ("original", "3-bit")]


def rows_of(path):
    return list(map(json.loads, gzip.decompress(path.read_bytes()).splitlines()))


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("facts", {"exact_match,whole": (0.675, 0.025), "exact_match,first-word": (0.65, 0.025)}),
        ("pick", {"acc": (0.95, 0.5), "acc_norm": (0.9, 0.5)}),
    ],
)
def test_each_filter_and_metric_is_a_case(task, expected):
    done = invoke("import", *logs(task), "--output=r.json")
    assert (done.exit_code, stored().summary.warnings) == (0, [])
    assert {row.case: (row.baseline, row.candidate) for row in stored().summary.quality} == expected


@pytest.mark.parametrize(
    ("order", "flags", "verdict"),
    [(1, [], "worse"), (-1, [], "better"), (1, ["--set=quality.max_accuracy_loss=60%"], "same")],
)
def test_compare_gates_on_a_loss(order, flags, verdict):
    old, new = logs("facts")[::order]
    done = invoke("compare", f"--baseline={old}", f"--candidate={new}", "--output=r.json", *flags)
    assert {row.verdict for row in stored().summary.quality} == {verdict}
    assert (done.exit_code, len(junit("failure"))) == ((1, 2) if verdict == "worse" else (0, 0))


@pytest.mark.parametrize(
    ("task", "right", "code"), [("pick", 20, 4), ("pick", 36, 0), ("facts", 0, 4)]
)
def test_a_baseline_that_only_guesses_is_no_pass(task, right, code):
    rows = rows_of(logs(task)[0])
    marked = [row | dict.fromkeys(row["metrics"], float(row["doc_id"] < right)) for row in rows]
    log = write_rows("a.jsonl", marked)
    done = invoke("compare", f"--baseline={log}", f"--candidate={log}", "--output=r.json")
    assert (done.exit_code, "not shown to beat guessing" in done.stdout) == (code, bool(code))
    assert done.stdout.startswith("INCONCLUSIVE" if code else "PASS")


def test_questions_are_paired_by_their_id_and_what_is_left_out_is_said():
    rows = rows_of(old := logs("pick")[0])
    rows[5]["prompt_hash"] = "other"
    done = invoke("import", old, write_rows("b.jsonl", rows[:1:-1]), "--output=r.json")
    assert [(each.questions, each.flips) for each in stored().accuracies] == [(38, [])] * 2
    assert "no loss shown (it could show 18 points)" in done.stdout
    assert "Left out 2 questions" in done.stderr
    assert "other prompts for 1 question," in done.stderr


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda rows: [row | {"doc_hash": "x"} for row in rows], "hold other questions"),
        (lambda rows: [*rows, rows[0] | {"acc": 0.0}], "line 41: document 0 comes a second time"),
        (lambda rows: [row | {"acc": 0.3, "acc_norm": 2} for row in rows], "share no metric"),
        (lambda rows: [rows[0], {"results": {}}], "line 2: not a sample"),
    ],
)
def test_logs_that_cannot_be_paired_are_refused(change, words):
    old = logs("pick")[0]
    done = invoke("import", old, write_rows("b.jsonl", change(rows_of(old))))
    assert (done.exit_code, words in done.stderr) == (2, True)
    assert "read in pairs" in invoke("import", old).stderr
