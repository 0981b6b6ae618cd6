"""Real vLLM and real transformers, through the harness."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from abreast.model.checkpoint import find_checkpoint
from abreast.model.tokenizer import Tokenizer
from abreast.system.paths import shipped_datasets
from abreast.workload.dataset import Dataset
from support import SMOLLM, checks, compare, invoke, run, stored, write_rows

pytestmark = pytest.mark.engine


def statuses(result):
    return {key: check.status for key, check in checks(result).items()}


def test_both_engines_give_the_same_tokens_on_a_trained_model(vllm_target):
    questions = ["Say hi.", "What is 2 + 2? Answer with a number only.", "Describe the sea. " * 9]
    write_rows(
        "d.jsonl",
        [{"turns": [q], "output_tokens": n} for q, n in zip(questions, (30, 24, 5), strict=True)],
    )
    Path("vllm").mkdir()
    Path("vllm/__init__.py").write_text("raise SystemExit('the current folder was imported')")
    done = invoke(
        *("run", "--target=transformers,dtype=float32", f"--target={vllm_target},dtype=float32"),
        *("--dataset=d.jsonl", "--repeats=2", "--output=r.json", "--profile=traces"),
    )
    assert done.exit_code == 0, done.stderr
    result = stored()
    assert list(statuses(result).values()) == ["passed"] * 3
    for trial in result.trials:
        assert sorted(len(output.token_ids) for output in trial.outputs) == [5, 24, 30]
        # Each token has a time of its own, and the model went on past its end-of-sequence token.
        assert all(list(o.times_us) == sorted(set(o.times_us)) for o in trial.outputs)
        assert any(2 in output.token_ids[:-1] for output in trial.outputs)
    assert all(launch.version and "torch" in launch.packages for launch in result.launches)
    assert result.cases[0].model_revision
    assert len(result.profiles) == 2
    for profile in result.profiles:
        events = json.loads(Path(profile.path).read_text())["traceEvents"]
        assert any(event.get("name", "").startswith("aten::") for event in events)


def test_vllm_repeats_sampled_outputs_and_its_prefix_cache_is_reset_unless_kept(vllm_target):
    flags = [
        *("--input-len=300", "--repeats=2", "--set=sampling.temperature=1.0"),
        "--set=matrix.measure.reset_prefix_cache=[true, false]",
    ]
    done = run(f"{vllm_target},enable_prefix_caching=true,dtype=float32", flags=flags)
    assert done.exit_code == 0, done.stderr
    result = stored()
    hits = [trial.counters["cached_prompt_tokens"] > 0 for trial in result.trials]
    assert hits == [False, False, True, True]
    assert [check.status for check in result.summary.checks] == ["passed"] * 2


@pytest.mark.thorough
def test_speculation_in_vllm_gives_several_tokens_a_step(vllm_target):
    write_rows("d.jsonl", [{"prompt": "one two three four " * 8}])
    options = "speculative_config={method='ngram',num_speculative_tokens=3,prompt_lookup_max=3}"
    flags = [f"--model={SMOLLM}", "--dataset=d.jsonl", "--num-prompts=1", "--output-len=22"]
    done = run(
        "transformers,prompt_lookup_num_tokens=3,dtype=float32",
        f"{vllm_target},{options},dtype=float32",
        flags=[*flags, "--repeats=1"],
    )
    assert done.exit_code == 0, done.stderr
    assert statuses(stored())["matches-baseline", "vllm"] == "passed"
    assert all(trial.counters["steps"] < 12 for trial in stored().trials)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("max_num_seq=2", "did you mean 'max_num_seqs'?"),
        ("compilation_config.mod=0", "did you mean 'compilation_config.mode'?"),
        ("max_model_len=8", "a request of 9 tokens is over its context"),
        ("dtype=flaot32", "vLLM refuses dtype"),
    ],
)
def test_a_bad_vllm_option(vllm_target, option, words):
    done = run(f"{vllm_target},{option}")
    assert done.exit_code == 2
    assert words in done.stderr


@pytest.mark.parametrize(
    ("option", "words"),
    [("batchsize=2", "did you mean 'batch_size'?"), ("dtype=flaot32", "did you mean 'float32'?")],
)
def test_a_bad_transformers_option(option, words):
    done = run(f"transformers,{option}")
    assert done.exit_code == 2
    assert words in done.stderr


def test_padding_does_not_change_what_transformers_generates():
    done = invoke(
        *("run", "--model=tiny", "--repeats=1", "--output=r.json"),
        *(
            "--target=transformers,batch_size=1,dtype=float32",
            "--target=transformers,dtype=float32",
        ),
    )
    assert done.exit_code == 0, done.stderr
    alone, batched = stored().trials
    assert alone.counters["padding_tokens"] == 0 < batched.counters["padding_tokens"]
    assert [o.token_ids for o in alone.outputs] == [o.token_ids for o in batched.outputs]


def test_transformers_samples_by_the_suites_settings_and_seed():
    flags = ["--set=matrix.sampling.temperature=[0.0, 1.0]", "--set=matrix.sampling.top_k=[0, 1]"]
    assert run("transformers", flags=[*flags, "--repeats=2", "--output-len=20"]).exit_code == 0
    result = stored()
    greedy, _, sampled, top_1 = (list(t.outputs[0].token_ids) for t in result.trials[::2])
    assert greedy == top_1 != sampled
    assert {check.status for check in result.summary.checks} == {"passed"}


@pytest.mark.parametrize("name", [SMOLLM, "tiny"])
def test_chats_get_the_ids_that_transformers_gives_them(name):
    checkpoint = find_checkpoint(name, Path())
    chats = [prompt.content for _, prompt in Dataset(shipped_datasets()["chat"]).prompts()]
    # Not AutoTokenizer, which drops the rule for digits in SmolLM2's tokenizer.json.
    script = """
