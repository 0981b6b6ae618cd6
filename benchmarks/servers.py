"""A real server against itself, and against a copy that is 15% slower: verdicts and their times.

python benchmarks/servers.py llama-server
python benchmarks/servers.py vllm-serve --repo CLONE

CLONE is a scratch clone of vLLM. llama-server must be on PATH and linked to libllama.so, and takes
a C compiler. Each comparison is one line of the output, and the same command goes on from there.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from planted import changed

# Both spin for a share of the processor's time, which stands still during the other side's turn.
_SLOW_DECODE = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <time.h>
struct batch { int count; void *arrays[6]; };
static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}
int llama_decode(void *context, struct batch batch) {
    int (*decode)(void *, struct batch) = dlsym(RTLD_NEXT, "llama_decode");
    double began = now();
    int status = decode(context, batch);
    for (double until = began + 1.15 * (now() - began); now() < until;) {}
    return status;
}
"""
_SLOW_STEP = """\
if not vars(self).pop("is_timed", False):
    self.is_timed, began = True, time.thread_time()
    output = self.execute_model(scheduler_output, intermediate_tensors)
    until = began + 1.15 * (time.thread_time() - began)
    while time.thread_time() < until:
        pass
    return output
"""
_TERMS = ["--num-prompts=4", "--set=checks.only=[]", "--set=gate.remember=false"]


@contextmanager
def sides(server: str, is_slower: bool, repo: Path, scratch: Path) -> Iterator[list[str]]:
    """Yields the flags that name the two sides."""
    if server == "llama-server":
        library = scratch / "slow.so"
        compiler = ["cc", "-shared", "-fPIC", "-o", str(library), "-x", "c", "-", "-ldl"]
        subprocess.run(compiler, input=_SLOW_DECODE, text=True, check=True)
        slower = f",env.LD_PRELOAD={library}" if is_slower else ""
        yield [f"--baseline={server}", f"--candidate={server}{slower}"]
        return
    file = repo / "vllm/v1/worker/gpu_model_runner.py"
    source = file.read_text("utf-8")
    change = {"name": "slow step", "function": "execute_model", "insert": _SLOW_STEP}
    try:
        file.write_text(changed(source, change) if is_slower else source, "utf-8")
        yield [f"--baseline={server}@git:HEAD", f"--candidate={server}@git:.", f"--repo={repo}"]
    finally:
        file.write_text(source, "utf-8")


def compare(server: str, is_slower: bool, repo: Path, margin: str) -> dict[str, Any]:
    """Returns the figures of one comparison, on the gate's main workload."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        sides(server, is_slower, repo, Path(scratch)) as flags,
    ):
        path, began = Path(scratch, "result.json"), time.perf_counter()
        command = [sys.executable, "-m", "abreast", "compare", *flags, *_TERMS]
        subprocess.run([*command, f"--margin={margin}", f"--output={path}"], check=False)
        wall_s, summary = time.perf_counter() - began, json.loads(path.read_bytes())["summary"]
    [row], [case] = [row for row in summary["metrics"] if row["gated"]], summary["cases"]
    figures = {name: row[name] for name in ("speedup", "interval")}
    figures |= {name: case[name] for name in ("launches", "rounds", "round_noise", "measured_s")}
    return {"verdict": summary["verdict"], "wall_s": round(wall_s)} | figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", choices=("llama-server", "vllm-serve"))
    parser.add_argument("--repo", type=Path, default=Path())
    parser.add_argument("--margin", default="10%")
    parser.add_argument("--comparisons", type=int, default=5, help="of each kind")
    parser.add_argument("--output", type=Path, default=Path("results/servers.jsonl"))
    asked = parser.parse_args()
    asked.output.parent.mkdir(parents=True, exist_ok=True)
    asked.output.touch()
    done = list(map(json.loads, asked.output.read_text().splitlines()))
    for number in range(asked.comparisons):
        for is_slower in (False, True):
            terms = {"server": asked.server, "margin": asked.margin, "slower": is_slower}
            if sum(row.items() >= terms.items() for row in done) <= number:
                row = compare(asked.server, is_slower, asked.repo, asked.margin)
                with asked.output.open("a") as file:
                    print(json.dumps(terms | row), file=file)


if __name__ == "__main__":
    main()
