"""Under Triton's interpreter, a target's outputs count, and its times do not."""

from pathlib import Path

from support import SMALL, compare, invoke, run, stored

EMULATED = "fake,virtual=true,env.TRITON_INTERPRET=1"


def test_a_comparison_judges_outputs_alone():
    done = compare("fake,virtual=true", f"{EMULATED},step_ms=1")
    assert done.exit_code == 0
    assert done.stdout.startswith("PASS on outputs alone: speed was not measured")
    result = stored()
    assert len(result.blocks) == 1
    assert result.summary.emulated
    assert not any(metric.gated or metric.interval for metric in result.summary.metrics)
    assert compare(EMULATED, f"{EMULATED},fault=wrong").exit_code == 1


def test_with_outputs_ungated_nothing_passes():
    flags = ["--set=gate.outputs=false", "--allow-inconclusive"]
    assert compare(EMULATED, EMULATED, flags).exit_code == 4


def test_a_run_is_labelled_and_has_no_place_in_history_or_calibration(monkeypatch):
    monkeypatch.setattr("abreast.report.plots.canvas.png", lambda title, *_: title.encode())
    assert "Emulated timing, not real speed: fake" in run(EMULATED, flags=["--repeats=1"]).stdout
    assert Path("r.png").read_text().startswith("Emulated timing")
    assert "Left out 1 emulated result" in invoke("history", ".").output
    done = invoke(
        "calibrate", *SMALL[:-1], f"--target={EMULATED}", "--fault=slow:5%", "--budget=1ms"
    )
    assert (done.exit_code, "never gated" in done.stderr) == (2, True)


def test_a_check_says_so_too():
    flags = ["--only=stopping", "--set=checks.reference=false"]
    done = invoke("check", *SMALL, f"--target={EMULATED}", *flags)
    assert "(emulated)" in done.stdout.splitlines()[0]
    assert "ran emulated on a CPU" in Path("r.md").read_text()
