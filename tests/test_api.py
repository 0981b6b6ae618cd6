import json
import re
from pathlib import Path

import pytest

from abreast import api
from support import ROOT

TINY = {
    "model": "tiny",
    "workload.input_len": 5,
    "workload.num_prompts": 2,
    "workload.output_len": 3,
}


def test_a_run_comes_back_as_frames_and_loads_again():
    result = api.run("throughput", ["fake", "fake,tag=b"], settings=TINY, output="r.json")
    speedups = result.frame().set_index("name")["speedup"]
    assert speedups["output_throughput"] == result.summary["metrics"][1]["speedup"]
    assert list(result.trials().groupby("target").size()) == [3, 3]
    assert api.load("r.json").summary == json.loads(Path("r.json").read_text())["summary"]
    assert api.import_files("r.json").report("csv").count("\n") > 10


def test_a_verdict_is_returned_and_a_failure_is_raised():
    settings = TINY | {"checks.only": [], "budget": "1ms"}
    assert (
        api.compare("gate", "fake", "fake,fault=short", settings=settings).verdict == "regression"
    )
    with pytest.raises(api.AbreastError, match="unknown key"):
        api.check(settings={"no_such_key": 1})


@pytest.mark.engine
def test_the_manuals_example_runs(capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)
    exec(example, {})
    assert "output_throughput" in capsys.readouterr().out


@pytest.mark.parametrize(("allowed", "code"), [(False, 4), (True, 0)])
def test_compare_takes_files_and_gives_the_commands_exit_code(allowed, code):
    for name in ("old.json", "new.json"):
        api.run("throughput", ["fake"], settings=TINY | {"measure.repeats": 1}, output=name)
    sides = (Path("old.json"), Path("new.json"))
    result = api.compare("gate", *sides, output="r.json", allow_inconclusive=allowed)
    assert (result.verdict, result.exit_code) == ("inconclusive", code)
    assert Path("r.xml").is_file()
