"""Whether a comparison's engines should leave a core to the machine's other processes."""

import os
from collections.abc import Sequence
from dataclasses import replace

from abreast.plan.plan import THREADS, Plan
from abreast.results.records import Launch, Notice
from abreast.system import machine
from abreast.system.machine import load_on_our_cores

_WATCH_S = 2.0  # long enough to meet a neighbour that works in bursts
_BUSY = 0.05  # of a core


def leaving_a_core_free(plan: Plan, earlier: Sequence[Launch] = ()) -> tuple[Plan, list[Notice]]:
    """Returns the plan with one thread fewer, and a word on that, if other processes are busy.

    Threads that spin at a barrier all wait while one of them has lost its core, and such a stall
    falls on one side only. A comparison with `earlier` launches keeps to their number of threads.
    """
    threads = machine.usable_cores() - 1
    if not (threads and _is_ours_to_choose(plan)):
        return plan, []
    if earlier:
        is_wanted = all(launch.threads == threads for launch in earlier)
    else:
        is_wanted = load_on_our_cores(_WATCH_S) >= _BUSY
    if not is_wanted:
        return plan, []
    notice = (
        f"Other processes were busy, so the engines were timed on {threads} of the {threads + 1} "
        f"cores, which is far less noisy; to use all, set OMP_NUM_THREADS={threads + 1}."
    )
    return replace(plan, threads=threads), [Notice(text=notice)]


def _is_ours_to_choose(plan: Plan) -> bool:
    is_set = any(THREADS in case.options_for(each) for case in plan.cases for each in plan.targets)
    is_set = is_set or "OMP_NUM_THREADS" in os.environ
    return plan.can.steps_when_told and not (is_set or machine.gpus())
