"""An OpenAI-compatible server with known timing, in which the habits of real ones are planted.

python timed_server.py PORT '{"ttft": 0.05, "itl": 0.01}'
"""

import asyncio
import contextlib
import json
import os
import random
import sys
import threading
import time

_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


class TimedServer:
    """`fault` strikes every `every`-th request after the first `after`."""

    def __init__(self, **habits):
        self.habits = {"ttft": 0.002, "itl": 0.001, "every": 1, "after": 0, "chunk": 1} | habits
        self.requests, self.prompts = [], set()
        self.heads = []  # the first line and the fields of each request
        self.pages = self.habits.get("pages", {})  # by path; a function is called for its page
        self.in_flight = self.most_in_flight = 0

    def __enter__(self):
        ready = threading.Event()
        self.thread = threading.Thread(target=asyncio.run, args=[self.serve(0, ready)], daemon=True)
        self.thread.start()
        ready.wait()
        return self

    def __exit__(self, *_):
        with contextlib.suppress(RuntimeError):
            self.loop.call_soon_threadsafe(self.over.set)
        self.thread.join()

    async def serve(self, port, ready):
        self.loop, self.over = asyncio.get_running_loop(), asyncio.Event()
        self.slots = asyncio.Semaphore(self.habits.get("slots", 10_000))
        how = {"backlog": 4096, "ssl": self.habits.get("tls")}
        self.server = await asyncio.start_server(self.connection, "127.0.0.1", port, **how)
        scheme = "https" if how["ssl"] else "http"
        self.url = f"{scheme}://127.0.0.1:{self.server.sockets[0].getsockname()[1]}/v1"
        self.target = f"openai@{self.url}"
        ready.set()
        await self.over.wait()
        self.server.close()

    async def connection(self, reader, writer):
        gone = (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with contextlib.suppress(*gone), contextlib.closing(writer):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                fields = {k.lower(): v for k, v in (line.split(": ", 1) for line in lines)}
                body = await reader.readexactly(int(fields.get("content-length", 0)))
                given = fields.get("authorization", "").removeprefix("Bearer ")
                self.heads.append((first, fields))
                path = first.split()[1].partition("?")[0]
                if given != self.habits.get("key", given):
                    self.plain(writer, 401, {"error": {"message": f"Wrong key: {given}"}})
                elif page := self.pages.get(path):
                    self.plain(writer, 200, page() if callable(page) else page)
                elif first.startswith("GET"):
                    model = {"id": "timed", "owned_by": self.habits.get("owner", "tests")}
                    self.plain(writer, 200, {"data": [model]})
                else:
                    await self.answer(json.loads(body) | {"path": path}, writer)

    def plain(self, writer, status, body):
        body = (body if isinstance(body, str) else json.dumps(body)).encode()
        writer.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body))

    async def answer(self, request, writer):
        habits = self.habits
        request["at"] = time.perf_counter()
        self.requests.append(request)
        request.setdefault("max_tokens", request.get("max_completion_tokens"))
        if habits.get("refuses") in request:
            self.plain(writer, 400, {"error": {"message": "not here"}})
            return
        if not request.get("stream"):
            whole = {"message": {"content": "a"}, "finish_reason": "length"}
            usage = {"completion_tokens": request["max_tokens"]}
            self.plain(writer, 200, {"choices": [whole], "usage": usage})
            return
        number = len(self.requests) - habits["after"]
        fault = habits.get("fault") if number > 0 and number % habits["every"] == 0 else None
        if fault and habits.get("quotes"):
            habits["says"] = f"cannot take {request['prompt']}"
        if isinstance(fault, int):
            self.plain(writer, fault, {"error": {"message": self.habits.get("says", "not now")}})
            return
        if fault == "die":
            self.server.close()
            self.over.set()
            raise ConnectionError
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        writer.write(_HEAD)
        async with self.slots:
            try:
                await self.stream(request, fault, writer)
            finally:
                self.in_flight -= 1
                request["ended"] = time.perf_counter()
        writer.write(b"0\r\n\r\n")

    async def stream(self, request, fault, writer):
        habits, chat = self.habits, "messages" in request
        prompt = str([request.get("prompt") or request["messages"], request.get("cache_salt")])
        warm = habits.get("prefix_cache") and prompt in self.prompts
        self.prompts.add(prompt)
        first = time.perf_counter() + (0 if warm else habits["ttft"])
        if chat:
            await self.send(writer, {"choices": [{"delta": {"role": "assistant", "content": ""}}]})
        while fault == "hang":
            await self.frame(writer, b": still here\n\n")
            await asyncio.sleep(0.05)
        while fault == "endless":
            await self.send(writer, {"choices": [{"text": "a"}]})
            await asyncio.sleep(0.001)
        while fault == "one line":
            await self.frame(writer, b"x" * 2**20)
            await writer.drain()
        count = 0 if fault == "empty" else min(request["max_tokens"], habits.get("most", 10**9))
        words = random.Random(habits.get("voice", 0))
        for start in range(0, count, habits["chunk"]):
            size = min(habits["chunk"], count - start)
            await self.until(first + (start + size - 1) * habits["itl"])
            text = "".join(words.choice(habits.get("words", "é世a🙂")) for _ in range(size))
            thinking = start < habits.get("reasoning", 0)
            delta = {"reasoning_content" if thinking else "content": text}
            call = {"arguments": " "} if start else {"name": habits.get("calls"), "arguments": "{"}
            delta = {"tool_calls": [{"index": 0, "function": call}]} if "calls" in habits else delta
            await self.send_each(request, writer, {"delta": delta} if chat else {"text": text})
            request["sent"] = start + size
            if fault == "cut":
                raise ConnectionError
            if fault == "error":
                await self.send(writer, {"error": {"message": habits.get("says", "out of luck")}})
                break
        if fault not in ("empty", "error"):
            reason = "length" if count == request["max_tokens"] else "stop"
            last = {"delta": {}} if chat else {"text": ""}
            await self.send_each(request, writer, last | {"finish_reason": reason})
            if habits.get("usage", True):
                await self.send(writer, {"choices": [], "usage": {"completion_tokens": count}})
        await self.frame(writer, b"data: [DONE]\n\n")

    async def send_each(self, request, writer, choice):
        for index in range(request.get("n", 1)):
            await self.send(writer, {"choices": [{"index": index} | choice]})

    async def until(self, moment):
        if (wait := moment - time.perf_counter()) > 0:
            await asyncio.sleep(wait)

    async def send(self, writer, chunk):
        data = b"data: %s\n\n" % json.dumps(chunk, ensure_ascii=False).encode()
        if not self.habits.get("messy"):
            await self.frame(writer, data)
            return
        data = b": ping\n\n".replace(b"\n", b"\r\n") + data.replace(b"\n", b"\r\n")
        for start in range(0, len(data), 2):  # through frames and characters alike
            await self.frame(writer, data[start : start + 2])
            await asyncio.sleep(0)

    async def frame(self, writer, data):
        writer.write(b"%x\r\n%s\r\n" % (len(data), data))
        if writer.is_closing():
            raise ConnectionError


if __name__ == "__main__":
    print("has the key" if "OPENAI_API_KEY" in os.environ else "serving", flush=True)
    habits = json.loads(sys.argv[2]) if sys.argv[2:] else {}
    asyncio.run(TimedServer(**habits).serve(int(sys.argv[1]), threading.Event()))
