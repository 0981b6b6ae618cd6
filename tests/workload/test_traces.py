import gzip
import json
import statistics
from datetime import datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.plan.scenarios import plan_scenarios, read_suite
from abreast.suite.settings import WorkloadSettings
from abreast.worker.http.reply import DONE, Sample, events
from abreast.workload.build import arrival_times
from abreast.workload.columns import read_count
from abreast.workload.description import describe
from abreast.workload.numbers import read_number
from abreast.workload.traces import as_trace
from support import write_rows

AZURE = """TIMESTAMP,ContextTokens,GeneratedTokens
2023-02-01 23:59:59.5000000,1200,10
2023-02-02 00:00:01.2500000,30,4
"""
SPELLINGS = {
    "german": "Export\n\ntimestamp;context tokens;generated_tokens\n"
    "01.02.2023 23:59:59,5;1.200;10\n;;\n02.02.2023 00:00:01,25;30;4,0\n",
    "american": 'GeneratedTokens,"Timestamp",ContextTokens\n'
    '10,2/1/2023 11:59:59.5 PM,"1,200"\n4,2/2/2023 12:00:01.25 AM,30\n',
    "zones": "sep=\t\nTIMESTAMP\tContextTokens\tGeneratedTokens\n"
    "2023-02-02T01:59:59.5+02:00\t1 200\t10\n2023-02-02T00:00:01.25Z\t30\t4\n",
    "unix": "TIMESTAMP,ContextTokens,GeneratedTokens\n1675295999.5,1200,10\n1675296001.25,30,4\n",
    "json": '[{"Timestamp": "1 Feb 2023 23:59:59.5", "ContextTokens": 1200, "GeneratedTokens": 10},'
    '{"Timestamp": "2 Feb 2023 00:00:01.25", "ContextTokens": "30", "GeneratedTokens": 4}]',
}


def calls(content, unit=None):
    Path("trace").write_bytes(content if isinstance(content, bytes) else content.encode())
    return [
        call[:3] for _, call in as_trace(Path("trace"), WorkloadSettings(time_unit=unit)).calls()
    ]


def seconds(*times, unit=None):
    rows = "".join(f'"{time}",5,5\n' for time in times)
    return [at / 1e6 for at, *_ in calls(f"TIMESTAMP,ContextTokens,GeneratedTokens\n{rows}", unit)]


def workload(**keys):
    dotted = {f"workload.{key}": value for key, value in keys.items()}
    suite = read_suite("serving", {"model": "tiny", "workload.dataset": "trace"} | dotted)
    [case], warnings = plan_scenarios(suite)
    return case.workload, warnings


