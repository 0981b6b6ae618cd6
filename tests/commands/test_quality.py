"""Quantised copies and caches, and paired accuracy, on real engines."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from abreast.targets.handle import Worker
from support import ROOT, SMALL, SMOLLM, compare, invoke, junit, repeat, stored, write_rows

pytestmark = pytest.mark.engine

QUICK = ["--budget=1ms", "--allow-inconclusive", "--set=quality.tokens=1024"]


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(ROOT / "benchmarks/quantised.py"))


@pytest.fixture
def copy(tiny, script):
    return lambda bits: script["write_copy"](tiny.folder, Path(f"{bits}-bit"), bits)


def rows():
    return {row.name: row for row in stored().summary.quality}


def test_8_bits_pass_3_bits_fail_and_the_divergence_is_a_plain_scripts(copy, tiny, script):
    found = []
    for bits, code, verdict in [(8, 0, "same"), (3, 1, "worse")]:
        done = compare("builtin", f"builtin,model={copy(bits)}", QUICK)
        assert (done.exit_code, rows()["kl_divergence"].verdict) == (code, verdict)
        found.append(rows()["kl_divergence"].candidate)
        whole = script["whole_kl"](stored().fidelities[0].texts, tiny.folder, f"{bits}-bit")
        assert found[-1] == pytest.approx(whole, rel=0.1)
    assert done.stdout.startswith("WORSE QUALITY")
    assert f"KL {found[-1]:.3g}, beyond the limit of 0.1" in done.stdout.splitlines()[0]
    assert "kl_divergence" in junit("failure")
    assert (
        compare("builtin", "builtin,model=8-bit", [*QUICK, "--set=quality.max_kl=1e-9"]).exit_code
        == 1
    )


@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_other_engines_score_the_same_model_alike(engine, request):
    target = request.getfixturevalue("vllm_target") if engine == "vllm" else engine
    write_rows("t.jsonl", [{"question": "2 + 3?", "answer": 5}] * 5)
    flags = ["--only=workload", "--set=checks.reference=false", "--quality=t.jsonl", QUICK[-1]]
    invoke("check", *SMALL, f"--target={target}", "--baseline=builtin", *flags)
    assert rows()["kl_divergence"].candidate < 1e-6
    assert rows()["perplexity"].candidate == pytest.approx(rows()["perplexity"].baseline, rel=1e-4)


def test_a_copy_is_checked_by_its_own_weights_and_set_against_the_model_named(copy):
    flags = [f"--target=builtin,model={copy(3)}", "--only=logprobs", "--output=r.json", QUICK[-1]]
    assert (invoke("check", *flags).exit_code, rows()) == (0, {})
    done = invoke("check", *flags, "--model=tiny")
    assert (done.exit_code, junit("failure")[0]) == (1, "kl_divergence")
    assert done.stdout.startswith("WORSE QUALITY: of 1 check")


def test_a_copy_with_another_vocabulary_is_refused(copy):
    tokenizer = copy(8) / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace("<300>", "<other>"))
    done = compare("builtin", "builtin,model=8-bit")
    assert (done.exit_code, "another vocabulary" in done.stderr) == (2, True)


def test_an_engine_that_cannot_score_prompts_is_no_pass(tiny):
    shutil.copytree(tiny.folder, "same")
    done = compare("fake", "fake,model=same", QUICK)
    assert done.exit_code == 4
    assert "INCONCLUSIVE: the KL divergence was not measured, since fake has no" in done.stdout


def test_a_cache_in_8_bits_fails_unless_it_was_asked_for():
    def check(options, *flags):
        only = [f"--only={name}" for name in ("divergence", "logprobs", "batch-invariance")]
        done = invoke("check", *SMALL, f"--target=builtin,{options}", *only, *flags)
        return done.exit_code, "the mean KL divergence" in done.stdout

    assert check("fault=cache-in-8-bits", "--set=checks.shrink=1ms") == (1, False)
    assert check("kv_cache_dtype=fp8", "--only=long-context", "--only=prefill-decode") == (0, True)
    assert check("kv_cache_dtype=fp8", "--set=quality.max_kl=1e-6") == (1, True)
    faulty = "kv_cache_dtype=fp8,fault=attention-forgets-beyond-512"
    assert check(faulty, "--only=long-context", "--set=quality.max_kl=0.03")[0] == 1
    assert junit("failure") == ["long-context"]


def test_a_trained_model_that_loses_answers_fails_and_the_flips_are_shown(script):
    from abreast.model.checkpoint import find_checkpoint

    script["write_copy"](find_checkpoint(SMOLLM, Path()).folder, Path("2-bit"), 2)
    flags = ["--quality=facts", "--set=quality.questions=24", "--set=quality.max_kl=100"]
    sides = ["--baseline=builtin", "--target=builtin,model=2-bit", "--set=checks.reference=false"]
    done = invoke(
        "check", *sides, *flags, QUICK[-1], "--only=workload", "--output=r.json", "--json"
    )
    [row] = [row for row in json.loads(done.stdout)["quality"] if row["name"] == "accuracy"]
    assert (done.exit_code, row["verdict"], row["gained"]) == (1, "worse", 0)
    assert 0.3 < row["baseline"] == row["lost"] / 24 + row["candidate"]
    assert stored().accuracies[0].flips[0].question in Path("r.md").read_text()


@pytest.mark.parametrize(
    ("fault", "failures"),
    [("kernels=plain", []), ("fault=decode-reads-cache-in-8-bits", ["logprobs", "divergence"])],
)
def test_the_baseline_is_the_reference_where_transformers_fails(monkeypatch, fault, failures):
    Path("site").mkdir()
    Path("site/transformers.py").write_text("raise ImportError('not today')")
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()), prepend=":")
    loaded, most, send, close = set(), [], Worker._send, Worker.close

    def sending(worker, message, **named):
        if message["command"] == "start":
            loaded.add(worker)
        most.append(len(loaded))
        send(worker, message, **named)

    monkeypatch.setattr(Worker, "_send", sending)
    monkeypatch.setattr(Worker, "close", lambda worker: (loaded.discard(worker), close(worker)))
    only = ["--only=logprobs", "--only=divergence", "--only=sampling", "--only=stopping"]
    done = invoke("check", *SMALL, f"--target=builtin,{fault}", "--baseline=builtin", *only)
    assert set(failures) <= set(junit("failure"))
    assert (done.exit_code, max(most)) == (bool(failures), 1)
    assert "The baseline is the reference" in done.stderr
    for check in [check for check in stored().summary.checks if check.name in failures][-1:]:
        assert repeat(check.evidence.command).exit_code == 1


def test_a_quantised_engine_whose_model_has_no_tokenizer_is_still_compared(tiny):
    shutil.copytree(tiny.folder, "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    target = "fake,kv_cache_dtype=fp8"
    done = compare(target, target, [*QUICK, "--model=bare"])
    assert (done.exit_code, rows()) == (0, {})
