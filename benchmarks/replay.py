"""The replay of conversations against a server with known delays: think times, and memory.

python benchmarks/replay.py
"""

import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil

from serving import metronome

TTFT_S, ITL_S, BLOCK = 0.05, 0.01, 64


def write_traces(path: Path, conversations: int, turns: int, context: int, think_s: float) -> None:
    """Each conversation has its own think time, from half to one and a half of this one."""
    with path.open("w") as file:
        for number in range(conversations):
            think = think_s * (0.5 + number / conversations)
            lengths = (context // 2 + context // 2 * turn // turns for turn in range(turns))
            requests = [
                {"in": n, "out": 4, "hash_ids": [*range(n // BLOCK)], "think_time": think}
                for n in lengths
            ]
            print(json.dumps({"block_size": BLOCK, "requests": requests}), file=file)


def replay(url: str, traces: Path, *flags: str) -> tuple[float, float]:
    """Returns the peak memory of abreast and of its client, in MiB."""
    command = [sys.executable, "-m", "abreast", "run", "serving", f"--target=openai@{url}"]
    command += ["--model=tiny", f"--dataset={traces}", f"--output={traces}.result.json"]
    command += ["--set=measure.warmup_tokens=0", "--max-concurrency=1000", *flags]
    peaks = defaultdict[int, int](int)
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as harness:
        while harness.poll() is None:
            with suppress(psutil.Error):
                for each in (harness, *harness.children(recursive=True)):
                    peaks[each.pid] = max(peaks[each.pid], each.memory_info().rss)
            time.sleep(0.2)
    assert not harness.returncode
    return peaks.pop(harness.pid) / 2**20, max(peaks.values()) / 2**20


def think_times(folder: Path) -> None:
    """The server's own clock says how long each conversation thought."""
    write_traces(traces := folder / "thinking.jsonl", 1000, 10, 1024, think_s := 2)
    with (folder / "journal").open("w") as journal, metronome(TTFT_S, ITL_S, journal) as url:
        replay(url, traces)
    turns = defaultdict[str, list[tuple[float, float]]](list)
    rows = sorted(map(json.loads, (folder / "journal").read_text().splitlines()))
    for came, beginning, ended in rows:  # first turns come in the file's order
        turns[str(beginning)].append((came, ended))
    late_ms = [
        1000 * (later[0] - earlier[1] - think_s * (0.5 + number / len(turns)))
        for number, own in enumerate(turns.values())
        for earlier, later in pairwise(own)
    ]
    least, median, p99, most = np.percentile(late_ms, [0, 50, 99, 100])
    print(f"{len(turns):,} conversations, {len(late_ms):,} think times. Each was too long by")
    print(f"{least:.1f} to {most:.1f} ms: median {median:.1f} ms, 99th percentile {p99:.1f} ms.")


def memory(folder: Path) -> None:
    for context in (512, 8000):
        write_traces(traces := folder / f"{context}.jsonl", 2000, 50, context, 0)
        with metronome(0.001, 0.0001) as url:
            began, (harness, client) = time.perf_counter(), replay(url, traces)
        took = f"{time.perf_counter() - began:.0f} s"
        print(f"100,000 requests of up to {context:,} tokens, in {took}: {harness:.0f} MiB", end="")
        print(f" in abreast, and {client:.0f} MiB in its client.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or ("think_times", "memory"):
            {"think_times": think_times, "memory": memory}[name](Path(scratch))
