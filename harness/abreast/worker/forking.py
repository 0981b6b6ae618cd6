"""Copies of a worker that has imported its engine, each of which starts one engine and ends."""

import os
import socket
import sys
import threading


def is_safe() -> bool:
    """Returns False if a copy would lack a thread of this process, or share its hold on a GPU."""
    torch = sys.modules.get("torch")
    is_on_a_gpu = bool(torch and torch.cuda.is_initialized())
    return sys.platform == "linux" and threading.active_count() == 1 and not is_on_a_gpu


def fork(channel: socket.socket) -> socket.socket | None:
    """Returns the copy's own channel in the copy, and here None, having sent its other end.

    The copy is orphaned, for the harness to adopt: only a parent can wait for a process to stop.
    """
    ours, theirs = socket.socketpair()
    if between := os.fork():
        with ours, theirs:
            os.waitpid(between, 0)
            socket.send_fds(channel, [b" "], [theirs.fileno()])
        return None
    os.setsid()  # at once, or it would be stopped with this group
    if os.fork():
        os._exit(0)
    os.setsid()
    theirs.close()
    return ours
