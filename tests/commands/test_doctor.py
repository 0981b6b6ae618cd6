import subprocess
import sys
from pathlib import Path

import pytest
import typer

from abreast.cli import app
from abreast.system.paths import site_packages
from support import invoke

"""`abreast doctor`."""


def test_doctor_says_which_targets_can_run(abreast):
    done = abreast("doctor", "--target=fake", "--target=vllm@nowhere")
    rows = [line.split()[:2] for line in done.stdout.splitlines()]
    assert ["fake", "yes"] in rows
    assert ["vllm@nowhere", "no"] in rows
    assert done.exit_code == 2


@pytest.mark.parametrize(("driver", "warned"), [("570.86.15", True), ("580.65.06", False)])
def test_a_driver_that_is_too_old_for_the_wheel_is_named(monkeypatch, driver, warned):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    (package := site_packages(Path("env")) / "vllm").mkdir()
    (package / "__init__.py").write_text("raise ImportError('no CUDA')")
    (package / "_C.abi3.so").write_bytes(b"\x7fELF\0libcudart.so.13\0")
    monkeypatch.setattr("abreast.system.machine.gpus", lambda: [f"H100, 81559 MiB, {driver}"])
    monkeypatch.setattr("abreast.commands.doctor.interference", lambda watch_s: [])
    monkeypatch.setattr("abreast.commands.doctor._timing_noise", float)
    done = invoke("doctor", "--target=vllm@env")
    assert ("CUDA 13, which needs driver 580 or later" in " ".join(done.stdout.split())) == warned


def test_no_flag_takes_its_name_from_its_metavar():
    """Typer 0.24 makes --TARGET of an option `target` whose metavar is TARGET."""
    for command in typer.main.get_command(app).commands.values():
        options = [each for each in command.params if each.opts[0].startswith("-")]
        assert not [each.name for each in options if (each.metavar or "").lower() == each.name]