@pytest.mark.parametrize("text", [AZURE, *SPELLINGS.values()], ids=["plain", *SPELLINGS])
@pytest.mark.parametrize(
    "save", [str.encode, lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-16"))]
)
def test_a_trace_reads_the_same_however_it_was_saved(text, save):
    assert calls(save(text)) == [(0, 1200, 10), (1_750_000, 30, 4)]


def test_burstgpt_is_read_by_its_header_and_its_failed_requests_are_counted():
    header = "Timestamp,Session ID,Elapsed time,Model,Request tokens,Response tokens,Log Type\n"
    rows = "5,a,1,GPT-4,472,18,API log\n9,,0,GPT-4,7,0,API log\n45,b,2,ChatGPT,1087,230,API log\n"
    assert calls(header + rows) == [(0, 472, 18), (40_000_000, 1087, 230)]
    facts = describe(Path("trace"))
    assert (facts["format"], facts["requests"], facts["skipped"]) == ("burstgpt", 2, 1)


def test_times_that_a_spreadsheet_has_cut_to_minutes_and_seconds_are_refused():
    with pytest.raises(BadInput, match="neither a number nor a date"):
        calls("TIMESTAMP,ContextTokens,GeneratedTokens\n17:04.0,5,5\n")


def test_a_missing_column_is_named():
    with pytest.raises(BadInput, match="has no column generatedtokens"):
        calls("TIMESTAMP,ContextTokens\n5,5\n")


def test_a_title_above_json_lines_is_no_header():
    Path("a").write_text('# Prompt\n\n{"prompt": "Hi"}\n')
    assert describe(Path("a"))["format"] == "jsonl"


def test_a_replay_keeps_times_lengths_and_shared_blocks():
    rows = [(40, 1000, [7, 9]), (0, 1100, [7, 8, 3]), (50, 999_999, [1])]
    write_rows(
        "trace",
        [
            {"timestamp": t, "input_length": n, "output_length": 3, "hash_ids": h}
            for t, n, h in rows
        ],
    )
    replayed, warnings = workload(time_scale=0.5, input_scale=0.25)
    first, second = replayed.requests
    assert [(r.at_us, len(r.prompt), r.max_tokens) for r in (first, second)] == [
        (0, 275, 3),
        (20_000, 250, 3),
    ]
    assert first.prompt[:128] == second.prompt[:128]
    assert first.prompt[128:140] != second.prompt[128:140]
    assert any("over the model's 8,192-token context: 1" in warning for warning in warnings)


def test_prompts_may_come_as_csv():
    Path("a").write_text('My prompts\nID;Prompt;Output tokens\n1;"Hi; there\nyou";5\n')
    write_rows("b", [{"prompt": "Hi; there\nyou", "output_tokens": 5}])
    assert describe(Path("a"))["digest"] == describe(Path("b"))["digest"]


@given(
    st.datetimes(datetime(2000, 1, 1), datetime(2060, 1, 1)),
    st.timedeltas(timedelta(0), timedelta(hours=20)),
    st.sampled_from(
        [
            "%Y-%m-%dT%H:%M:%S.%fZ",
            "%d/%m/%Y %H:%M:%S,%f",
            "%m/%d/%Y %I:%M:%S.%f %p",
            "%d-%b-%Y %X.%f",
        ]
    ),
)
def test_the_gap_between_two_dates_is_read_in_any_spelling(start, gap, spelling):
    moments = (moment.strftime(spelling) for moment in (start, start + gap, start + 2 * gap))
    assert seconds(*moments) == [0, gap.total_seconds(), (2 * gap).total_seconds()]


@pytest.mark.parametrize(
    ("times", "gaps"),
    [
        ([0, 29_999.5, 45_000, 80_001], [0, 29_999.5, 45_000, 80_001]),
        ([1_700_000_000_000, 1_700_000_000_052], [0, 0.052]),
        ([1_700_000_000_000_000, 1_700_000_000_052_000], [0, 0.052]),
        ([45_000.25, 45_000.5], [0, 21_600]),
        (["23:59:58", "23:59:57", "00:00:01", "11:00:00", "22:00:00"], [0, -1, 3, 39602, 79202]),
    ],
)
def test_a_column_of_times_has_one_unit(times, gaps):
    assert seconds(*times) == gaps


def test_an_open_unit_is_refused_until_its_key_settles_it():
    with pytest.raises(BadInput, match=r"workload\.time_unit=s"):
        seconds(45_000, 45_020)
    assert seconds(45_000, 45_020, unit="s") == [0, 20]
    assert seconds(0, 500, unit="ms") == [0, 0.5]


def test_bailians_times_are_seconds_and_its_blocks_have_16_tokens():
    def row(at, chat, parent=-1):
        names = {"chat_id": chat, "parent_chat_id": parent, "hash_ids": [0, chat]}
        return names | {"timestamp": at, "input_length": 32, "output_length": 2}

    write_rows("trace", [row(1, 1), row(2.5, 2), row(4, 3, parent=1)])
    replayed, warnings = workload()
    first, second, third = replayed.requests
    assert (third.follows, third.pause.gap_us) == (0, 3_000_000)
    assert (first.prompt[:16], second.at_us) == (second.prompt[:16], 1_500_000)
    assert first.prompt[16:] != second.prompt[16:]
    assert any("read as seconds" in warning for warning in warnings)


@given(st.integers(0, 10**9), st.sampled_from(["", ",", ".", " ", "\xa0", "'"]))
def test_a_count_is_read_with_any_mark_for_thousands(count, mark):
    assert read_count(f"{count:,}".replace(",", mark), "") == count


@given(st.integers(-(10**10), 10**10), st.sampled_from([",.", ".,", " ,", "'."]), st.booleans())
def test_a_decimal_is_read_with_either_mark(hundredths, marks, grouped):
    text = f"{hundredths / 100:{',' * grouped}.2f}".translate(str.maketrans(",.", marks))
    assert read_number(text) == hundredths / 100


@pytest.mark.parametrize("text", ["123,456.", "+123.456,00", "1,23,456", "1,23456E+05"])
def test_a_spreadsheets_other_formats_are_read(text):
    assert read_number(text) == read_count(text, "") == 123_456


@pytest.mark.parametrize("text", ["1,23,4.5", "1.2.3", "1,5,", "nan", "1e400", "9" * 50 + ",5", ""])
def test_what_no_locale_writes_is_no_number(text):
    with pytest.raises(ValueError):  # noqa: PT011
        read_number(text)


@pytest.mark.parametrize(("burstiness", "variation"), [(1.0, 1), (0.25, 2), ("inf", 0)])
def test_arrivals_have_the_rate_and_the_burstiness_asked(burstiness, variation):
    times = arrival_times(20_000, WorkloadSettings(request_rate=50, burstiness=burstiness))
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert times[-1] == pytest.approx(400)
    assert statistics.pstdev(gaps) * 50 == pytest.approx(variation, abs=0.06)


def test_a_ramp_goes_from_one_rate_to_the_other():
    times = arrival_times(3, WorkloadSettings(request_rate=1, ramp_to=4, burstiness="inf"))
    assert times == pytest.approx([1, 1.4, 1.65])


@given(
    st.lists(st.text(st.characters(codec="utf-8")), max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sets(st.integers(0, 300)),
)
def test_events_survive_any_cuts_line_ends_and_comments(texts, end, cuts):
    frames = (f'data: {{"text":{end}data:{json.dumps(t, ensure_ascii=False)}}}' for t in texts)
    stream = f"{end}{end}: ping{end}".join(["\ufeff: hi", *frames, "data:[DONE]"]).encode()
    reads = [(0, stream[a:b]) for a, b in pairwise([0, *sorted(cuts), None])]
    assert [data for _, data in events(reads)] == [*({"text": text} for text in texts), DONE]


@given(st.lists(st.text(min_size=1, max_size=9), min_size=1, max_size=6), st.integers(2, 40))
def test_every_token_gets_a_time_between_the_first_chunks_and_the_lasts(pieces, total):
    stamps = list(range(len(pieces)))
    times = Sample(stamps, pieces).times(total)
    assert (len(times), times[0], times[-1], sorted(times)) == (total, 0, stamps[-1], times)
