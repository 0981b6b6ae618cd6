"""The rows of a summary, from records that are made up here."""

import pytest

from abreast.analysis.outputs import check_rows, output_match
from abreast.analysis.speed import by_round
from abreast.results import store
from abreast.worker.engine import Sampling
from support import ROOT

V1 = ROOT / "tests/data/result-v1.json"


def with_figures(baseline, candidate):
    """The first case of the stored result, with these values of two metrics in its rounds."""
    result = store.load(V1)
    template = result.trials[0]
    result.trials = [
        template.model_copy(
            update={
                "target": target.name,
                "round": index,
                "metrics": {"output_throughput": value, "mean_e2el_ms": 1000 / value},
            }
        )
        for target, values in zip(result.targets, (baseline, candidate), strict=True)
        for index, value in enumerate(values)
    ]
    return list(by_round(result, result.cases[0]))


def test_a_better_candidate_is_above_1_for_throughput_and_latency_however_the_machine_drifts():
    for metric in with_figures([10, 40, 20], [20, 80, 40]):
        assert metric.speedup == pytest.approx(2)
        assert metric.interval == pytest.approx((2, 2))
        assert metric.verdict == "faster"


def test_an_unfinished_round_does_not_count():
    throughput, _ = with_figures([10, 999], [5])
    assert (throughput.baseline, throughput.speedup) == pytest.approx((10, 0.5))


@pytest.mark.parametrize(
    ("temperature", "engine", "status"),
    [(0, "other", "failed"), (1, "other", "skipped"), (1, None, "failed")],
)
def test_sampled_outputs_need_match_only_within_one_engine(temperature, engine, status):
    result = store.load(V1)
    case, (baseline, candidate) = result.cases[0], result.targets
    case.settings.sampling = Sampling(temperature=temperature)
    candidate.engine = engine or baseline.engine
    result.trials_of(case.name, candidate.name)[0].outputs[0].token_ids[0] += 1
    assert check_rows(result, case)[-1].status == status


@pytest.mark.parametrize(
    ("failing", "agreement", "status"), [(1, "identical", "passed"), (None, "unjudged", "skipped")]
)
def test_only_requests_that_both_sides_answered_count_as_compared(failing, agreement, status):
    result = store.load(V1)
    case, candidate = result.cases[0], result.targets[1].name
    outputs = result.trials_of(case.name, candidate)[0].outputs
    for output in outputs[:failing]:
        output.error = "HTTP 500"
    match = output_match(result, case, candidate)
    assert (match.agreement, match.compared) == (agreement, sum(not o.error for o in outputs))
    assert check_rows(result, case)[-1].status == status
