"""A user's own text stays in the local result, whatever goes wrong."""

import json
import re
from pathlib import Path

import pytest

from abreast import api
from abreast.model.tokenizer import Tokenizer
from abreast.report import FORMATS
from support import UNJUDGED, all_written, invoke, repeat, stored, write_rows
from timed_server import TimedServer

pytestmark = pytest.mark.usefixtures("_few_steps_suffice")

MARK = "zqxjkvbw"
MINE = ("--model=tiny", "--dataset=mine.jsonl", "--output-len=12", "--output=r.json")
FAKE = "fake,virtual=true"


@pytest.fixture(autouse=True)
def traces(tiny):
    """The mark, and its ids as any list would spell them."""
    write_rows("mine.jsonl", [{"prompt": f"{n} {MARK} {MARK}" + " a" * n} for n in range(3)])
    ids = Tokenizer(tiny).encode(f"{MARK} {MARK}", special_tokens=False)
    return re.compile(MARK + "|" + r"\W+".join(map(str, ids[1:6])))


def all_that_leaves(done):
    """What a command printed, its reports in every format, and the folder that is uploaded."""
    reports = [Path(f"r.{suffix}") for suffix in ("md", "xml")]
    texts = [done.output, *(path.read_text() for path in reports if path.exists())]
    if Path("r.json").exists():
        assert invoke("share", "r.json", "upload").exit_code == 0
        for format in FORMATS:
            whole, shared = (
                invoke("report", path, f"--format={format}").output
                for path in ("r.json", "upload/r.json")
            )
            assert whole == shared
            texts.append(whole)
        texts += [all_written("upload"), json.dumps(api.load("r.json").summary)]
    return "".join(texts)


def compare(baseline, candidate, *flags):
    sides = (f"--baseline={baseline}", f"--candidate={candidate}")
    return invoke("compare", *sides, *MINE, *UNJUDGED, "--set=gate.block=1ms", *flags)


def says(tiny, text):
    """Through a file, since a target's options are in every report."""
    path = Path(f"says-{len(list(Path().glob('says-*')))}")
    path.write_text(json.dumps(Tokenizer(tiny).encode(text, special_tokens=False)))
    return f"says={path.name}"


@pytest.mark.parametrize("prompts", ["ids", "text"])
@pytest.mark.parametrize(("fault", "every"), [(400, 1), (500, 1), (500, 2), ("error", 2)])
def test_a_servers_error_is_quoted_only_in_the_log(traces, prompts, fault, every):
    with TimedServer() as old, TimedServer(fault=fault, every=every, quotes=True) as new:
        done = compare(old.target, f"{new.target},prompts={prompts}", "--budget=1ms")
    assert done.exit_code != 0
    assert not traces.search(all_that_leaves(done))
    assert traces.search(Path("r.logs/1-openai.log").read_text())


def test_so_is_an_engines_exception(traces):
    done = compare(FAKE, f"{FAKE},fault=quote-the-prompt")
    assert (done.exit_code, "ValueError in add_request" in done.output) == (1, True)
    assert not traces.search(all_that_leaves(done))
    assert traces.search(Path("r.logs/1-fake.log").read_text())


def test_a_failed_check_names_the_row_and_the_local_result_repeats_it(traces, tiny):
    length = len(Tokenizer(tiny).encode(f"2 {MARK} {MARK} a a"))
    target = f"--target=fake,on_prompts.{length}=9000,{says(tiny, MARK * 3)}"
    done = invoke("check", target, *MINE, "--only=workload", "--set=checks.reference=false")
    assert (done.exit_code, "(row 3), token 0" in done.stdout) == (1, True)
    assert not traces.search(all_that_leaves(done))
    [finding] = stored().findings
    assert traces.search(str(finding.evidence.probes))
    command = finding.evidence.command + " --output=again.json"
    again = repeat(command)
    assert (again.exit_code, traces.search(again.output)) == (1, None)
    assert "give the local result" in repeat(command.replace(" r.json", " upload/r.json")).output


def test_outputs_that_differ_or_lack_their_form_are_quoted_only_if_asked(traces, tiny):
    old, new = (f"{FAKE},{says(tiny, text * 3)}" for text in ('[{"a": 1, ', MARK))
    flags = ["--set=options.fake.features=['json_schema']", "--set=sampling.json_schema='{}'"]
    done = compare(old, new, *flags)
    assert (done.exit_code, "(row " in done.stdout.splitlines()[0]) == (1, True)
    assert not traces.search(all_that_leaves(done))
    assert traces.search(invoke("report", "r.json", "--share-prompts").output)
    assert traces.search(compare(old, new, *flags, "--set=share_prompts=true").stdout)


def test_a_quality_loss_names_the_rows(traces, tiny):
    rows = [{"question": f"{MARK} {n}?", "answer": "yes" if n else MARK} for n in range(40)]
    write_rows("mine.jsonl", rows)
    replies = (says(tiny, text + "\n" * 300) for text in (" yes", f" {MARK}"))
    old, new = (f"fake,features=['ignore_eos'],{reply}" for reply in replies)
    flags = ["--quality=mine.jsonl", "--model=tiny", "--output=r.json", *UNJUDGED]
    done = invoke("check", f"--target={new}", f"--baseline={old}", "--set=quality.shots=0", *flags)
    assert (done.exit_code, "a loss" in done.stdout) == (1, True)
    assert not traces.search(all_that_leaves(done))
    assert re.search(r"\| gained +\| 1 +\|", Path("r.md").read_text())
    assert MARK in stored().accuracies[0].flips[0].question


def test_a_table_with_no_header_is_refused_without_its_first_prompt():
    Path("mine.csv").write_text(f"{MARK}\nanother\n")
    done = compare(FAKE, FAKE, "--dataset=mine.csv")
    assert (done.exit_code, MARK in all_that_leaves(done)) == (2, False)


def test_a_shipped_workload_is_shared_whole_but_not_with_the_logs_of_a_private_run():
    sides = (FAKE, f"{FAKE},fault=wrong", "--dataset=chat", "--num-prompts=2")
    compare(*sides)
    invoke("share", "r.json", "first")
    assert Path("first/r.json").read_bytes() == Path("r.json").read_bytes()
    assert "Both wrote" in Path("first/r.md").read_text()
    compare(FAKE, FAKE)
    compare(*sides)
    invoke("share", "r.json", "second")
    assert (Path("first/r.logs").exists(), Path("second/r.logs").exists()) == (True, False)
    assert invoke("share", "r.json", "second").exit_code == 2


def test_a_released_result_of_ones_own_prompts_is_private_too(traces, tiny):
    compare(f"{FAKE},{says(tiny, 'other ' * 9)}", f"{FAKE},{says(tiny, MARK * 3)}")
    data = json.loads(Path("r.json").read_text()) | {"version": 2}
    del data["cases"][0]["workload"]["is_private"]
    Path("r.json").write_text(json.dumps(data))
    assert not traces.search(all_that_leaves(invoke("report", "r.json")))
