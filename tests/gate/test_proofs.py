"""A scenario's proof counts what its feature adds, and nothing else."""

from abreast.measure.survey import without_feature
from abreast.plan.scenarios import plan_scenarios
from abreast.suite.load import load_suite


def test_a_feature_without_seeds_is_set_against_plain_sampling_without_seeds():
    keys = {"sampling.temperature": 0.9, "sampling.top_p": 0.9, "sampling.seeded": False}
    [case], _ = plan_scenarios(load_suite("gate", {"model": "tiny", **keys}))
    plain = without_feature(case).settings.sampling
    assert (plain.temperature, plain.top_p, plain.seeded) == (0.9, 1, False)
