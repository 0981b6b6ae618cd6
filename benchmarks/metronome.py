"""A completions server that keeps time closely: `python metronome.py PORT TTFT_S ITL_S`.

As each answer ends, it prints when its request came, the prompt's beginning, and the time now.
"""

import contextlib
import heapq
import json
import select
import socket
import sys
import time

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_CHUNK = {"id": "cmpl-0123456789abcdef", "object": "text_completion", "created": 0, "model": "m"}


def _frame(data: object) -> bytes:
    event = b"data: %s\n\n" % (data if isinstance(data, bytes) else json.dumps(data).encode())
    return b"%x\r\n%s\r\n" % (len(event), event)


def _token(finish_reason: str | None) -> bytes:
    choice = {"index": 0, "text": " word", "logprobs": None, "finish_reason": finish_reason}
    return _frame(_CHUNK | {"choices": [choice]})


class Metronome:
    """It never sleeps while a token is owed."""

    def __init__(self, port: int, ttft_s: float, itl_s: float) -> None:
        self._listener = socket.create_server(("127.0.0.1", port), backlog=4096)
        self._ttft_s, self._itl_s = ttft_s, itl_s
        self._poll = select.epoll()
        self._poll.register(self._listener, select.EPOLLIN)
        self._peers: dict[int, tuple[socket.socket, bytearray]] = {}
        self._owed: list[tuple[float, int, int, int]] = []  # when, to whom, left, and in all
        self._asked: dict[int, tuple[float, object]] = {}  # by peer, when and what

    def serve(self) -> None:
        token, last = _token(None), _token("length")
        while True:
            for descriptor, _ in self._poll.poll(0 if self._owed else -1):
                self._read(descriptor)
            for _ in range(16):
                if not self._owed or self._owed[0][0] > time.perf_counter():
                    break
                due, descriptor, left, total = heapq.heappop(self._owed)
                # Behind time it writes a few at once, so that it can outrun any client.
                count = min(left, 8, 1 + int((time.perf_counter() - due) / self._itl_s))
                data = token * count
                if left > count:
                    later = due + count * self._itl_s
                    heapq.heappush(self._owed, (later, descriptor, left - count, total))
                else:
                    usage = _frame({"choices": [], "usage": {"completion_tokens": total}})
                    data = token * (count - 1) + last + usage + _frame(b"[DONE]") + b"0\r\n\r\n"
                    print(json.dumps([*self._asked[descriptor], time.perf_counter()]), flush=True)
                with contextlib.suppress(KeyError, OSError):
                    self._peers[descriptor][0].sendall(data)

    def _read(self, descriptor: int) -> None:
        if descriptor == self._listener.fileno():
            peer, _ = self._listener.accept()
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._peers[peer.fileno()] = (peer, bytearray())
            self._poll.register(peer, select.EPOLLIN)
            return
        (peer, received), now, data = self._peers[descriptor], time.perf_counter(), b""
        with contextlib.suppress(OSError):
            data = peer.recv(65536)
        received += data
        if not data:
            self._peers.pop(descriptor)[0].close()
        elif received.startswith(b"GET") or (
            received[-1:] == b"}" and b"/completions" not in received
        ):
            received.clear()
            peer.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
        elif received.endswith(b"}"):
            body = json.loads(received.partition(b"\r\n\r\n")[2])
            count, self._asked[descriptor] = body["max_tokens"], (now, body["prompt"][:8])
            received.clear()
            peer.sendall(_HEAD)
            heapq.heappush(self._owed, (now + self._ttft_s, descriptor, count, count))


if __name__ == "__main__":
    Metronome(int(sys.argv[1]), *map(float, sys.argv[2:])).serve()
