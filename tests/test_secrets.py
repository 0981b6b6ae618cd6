import json
import os
import random
import signal
import string
import subprocess
import sys
from pathlib import Path

import pytest

from abreast.private.vault import HIDDEN
from support import (
    ROOT,
    SMALL,
    UNJUDGED,
    all_written,
    compare,
    invoke,
    journal,
    repeat,
    run,
    stored,
    wait_until,
)
from timed_server import TimedServer

# In each, {0} is a name and {1} a value.
IN_A_TARGET = [
    "env.{0}={1}",
    'env={{"{0}b":"{1}"}}',
    "env.HTTPS_PROXY=http://me:{1}@127.0.0.1:1",
    "command='env {0}={1} serve --api-key first {1}a --header \"{0}: {1}b\" --password a,{1}c'",
    'words.command=["serve"],serve_args="--hf-token {1}"',
    "url=http://me:{1}@127.0.0.1:1/v1?{0}={1}a",
    "body.api-key={1}",
    'body.extra_headers.{0}="Bearer {1}"',
    'body.extra_headers.Cookie="{0}={1}"',
]
IN_A_SUITE = """
targets = ["fake,journal=journal,tells_all=true,env.{0}c={1}a"]
control = "env.{0}d={1}b"
git.build = "{0}={1}c make"
options.all.env.{0}e = "{1}d"
compare.options.fake.env.{0}f = "{1}e"
cuda.options.fake.env.{0}g = "{1}f"
[matrix]
options.fake.env.{0}h = ["{1}g", "{1}h"]
variant = [{{ name = "only", options.fake.command = ["serve", "--api-key", "{1}i"] }}]
"""
SCENARIOS = """
setups.shared.options.fake.env.{0}i = "{1}j"
scenarios.sampling = {{ setup = "shared", options.fake.env.{0}j = "{1}k" }}
"""


class Places:
    """Fills templates with random names and values, and remembers the values."""

    def __init__(self, seed):
        self.random, self.values = random.Random(seed), []

    def filled(self, template):
        name = "".join(self.random.choices(string.ascii_letters, k=self.random.randint(2, 12)))
        letters = self.random.choice([string.ascii_lowercase, string.hexdigits + "+_*<>.-"])
        self.values.append(
            "s" + "".join(self.random.choices(letters, k=self.random.randint(8, 40)))
        )
        return template.format(name, self.values[-1])

    def flags(self):
        Path("suite.toml").write_text(self.filled(IN_A_SUITE))
        target = ",".join(["fake,journal=journal,tells_all=true", *map(self.filled, IN_A_TARGET)])
        return [
            *("suite.toml", f"--target={target}", "--target", target + self.filled(",env.{0}={1}")),
            *("--set", self.filled("options.fake.env.{0}={1}"), *SMALL),
        ]

    def found_in(self, text):
        return [value for value in self.values if value in text.replace("\\", "")]


