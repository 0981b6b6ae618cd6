"""A stand-in for `vllm serve`, SGLang's server and llama-server, around TimedServer.

It takes its habits from the flag --habits, and writes its command line to the journal.
"""

import asyncio
import fcntl
import json
import os
import sys
import threading
from pathlib import Path

from timed_server import TimedServer

_HELP = "-np,   --parallel N\n-ub, --ubatch-size N\n-t, --threads N\n--no-mmap\n--habits JSON"
_MAIN = "from fake_server import main\nif __name__ == '__main__':\n    main()\n"


def install(folder):
    """Writes all three there, and returns the option that makes a target find them."""
    for name in ("vllm/entrypoints/cli/main.py", "sglang/launch_server.py"):
        (folder / name).parent.mkdir(parents=True)
        (folder / name).write_text(_MAIN)
        (folder / name.partition("/")[0] / "__init__.py").touch()
    tests = Path(__file__).parent
    program = folder / "llama-server"
    program.write_text(f"#!{sys.executable}\nimport sys; sys.path.append({str(tests)!r})\n{_MAIN}")
    program.chmod(0o755)
    return f"env.PYTHONPATH={folder.absolute()}:{tests}"


def note(event, **facts):
    with Path("journal").open("a") as journal:
        journal.write(json.dumps({"event": event, **facts}) + "\n")


def main():
    words = sys.argv[1:]
    if "--help" in words:
        print(_HELP)
        return
    flags = dict(zip(words, [*words[1:], None], strict=True))
    habits = json.loads(flags.get("--habits", "{}"))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    note("serve", words=words, cores=sorted(os.sched_getaffinity(0)), visible=visible)
    if "--bogus" in words:
        sys.exit("main.py: error: unrecognized arguments: --bogus")
    server = TimedServer(**habits)
    if habits.get("fills_the_device"):
        device = Path("device").open("w")  # noqa: SIM115
        server.pages = _holding(device, "--enable-sleep-mode" in words, habits)
    asyncio.run(server.serve(int(flags["--port"]), threading.Event()))


def _holding(device, may_sleep, habits):
    def wake():
        try:
            fcntl.flock(device, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print("torch.OutOfMemoryError: CUDA out of memory.", flush=True)
            os._exit(1)
        return {}

    if may_sleep and habits.get("sleepless"):
        sys.exit("ValueError: Sleep mode is not supported on current platform.")
    wake()
    routes = {"/wake_up": wake, "/sleep": lambda: fcntl.flock(device, fcntl.LOCK_UN) or {}}
    return routes if may_sleep and os.environ.get("VLLM_SERVER_DEV_MODE") else {}
