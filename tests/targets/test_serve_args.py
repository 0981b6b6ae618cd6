import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import BadInput
from abreast.system.dotted import nest
from abreast.system.text import command_line
from abreast.targets.serve_args import read_serve_args
from abreast.targets.syntax import parse_targets
from abreast.worker.http.flags import as_flags
from abreast.worker.registry import spec_of

VLLM = spec_of("vllm-serve")
OPTIONS = {"model": "org/m", "tensor_parallel_size": 2, "hf_overrides": '{"a":1}'}


@pytest.mark.parametrize(
    "line",
    [
        """org/m -tp 2 --hf-overrides '{"a":1}'""",
        """vllm serve org/m --tensor-parallel-size=2 --hf_overrides={"a":1}""",
        """$ vllm serve org/m \\ \r\n  -tp 2 \\\n  --hf-overrides "{\\"a\\":1}" # it's fast\n""",
        """nohup .venv/bin/vllm serve org/m -tp 2 --hf-overrides '{"a":1}' > log 2>&1 &""",
        """python3 -m vllm.entrypoints.api_server --model org/m -tp 2 --hf-overrides {"a":1}""",
        "org/m\u00a0-tp 2 --hf-overrides \u2018{\u201ca\u201d:1}\u2019",
    ],
)
def test_a_line_reads_the_same_however_it_was_pasted(line):
    assert read_serve_args(line, VLLM) == OPTIONS


def test_flags_of_every_shape_are_written_back():
    line = "A=1 vllm serve --no-x -O3 --names a b --lora c --lora d 0.5 --n -1 --s 0.90 -sc.k 3"
    options = nest(read_serve_args(line, VLLM))
    assert options.pop("env") == {"A": "1"}
    assert shlex.join(as_flags(options)) == (
        "--no-x -O3 --names a b --lora c --lora d 0.5 --n -1 --s 0.90 "
        """--speculative-config '{"k": 3}'"""
    )


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--x 'a", "never closed"),
        ("vllm serve $MODEL", "write out its value"),
        ("docker run vllm/vllm-openai --model m", "openai,command="),
    ],
)
def test_a_line_that_needs_a_shell_is_refused(line, words):
    with pytest.raises(BadInput, match=words):
        read_serve_args(line, VLLM)


VALUES = st.from_regex(r"[a-z0-9{\[][a-z0-9 .:,{}\"\\#]{0,8}", fullmatch=True)


@given(
    st.dictionaries(st.from_regex(r"--x[a-z-]{0,5}", fullmatch=True), st.lists(VALUES, max_size=3))
)
def test_the_server_gets_the_very_words(flags):
    words = [word for flag, values in flags.items() for word in (flag, *values)]
    assert as_flags(read_serve_args(shlex.join(words), VLLM)) == words


@given(st.lists(st.text("a-='\"\\ {}", max_size=8)))
def test_a_readable_command_splits_into_its_words(words):
    assert shlex.split(command_line(["--a=b c", *words])) == ["--a=b c", *words]


def test_a_command_in_a_target_is_quoted_as_a_person_would():
    assert command_line(["--target=openai,command='x y'"]) == """--target="openai,command='x y'\""""


def test_a_server_is_named_by_what_tells_it_from_the_others():
    texts = [f"llama-server@/opt/llama.cpp/build,np=4,model=/models/{kind}.gguf" for kind in "ab"]
    names = [target.name for target in parse_targets(texts)]
    assert names == ["llama-server,model=a.gguf", "llama-server,model=b.gguf"]
    twins = parse_targets(["vllm-serve@.venv"] * 2)
    assert [target.name for target in twins] == ["vllm-serve", "vllm-serve #2"]
