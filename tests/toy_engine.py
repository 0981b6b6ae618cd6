"""A toy engine in a scratch repository, on a virtual clock, and the gate between its two refs."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from abreast.system.paths import site_packages
from abreast.worker.registry import EngineSpec
from repositories import Scratch
from support import ROOT, invoke, stored

TOY = """
import time

from fake_engine import FakeEngine


class Toy(FakeEngine):
    package, features = "toy", {"repetition_penalty", "min_p"}
    forks = True

    def start(self, setup):
        self.kv_capacity_tokens = 1000
        return super().start(setup)

    def add_request(self, request):
        self.request = request
        super().add_request(request)

    def forward(self):
        self.elapsed_ns += 10_000_000  # a step
        if self.request.repetition_penalty != 1:
            self.penalise()

    def penalise(self):
        self.elapsed_ns += 1_000_000  # a penalty

    def lora(self):
        return None
"""
SUITE = """
model = "tiny"
workload = { num_prompts = 2, input_len = 4, output_len = 4 }
checks.reference = false
gate.block = "1ms"
gate.blame = false
options.all.virtual = true

[scenarios.decoding]
gate.costs = ["kv_capacity_tokens"]

[setups.side]
margin = "10%"

[scenarios.penalties]
setup = "side"
sampling.repetition_penalty = 1.1
gate.proof = "added_calls"

[scenarios.logprobs]
setup = "side"
sampling.logprobs = 1

[scenarios.cache]
setup = "side"
gate.proof = "cached_prompt_tokens"
"""
TERMS = ("toy.toml", "--repo=repo")
IGNORED = [
    f"--set=scenarios.penalties.sampling.{s}" for s in ("repetition_penalty=1.0", "min_p=0.1")
]
PENALTY = "1_000_000  # a penalty"


def make_base(home):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "base"], check=True)
    site = site_packages(home / "base")
    (site / "fake_engine.py").symlink_to(ROOT / "tests/fake_engine.py")
    (site / "toy").mkdir()
    (site / "toy/__init__.py").touch()
    (info := site / "toy-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[abreast.engines]\nfake = toy:Toy\n")
    return home


def make_toy(monkeypatch, home):
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))
    spec = EngineSpec(package="toy", sources="toy", needs={r"toy/models/(\w+)": r"the model \1"})
    spec = replace(spec, requirements="needs.txt", eager={"eager": True}, compiling="toy/graphs")
    spec = replace(spec, tuning={"TUNED_IN": "{shared}"})
    monkeypatch.setattr("abreast.targets.syntax.spec_of", lambda _: spec)
    Path("toy.toml").write_text(f'git.base_env = "{home}/base"{SUITE}')
    repository = Scratch("toy")
    repository.edit("__init__.py", "", TOY)
    repository.commit()
    return repository


def gate(*flags, candidate="fake@git:."):
    sides = ("--baseline=fake@git:main", f"--candidate={candidate}")
    return invoke("compare", *TERMS, *sides, "--output=r.json", *flags)


def timed():
    return [case.case for case in stored().summary.cases]


def states():
    """The obligations that are not held."""
    return {
        (o.scenario, o.name): o.state for o in stored().summary.obligations if o.state != "held"
    }
