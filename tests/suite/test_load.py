from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.suite.load import load_suite
from abreast.system.dotted import flatten, nest, parse_value
from abreast.system.paths import shipped_suites
from abreast.targets.syntax import parse_targets
from abreast.worker.registry import shipped_engines


def load(text, overrides=None, **how):
    Path("mine.toml").write_text(text)
    return load_suite("mine.toml", overrides or {}, **how)


@pytest.mark.parametrize("name", shipped_suites())
@pytest.mark.parametrize("cuda", [False, True])
def test_shipped_suites_load(name, cuda):
    settings = load_suite(name, {}, cuda=cuda).settings
    assert settings.description
    assert {target.engine for target in parse_targets(settings.targets)} <= set(shipped_engines())


def test_latency_has_the_defaults_of_vllm_bench():
    workload = load_suite("latency", {}).settings.workload
    assert (workload.input_len, workload.output_len, workload.num_prompts) == (32, 128, 8)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[workload]\nnum_promts = 3", ["workload.num_promts", "'workload.num_prompts'?"]),
        ("modle = 'tiny'", ["'modle'", "'model'?"]),
        ("temperature = 0.5", ["'sampling.temperature'?"]),
        ("[worklod]\nseed = 1", ["'workload.seed'?"]),
        ("[matrx]\n'workload.seed' = [1]", ["'matrix.workload.seed'?"]),
        ("metrics = ['output_thruput']", ["metrics", "'output_throughput'?"]),
        ("[workload]\nnum_prompts = 'many'", ["workload.num_prompts = 'many'", "integer"]),
        ("[workload]\nnum_prompts = true", ["workload.num_prompts", "integer"]),
        ("[workload]\nnum_prompts = 0", ["greater than or equal to 1"]),
        ("[sampling]\ntop_p = nan", ["sampling.top_p"]),
        ("[sampling]\ntemperature = inf", ["sampling.temperature", "finite"]),
        ("[sampling]\ntop_k = '3'", ["sampling.top_k = '3'", "integer"]),
        ("[sampling]\nn = 999", ["sampling.n", "256"]),
        ("sampling = 3", ["[sampling]"]),
        ("budget = 'soon'", ["budget", '"5m"']),
        ("margin = 3", ["margin", '"3%"']),
        ("[measure]\nmemory_limit = 8", ["memory_limit", '"8GiB"']),
        ("description = 2026-01-01", ["description", "quotes"]),
        ("workload = 3", ["[workload]"]),
        ("[options]\nmax_num_seqs = 3", ["options.max_num_seqs", "[options.vllm]"]),
        ("[matrix]\n'workload.sed' = [1]", ["[matrix]", "'workload.seed'?"]),
        ("[matrix]\n'workload.seed' = 1", ["list"]),
        ("[matrix]\n'workload.seed' = [1, 'x']", ["workload.seed = 'x'"]),
        ("[matrix]\n'workload.seed' = [1, 1]", ["twice"]),
        ("[matrix]\nmargin = ['1%']", ["whole run"]),
        ("[cuda]\nworkload.sed = 1", ["[cuda]", "'workload.seed'?"]),
        ("model = ", ["TOML", "line 1"]),
        ("a = " + "[" * 5000, ["TOML"]),
        ("#" * 1_000_001, ["1 MB"]),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "",
)
def test_a_mistake_names_the_file_the_key_and_the_fix(text, words):
    with pytest.raises(BadInput) as refusal:
        load(text + "\n")
    for word in ["mine.toml", *words]:
        assert word in str(refusal.value)


def test_a_mistake_on_the_command_line_is_not_blamed_on_the_file():
    with pytest.raises(BadInput, match=r"^command line.*'sampling\.temperature'\?"):
        load("", {"sampling.temprature": 1.0})


def test_an_unknown_suite_gets_the_nearest_name():
    with pytest.raises(BadInput, match="'throughput'"):
        load_suite("thruput", {})


