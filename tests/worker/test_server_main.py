import os
import subprocess
import sys
from pathlib import Path

import pytest

from abreast.worker.http.main import FORK_VARIABLE
from abreast.worker.http.started import MAIN

SERVER = """
import multiprocessing

print(multiprocessing.get_context("spawn").get_start_method())
"""


@pytest.mark.parametrize(("variables", "method"), [({}, "spawn"), ({FORK_VARIABLE: "1"}, "fork")])
def test_a_server_that_asks_to_spawn_forks_only_if_it_is_told(variables, method):
    Path("server.py").write_text(SERVER)
    environment = os.environ | variables | {"PYTHONPATH": "."}
    said = subprocess.check_output([sys.executable, MAIN, "server"], env=environment, text=True)
    assert said.strip() == method
