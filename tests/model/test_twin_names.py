import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.errors import ModelUnfit
from abreast.model.twins.names import Twin, as_part, tables
from support import SMALL, invoke

KEYS = st.from_regex(r"[a-z_]{1,12}", fullmatch=True)
VALUES = st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.sampled_from([None, "sigmoid"])


@given(st.dictionaries(KEYS, VALUES, max_size=4), st.sampled_from(["gptq", "native-ops"]))
def test_a_name_holds_all_of_a_twin(keys, trait):
    twin = Twin("Qwen3ForCausalLM").but(trait, *(as_part(*each) for each in keys.items()))
    assert Twin.parse(str(twin)) == twin
    assert twin.keys == keys


@given(st.text(max_size=30))
def test_any_text_is_a_name_or_is_refused(text):
    try:
        assert str(Twin.parse(f"twin:{text}")) == f"twin:{text}"
    except ModelUnfit as error:
        refusal = str(error)
    else:
        return
    assert "trait" in refusal or "write it like" in refusal


def test_options_go_to_the_engine_and_not_into_the_configuration():
    twin = Twin.parse("twin:A+gptq+no-prefix-cache+option.block_size=64+bias=true")
    assert (twin.keys, twin.format) == ({"bias": True}, "gptq")
    wanted = {"dtype": "bfloat16", "enable_prefix_caching": False, "block_size": 64}
    assert twin.options_for("vllm") == wanted
    assert twin.options_for("transformers") == {"block_size": 64}


def test_the_panel_is_made_of_names():
    assert [str(Twin.parse(name)) for name in tables()["panel"]] == tables()["panel"]


@pytest.mark.parametrize(
    ("command", "model", "words"),
    [
        ("run", "twin:", "write it like twin:Qwen3ForCausalLM"),
        ("run", "twin:../x", "write it like twin:Qwen3ForCausalLM"),
        ("run", "twin:LlamaForCausalLM+yran", "did you mean 'yarn'?"),
        ("run", "twin:qwen3moeforcasuallm", "did you mean 'Qwen3MoeForCausalLM'?"),
        ("run", "twin:each", "only `abreast check architectures` takes twin:each"),
    ],
)
def test_a_wrong_name_gets_a_sentence(command, model, words):
    done = invoke(command, *SMALL, "--target=fake", f"--model={model}")
    assert done.exit_code == 2
    assert words in " ".join(done.output.split())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--target=fake"], "has no registry of architectures"),
        (["--target=fake", "--model=tiny"], "runs alone, and on twins"),
        (["--target=fake", "--baseline=earlier.json"], "take no stored result"),
    ],
)
def test_the_suite_of_twins_refuses_what_it_cannot_do(flags, words):
    done = invoke("check", "architectures", "--output=r.json", *flags)
    assert done.exit_code == 2
    assert words in " ".join(done.output.split())