def as_a_user(*arguments, **variables):
    """In a process of its own, since the result has the process's command line."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, "-m", "abreast", *arguments]
    return subprocess.Popen(command, env=os.environ | variables, **pipes)


@pytest.mark.parametrize("seed", range(4))
def test_no_secret_is_written_or_printed_and_each_reaches_the_engine(seed, monkeypatch):
    places = Places(seed)
    for name in ("{0}", "VLLM_{0}"):
        monkeypatch.setenv(*places.filled(name + "=1{1}").split("="))
    arguments = ["run", *places.flags(), "--repeats=1", "--json"]
    monkeypatch.setattr(sys, "argv", ["abreast", *arguments])
    done = invoke(*arguments)
    assert done.exit_code == 0
    for format in ("html", "csv", "junit", "vllm-bench"):
        invoke("report", "r.json", f"--format={format}", f"--output=report.{format}")
    assert places.found_in(done.output + all_written()) == []
    assert places.found_in(Path("journal").read_text()) == places.values
    assert HIDDEN in Path("r.logs/0-fake.log").read_text()
    assert (len({t.name for t in stored().targets}), len({c.name for c in stored().cases})) == (
        2,
        2,
    )


def test_nor_is_one_left_after_a_kill():
    places = Places("killed")
    with as_a_user("run", *places.flags(), "--repeats=1000") as process:
        wait_until(Path("r.json").exists)
        process.send_signal(signal.SIGKILL)
        printed = process.stdout.read()
    assert HIDDEN in Path("r.logs/1-fake.log").read_text()
    assert places.found_in(printed + all_written()) == []


@pytest.mark.usefixtures("_few_steps_suffice")
def test_nor_one_of_a_scenario_or_of_the_command_that_repeats_a_failure():
    places = Places("scenarios")
    Path("suite.toml").write_text(places.filled(SCENARIOS))
    sides = [f"--{side}=fake,tells_all=true,virtual=true" for side in ("baseline", "candidate")]
    gate = invoke("compare", "suite.toml", *sides, *UNJUDGED, "--model=tiny", "--output=gate.json")
    target = places.filled("--target=fake,on_prompts.6=9000,env.{0}={1}")
    check = invoke(
        "check", target, *SMALL, "--only=sampling", "--set=checks.shrink=1ms", *UNJUDGED[1:]
    )
    assert (gate.exit_code, check.exit_code) == (0, 1)
    assert places.found_in(gate.output + check.output + all_written()) == []
    command = stored().summary.failures[0].evidence.command
    refused = repeat(command.replace(f"{HIDDEN}-", f"{HIDDEN}-aaaaaaaa"))
    assert (refused.exit_code, "write that value in its place" in refused.output) == (2, True)


def test_a_started_server_gets_its_key_and_its_log_does_not():
    script = f"env | grep madeUp; exec {sys.executable} {ROOT}/tests/timed_server.py {{port}}"
    command = ["env", "GH_PAT=madeUp-4711", "sh", "-c", script.replace("madeUp", "GH_PAT")]
    Path("suite.toml").write_text(f"[options.openai]\ncommand = {json.dumps(command)}")
    done = run("openai", suite="suite.toml", flags=["--repeats=1"])
    assert f"GH_PAT={HIDDEN}\n" in Path("r.logs/0-openai.log").read_text()
    assert (done.exit_code, "madeUp-4711" in done.output + all_written()) == (0, False)


def test_a_key_that_a_server_puts_into_a_tool_call_is_not_written():
    with TimedServer(owner="vllm", calls="madeUp-4711") as server:
        flags = ["--repeats=1", """--set=sampling.tool='{"type": "object"}'"""]
        run(f"{server.target},body.api-key=madeUp-4711", flags=flags)
    assert {name for output in stored().trials[0].outputs for name, _ in output.calls} == {HIDDEN}
    assert "madeUp-4711" not in all_written()


def test_a_matrix_over_token_ids_ends_with_a_case_for_each():
    Path("suite.toml").write_text("[matrix]\noptions.openai.body.eos_token_id = [128001, 128009]")
    with TimedServer() as server:
        assert run(server.target, suite="suite.toml", flags=["--repeats=1"]).exit_code == 0
    assert [t.case for t in stored().trials] == ["eos_token_id=128001", "eos_token_id=128009"]


@pytest.mark.usefixtures("_few_steps_suffice")
def test_a_report_shows_that_the_sides_differ_and_only_the_same_values_continue():
    old, new, other = (f"fake,virtual=true,env.MODE=made-up-{n}" for n in range(3))
    done = compare(old, new)
    names = [target.name for target in stored().targets]
    assert names[0] != names[1].removesuffix(" #2")
    assert all(name in done.output for name in names)
    assert compare(old, new, ["--continue=r.json"]).exit_code == 0
    assert compare(old, other, ["--continue=r.json"]).exit_code == 2


def test_a_private_value_that_is_a_word_of_ours_changes_no_fact():
    assert run("fake,journal=journal,env.A=fake,env.B=text,env.C=passed").exit_code == 0
    result = stored()
    assert (result.targets[0].engine, result.main.kind) == ("fake", "text")
    assert journal("start")[0]["variables"]["C"] == "passed"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("suite.yaml", "vllm:\n  env: {A: 'madeUp-4711}\n"),
        ("suite.toml", '[options]\nfake = "x"\n[options.all]\nenv.A = madeUp-4711'),
        (
            "suite.toml",
            'serve_args = "A=madeUp-4711 model other --port 1"\ntargets = ["vllm-serve"]',
        ),
    ],
)
def test_the_refusal_of_a_suite_does_not_quote_its_secret(name, text):
    Path(name).write_text(text)
    done = invoke("run", name)
    assert (done.exit_code, "madeUp-4711" in done.output) == (2, False)
