"""`pytest --abreast-target TARGET` adds each output check to a test run, as a test.

pytest loads this wherever abreast is installed, so nothing heavy is imported until it is asked for.
"""

import json
import shlex
import subprocess
import sys
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    for name, metavar, words in (
        ("target", "TARGET", "run abreast's output checks on this engine"),
        ("args", "'ARGS'", "more arguments for `abreast check`, such as '--model tiny'"),
    ):
        parser.getgroup("abreast").addoption(f"--abreast-{name}", metavar=metavar, help=words)
        parser.addini(f"abreast_{name}", words)


def _setting(config: pytest.Config, name: str) -> str:
    return str(config.getoption(f"abreast_{name}") or config.getini(f"abreast_{name}"))


@pytest.hookimpl(tryfirst=True)  # before -k chooses among them
def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Item]) -> None:
    if _setting(session.config, "target"):
        items += session.genitems(Checks.from_parent(session, name="abreast", nodeid="abreast"))


class Checks(pytest.Collector):
    def collect(self) -> Iterator["CheckItem"]:
        from abreast.checks.catalog import CHECKS

        arguments = shlex.split(_setting(self.config, "args"))
        has_baseline = any(word.startswith("--baseline") for word in arguments)
        for name in [*(["matches-baseline"] if has_baseline else []), *CHECKS]:
            yield CheckItem.from_parent(self, name=name)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """One run for all the selected checks, since starting the engine is most of the cost."""
        command = [sys.executable, "-m", "abreast", "check", "--json"]
        command += ["--target", _setting(self.config, "target")]
        command += shlex.split(_setting(self.config, "args"))
        command += [f"--only={item.name}" for item in self.session.items if item.parent is self]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        return dict(json.loads(done.stdout or "{}")) | {"messages": done.stderr}


class CheckItem(pytest.Item):
    parent: Checks

    def runtest(self) -> None:
        summary = self.parent.summary
        found = [check for check in summary.get("checks", ()) if check["name"] == self.name]
        if not found:
            pytest.fail("\n".join(summary["messages"].splitlines()[-2:]), pytrace=False)
        for check in sorted(found, key=lambda check: not check["gated"]):
            if check["status"] == "failed" and check["gated"]:
                command = (check["evidence"] or {}).get("command", "")
                pytest.fail(f"{check['detail']}\n{command}", pytrace=False)
            if check["excuse"]:
                pytest.xfail(check["excuse"])
        if all(check["status"] == "skipped" for check in found):
            pytest.skip(found[0]["detail"])
        if summary["verdict"] == "inconclusive":  # it passed, but with no reference model
            pytest.skip(" ".join(summary["warnings"]))

    def reportinfo(self) -> tuple[Any, int, str]:
        return self.path, 0, f"abreast check {self.name}"