import json, sys, transformers
tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(sys.argv[1])
chats = [[{"role": r, "content": c} for r, c in chat] for chat in json.load(sys.stdin)]
print(tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"])
"""
    theirs = subprocess.check_output(
        [sys.executable, "-c", script, checkpoint.folder], input=json.dumps(chats), text=True
    )
    tokenizer = Tokenizer(checkpoint)
    assert [tokenizer.encode_chat(chat, template=True) for chat in chats] == json.loads(theirs)


def test_the_gate_finds_a_planted_slowdown_in_transformers_and_profiles_it():
    target = "transformers,env.OMP_NUM_THREADS=1"
    flags = ["--output-len=16", "--set=gate.block=1s", "--profile=traces"]
    done = compare(target, f"{target},fault=slow:200%", flags)
    assert done.exit_code == 1, done.stderr
    assert done.stdout.startswith("SLOWER")
    assert "Outputs identical" in done.stdout
    spots = stored().summary.cases[0].hotspots
    assert {spot.kind for spot in spots} == {"operator", "function"}


def test_unlike_engines_take_turns_and_give_the_tokens_they_give_alone(vllm_target):
    chunked = f"{vllm_target},dtype=float32,max_num_batched_tokens=16,max_num_seqs=4"
    flags = ["--input-len=40", "--output-len=8", "--set=gate.slice=0.001ms", "--budget=1ms"]
    done = compare("transformers,dtype=float32", chunked, flags)
    assert done.exit_code == 4, done.stderr
    result = stored()
    crowded = 1 < result.host.cores <= result.launches[0].threads and not result.host.gpus
    assert ("leaving one free" in done.stderr) == (crowded and result.launches[0].device == "cpu")
    assert statuses(result)["matches-baseline", "vllm"] == "passed"
    assert all(trial.counters["turns"] >= 4 for trial in result.trials)
    assert all(launch.shows_layers == (launch.device == "cpu") for launch in result.launches)
    prefill, _ = result.summary.cases[0].phases
    assert prefill.steps[0] == 1
    assert prefill.steps[1] >= 120 / 16


def test_builtin_and_transformers_take_turns_between_their_layers():
    flags = ["--set=gate.slice=0.001ms", "--budget=1ms"]
    done = compare("transformers,device=cpu", "builtin,device=cpu", flags)
    assert "Outputs identical" in done.stdout
    assert all(trial.counters["turns"] > 2 * trial.counters["steps"] for trial in stored().trials)


def test_the_newest_vllm_is_counted_rightly_under_asynchronous_scheduling(newest_vllm):
    ngram = "speculative_config={method='ngram',num_speculative_tokens=3,prompt_lookup_max=9}"
    chunked = f"{newest_vllm},max_num_batched_tokens=8,max_num_seqs=1"
    flags = ["--num-prompts=1", "--input-len=20", "--output-len=6", "--budget=1ms"]
    done = compare(chunked, f"{newest_vllm},{ngram}", flags)
    assert (done.exit_code, done.stdout[:21]) == (0, "PASS on outputs alone")
    result = stored()
    runners = {
        (s["model_runner"], s["async_scheduling"]) for s in (x.settings for x in result.launches)
    }
    assert runners == {("V2", True)}
    prefill, decode = result.summary.cases[0].phases
    assert (prefill.steps, decode.steps[0]) == ((3, 1), 5)
    counters = result.trials_of("default", result.targets[1].name)[0].counters
    assert "drafts" not in counters  # no 9 tokens repeat, so all that vLLM verified was padding
    assert counters["proposer_us"] > 0
    assert not any("raw prompts" in log.read_text("utf-8") for log in Path("r.logs").iterdir())


def test_two_workers_take_turns_and_count_in_the_peak(vllm_target):
    ngram = "speculative_config={method='ngram',num_speculative_tokens=3,prompt_lookup_max=1}"
    flags = ["--input-len=99", "--output-len=8", "--set=gate.slice=0.001ms", "--budget=1ms"]
    done = compare(vllm_target, f"{vllm_target},tensor_parallel_size=2,{ngram}", flags)
    assert "Outputs identical" in done.stdout
    summary = stored().summary
    assert summary.cases[0].interleave == "steps"
    one, two = summary.cases[0].peak_memory_bytes
    assert two > 1.5 * one
    assert summary.drafting[0].proposer_step_ms is None
    assert "not measured" in done.stdout