MATRIX = "[matrix]\nworkload.num_prompts = [1, 8]\n'options.vllm.max_num_seqs' = [2, 4]\n"


def test_a_matrix_gives_every_combination():
    cases = load(MATRIX).cases
    assert [case.name for case in cases] == [
        f"num_prompts={prompts},max_num_seqs={seqs}" for prompts in (1, 8) for seqs in (2, 4)
    ]
    assert cases[2].settings.workload.num_prompts == 8
    assert cases[2].settings.options == {"vllm": {"max_num_seqs": 2}}


def test_a_value_on_the_command_line_pins_its_axis():
    cases = load(MATRIX, {"workload.num_prompts": 5}).cases
    assert [case.settings.workload.num_prompts for case in cases] == [5, 5]


def test_a_huge_matrix_is_refused():
    values = list(range(1, 101))
    with pytest.raises(BadInput, match="1,000,000 cases"):
        load(
            "[matrix.workload]\n"
            + "".join(f"{key} = {values}\n" for key in ("seed", "input_len", "output_len"))
        )


def test_the_cuda_table_lies_between_the_file_and_the_command_line():
    text = "workload.seed = 1\n[cuda]\nworkload.seed = 2"
    assert load(text).settings.workload.seed == 1
    assert load(text, cuda=True).settings.workload.seed == 2
    assert load(text, {"workload.seed": 3}, cuda=True).settings.workload.seed == 3


def test_another_dataset_keeps_its_own_lengths():
    mine = {"workload.dataset": "mine.jsonl"}
    assert load_suite("throughput", mine).settings.workload.output_scale == 1
    assert load_suite("latency", mine).settings.workload.input_len is None


def test_input_len_alone_means_random_prompts():
    assert load_suite("throughput", {"workload.input_len": 9}).settings.workload.dataset == "random"


def test_quantities():
    settings = load("budget='1.5m'\nmargin='2 %'\nmeasure.memory_limit='2GiB'").settings
    assert (settings.budget, settings.margin, settings.measure.memory_limit) == (90, 0.02, 2**31)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_suite_saved_on_windows_is_the_same_suite(encoding):
    text = "description = 'naïve'\n" + MATRIX
    Path("saved.toml").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_suite("saved.toml", {}).cases == load(text).cases


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("3", 3),
        ("0.5", 0.5),
        ("False", False),
        ("[1, 'a']", [1, "a"]),
        ("'3'", "3"),
        ("ngram", "ngram"),
        ("2026-01-01", "2026-01-01"),
        ("1\nother = 2", "1\nother = 2"),
        ('{"mode": 0}', {"mode": 0}),
    ],
)
def test_values_are_toml_or_json_else_text(text, value):
    assert parse_value(text) == value


names = st.text("abc", min_size=1, max_size=2)
tables = st.recursive(
    st.integers(), lambda inner: st.dictionaries(names, inner, min_size=1, max_size=2), max_leaves=6
)


@given(st.dictionaries(names, tables, max_size=3))
def test_nest_undoes_flatten(table):
    assert nest(flatten(table)) == table


keys = st.sampled_from(
    ["model", "targets", "workload", "workload.seed", "options", "options.a.b", "matrix", "budget"]
)
values = st.text(max_size=8) | st.sampled_from(["[]", "{}", "[{}]", "[[1]]", "-1", "inf", "{a={}}"])


@given(st.sampled_from(["", "matrix."]), keys, values)
def test_any_setting_loads_or_is_refused_in_a_sentence(prefix, key, text):
    try:
        outcome = load_suite("latency", {prefix + key: parse_value(text)}).cases
    except BadInput as refusal:
        outcome = str(refusal).startswith("command line")
    assert outcome


def test_a_scenario_with_no_keys_is_kept():
    Path("suite.toml").write_text("[scenarios.chat]\n[scenarios.other]\nmargin = '10%'\n")
    scenarios = load_suite("suite.toml", {}).scenarios
    assert [(case.name, case.is_main) for case in scenarios] == [("chat", True), ("other", False)]
