"""The commands of docs/tasks/ run as they are written, but on small engines and models."""

import re
import shlex
from pathlib import Path

import pytest

from abreast.results import store
from repositories import Scratch
from support import ROOT, SMOLLM, invoke, stored

TASKS = ROOT / "docs/tasks"
SLOWDOWN = ("engine/samplers/vectorized.py", "1 - seq.params.top_p", "slowly(1 - seq.params.top_p)")
SLOWLY = "def slowly(value):\n    __import__('time').sleep(0.002)\n    return value\n\n\n"
# On a busy machine a narrow margin is seldom settled, and CI has no time for every scenario.
QUICK = ("--model=tiny", "--margin=50%", "--set=gate.block=0.3s")
ONE_SCENARIO = ("--scenario=top-k",)
FEW_QUESTIONS = ("--set=quality.questions=20", "--set=checks.only=[]")
FEW_TRIALS = ("--num-prompts=4", "--repeats=1", "--output=r.json")
# For each page: further flags, and each command's exit codes and some of its words.
EXPECTED = {
    "gate-a-pull-request": (QUICK, [({1}, "SLOWER in ")]),
    "prove-a-speed-up": (QUICK, [({0}, "The candidate is at least")]),
    "upgrade-vllm": ((*QUICK, *ONE_SCENARIO), [({0}, "PASS")]),
    # `tiny` can only guess, and some processors are far slower in bfloat16.
    "compare-precisions": ((*QUICK, *FEW_QUESTIONS), [({4, 1}, "not shown to beat guessing")]),
    "tune-a-deployment": (("--repeats=1",), [({0}, "Against the first")]),
    "replay-my-traffic": (
        (),
        [({0}, "a server: user"), ({0}, "100 output tokens, in 3 conv"), ({0}, "52.6% (52.6% in")],
    ),
    "find-the-commit": (QUICK, [({0}, "The first bad commit (slower in")]),
    "gate-a-model": (
        ("suite.toml", "--output=r.json"),
        [({1}, "GPT2MLP.forward (vllm/model_executor/models/gpt2")],
    ),
    "measure-embeddings": (FEW_TRIALS, [({0}, "as fast as transformers in request throughput")]),
    "measure-adapters": ((), [({0}, "8 of 8 outputs match the baseline's"), ({0}, "lora passed")]),
}
ONLY_IN_VLLM = ("gate-a-model", "measure-embeddings", "measure-adapters")
UNLIKE_ON_TINY = ("upgrade-vllm", "compare-precisions")  # in their verdicts
# Each takes 40 s or more, and its command has tests of its own.
LONG = ("prove-a-speed-up", "upgrade-vllm", "compare-precisions", "find-the-commit")


def blocks(page, language):
    text = (TASKS / f"{page}.md").read_text("utf-8").replace(SMOLLM, "tiny")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.S | re.M)


def on_builtin(text):
    return re.sub(r"\bvllm(-serve)?(@[\w.]+)?", "builtin", text)


def tables(output):
    """The first heading and the last of each."""
    headings = (line.split() for line in re.findall(r"^(.*)\n─", output, re.M))
    return {(each[0], each[-1]) for each in headings}


def follow(page, adapted=on_builtin):
    flags, outcomes = EXPECTED[page]
    steps = zip(blocks(page, "sh"), blocks(page, "text"), outcomes, strict=True)
    for command, shown, (codes, words) in steps:
        program, *arguments = shlex.split(adapted(command).replace("\\\n", ""))
        done = invoke(*arguments, *flags)
        assert (program, done.exit_code in codes) == ("abreast", True)
        assert words in " ".join(done.stdout.split())
        assert tables(shown) <= tables(done.stdout)
    return done


@pytest.fixture
def clone(monkeypatch, own_cache):
    """Is tagged v0.32.0, and is the current folder."""
    repository = Scratch("harness/abreast", ROOT / "harness/abreast")
    repository.edit(SLOWDOWN[0], "def ", f"{SLOWLY}def ")
    repository.git("tag", "v0.32.0", repository.commit())
    monkeypatch.chdir(repository.root)
    return repository


@pytest.fixture
def _venv(vllm_target):
    Path(".venv").symlink_to(vllm_target.partition("@")[2])


def test_every_page_is_run_and_shows_an_output_for_each_command():
    assert {page.stem for page in TASKS.glob("*.md")} == set(EXPECTED)
    for page, (_, outcomes) in EXPECTED.items():
        for shown, (_, words) in zip(blocks(page, "text"), outcomes, strict=True):
            assert words in " ".join(shown.split()) or page in UNLIKE_ON_TINY


@pytest.mark.engine
@pytest.mark.usefixtures("_few_steps_suffice")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(p, marks=pytest.mark.thorough if p in LONG else ())
        for p in EXPECTED
        if p not in ONLY_IN_VLLM
    ],
)
def test_a_pages_commands_do_what_it_says(page, clone):
    clone.edit(*SLOWDOWN)
    if page != "gate-a-pull-request":
        clone.commit("Slow the sampler")
        clone.commit()
    if page == "prove-a-speed-up":
        clone.git("revert", "--no-commit", "HEAD~1")
    for name, text in blocks(page, r'\w+ title="(.*?)"'):
        Path(name).write_text(on_builtin(text), "utf-8")

    done = follow(page)
    if page == "find-the-commit":
        assert "Slow the sampler" in done.stdout
    if page == "gate-a-pull-request":  # noise decides which of them is first shown to be slower
        timed = {case.case for case in store.load(Path("results/gate.json")).summary.cases}
        assert timed <= {"top-p", "top-k", "unseeded"}


@pytest.mark.engine
def test_the_page_on_models_does_what_it_says(vllm_clone):
    product = "        hidden_states, _ = self.c_fc(hidden_states)\n"
    vllm_clone.edit(
        "model_executor/models/gpt2.py",
        product,
        6 * product.replace("hidden_states, _ = ", "") + product,
    )
    follow("gate-a-model")
    broken = {(each.scenario, each.name) for each in stored().summary.that_are("broken")}
    assert broken == {("twin:GPT2LMHeadModel+width=768", "output_throughput")}
    first = stored().summary.blame[0]
    assert (first.file, first.function) == ("vllm/model_executor/models/gpt2.py", "GPT2MLP.forward")
    assert first.inside_s > first.added_s / 2


@pytest.mark.engine
@pytest.mark.usefixtures("_venv")
def test_the_page_on_embeddings_gives_a_table_of_two_engines_and_judges_both():
    follow("measure-embeddings", adapted=str)
    assert [(f.name, f.status) for f in stored().findings] == [("pooling", "passed")] * 2
    assert stored().main.model == "sentence-transformers/all-MiniLM-L6-v2"
    assert "tpot" not in Path("r.md").read_text().lower()


@pytest.mark.engine
@pytest.mark.thorough
@pytest.mark.usefixtures("_venv")
def test_the_page_on_adapters_does_what_it_says(tiny):
    import peft
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(tiny.folder)
    shape = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    peft.get_peft_model(model, shape).save_pretrained("sql-adapter")
    follow("measure-adapters", adapted=str)
