"""`abreast bisect`."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from abreast.commands.bisect import Bisection, first_bad
from repositories import Scratch
from support import ROOT, invoke

pytestmark = pytest.mark.usefixtures("own_cache")


@given(st.integers(1, 40), st.data())
def test_the_search_never_loses_the_first_bad_commit(count, data):
    culprit = data.draw(st.integers(0, count - 1))
    broken, tried = data.draw(st.sets(st.integers(0, count))), []

    def mark(commit):
        tried.append(commit)
        return "skipped" if commit in broken else "bad" if commit >= culprit else "good"

    found = first_bad(range(count), mark)
    assert culprit in found
    assert set(found[:-1]) <= broken
    assert len(tried) == len(set(tried))
    assert broken or len(tried) <= count.bit_length()


@pytest.mark.engine
def test_bisect_finds_a_slowdown_and_a_fault_skips_a_broken_commit_and_resumes(monkeypatch):
    repository = Scratch("harness/abreast", ROOT / "harness/abreast")
    step, commits = "        chunks = self.scheduler.schedule()\n", []
    for name, old, new in [
        ("engine/core.py", step, f"        time.sleep(0.02)\n{step}"),
        ("engine/core.py", "import random\n", "import no_such_module\n"),
        ("engine/core.py", "import no_such_module\n", "import random\n"),
        ("engine/samplers/vectorized.py", "1 - seq.params.top_p", "0.0"),
    ]:
        repository.edit(name, old, new)
        commits.append(repository.commit())
    flags = (
        "--model=tiny",
        "--repo=repo",
        "--margin=50%",
        "--output-len=12",
        '--set=checks.only=["sampling"]',
        "--json",
    )
    command = ("bisect", repository.first, "HEAD", *flags, "--set=checks.shrink=1ms")

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Bisection, "_outputs", interrupt)
        assert invoke(*command).exit_code == 130
    done = invoke(*command)
    assert "comparing the ends" not in done.stderr
    assert f"slower? {commits[0][:10]} is bad (as found before)" in done.stderr
    found = {each["symptom"]: each["commits"] for each in json.loads(done.stdout)["culprits"]}
    assert found == {"slower": commits[:1], "wrong outputs": commits[3:]}
    assert f"{commits[1][:10]} is skipped" in done.stderr


@pytest.mark.engine
@pytest.mark.usefixtures("_few_steps_suffice")
@pytest.mark.thorough
def test_a_commit_that_failed_to_start_once_is_tried_again():
    repository = Scratch("harness/abreast", ROOT / "harness/abreast")
    flaky = f"import os, random\nassert not os.path.exists({str(Path('outage').absolute())!r})\n"
    step = "        chunks = self.scheduler.schedule()\n"
    repository.edit("engine/core.py", "import random\n", flaky)
    repository.commit()
    repository.edit("engine/core.py", flaky, "import random\n")
    repository.edit("engine/core.py", step, f"        time.sleep(0.02)\n{step}")
    culprit = repository.commit()
    command = ("bisect", repository.first, "HEAD", "--model=tiny", "--repo=repo", "--margin=50%")
    command += ("--set=gate.outputs=false", "--set=gate.block=0.5s", "--output-len=8", "--json")
    Path("outage").touch()
    assert invoke(*command).exit_code == 4
    Path("outage").unlink()
    done = invoke(*command)
    assert done.exit_code == 0, done.output
    assert json.loads(done.stdout)["culprits"][0]["commits"] == [culprit]
