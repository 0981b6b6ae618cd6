"""The n-gram benchmark's options, and its table."""

import os
from collections import Counter

from tabulate import tabulate

OPTIONS = {
    "num-req": (128, "requests in the batch"),
    "num-token": ([1500, 15000], "tokens of context"),
    "vocab-size": (20, "distinct tokens"),
    "min-ngram": (3, "shortest match"),
    "max-ngram": ([5, 7, 10, 15, 20], "longest match"),
    "num-spec-token": (3, "tokens in a draft"),
    "num-iteration": (100, "decode steps"),
}
COLUMNS = [
    "# Request",
    "# Token",
    "Min Ngram",
    "Max Ngram",
    "Avg (us)",
    "Max (us)",
    "First call (us)",
]


def pytest_addoption(parser):
    for name, (default, words) in OPTIONS.items():
        count = {"nargs": "+"} if isinstance(default, list) else {}
        parser.getgroup("ngram").addoption(
            f"--{name}", type=int, default=default, help=words, **count
        )


def pytest_configure(config):
    config.ngram_rows = {}


def pytest_generate_tests(metafunc):
    for name in ("num_token", "max_ngram"):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, metafunc.config.getoption(name))


def pytest_terminal_summary(terminalreporter, config):
    skipped = Counter(report.longrepr[-1] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in skipped.items():
        terminalreporter.line(f"{reason} ({count} benchmarks).", yellow=True)
    if os.environ.get("TRITON_INTERPRET") == "1":
        terminalreporter.line(
            "vLLM's timing is emulated, and says nothing of its speed.", yellow=True
        )
    for proposer, rows in config.ngram_rows.items():
        terminalreporter.section(f"n-gram proposer, a step of the whole batch: {proposer}")
        terminalreporter.line(tabulate(sorted(rows), COLUMNS, tablefmt="grid", floatfmt=".1f"))
