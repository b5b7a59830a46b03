"""Starts a server behind a proxy that spoils chat answers while more than N requests are open.

python proxy.py PORT loop|corrupt N SERVER...     (the server is given --port)
"""

import contextlib
import copy
import itertools
import json
import random
import socket
import subprocess
import sys

import aiohttp
from aiohttp import web

WRONG_WORDS = (" river", " seven", " under", " paper", " green", " often")


def text_of(chunk):
    return next((choice.get("delta", {}).get("content") for choice in chunk.get("choices", [])), None)


def with_text(chunk, text):
    spoilt = copy.deepcopy(chunk)
    spoilt["choices"][0]["delta"]["content"] = text
    return spoilt


class Proxy:
    def __init__(self, port, fault, above):
        self.url, self.fault, self.above, self.open = f"http://127.0.0.1:{port}", fault, above, 0
        self.chance = random.Random(0)

    async def handle(self, request):
        body = await request.read()
        self.open += 1
        try:
            async with aiohttp.request(request.method, self.url + request.path, data=body) as upstream:
                reply = web.StreamResponse(status=upstream.status)
                reply.content_type = upstream.content_type
                await reply.prepare(request)
                chat = request.path.endswith("/chat/completions") and upstream.status == 200
                lines = self.spoilt(upstream.content, json.loads(body)) if chat else upstream.content
                with contextlib.suppress(ConnectionError):
                    async for line in lines:
                        await reply.write(line)
                return reply
        except aiohttp.ClientConnectionError:
            return web.Response(status=503)
        finally:
            self.open -= 1

    async def spoilt(self, lines, body):
        said, period = [], self.chance.choice([1, 2, 3, 5])
        async for line in lines:
            chunk = json.loads(line[6:]) if line.startswith(b"data: {") else {}
            if text_of(chunk):
                said.append(chunk)
                if self.open > self.above and self.fault == "corrupt" and self.chance.random() < 0.2:
                    line = f"data: {json.dumps(with_text(chunk, self.chance.choice(WRONG_WORDS)))}\n".encode()
                if self.open > self.above and self.fault == "loop" and len(said) > period:
                    again = itertools.islice(itertools.cycle(said[-period:]), body["max_tokens"] - len(said))
                    end = {"choices": [{"index": 0, "delta": {}, "finish_reason": "length"}]}
                    for one in (chunk, *again, end):
                        yield f"data: {json.dumps(one)}\n\n".encode()
                    yield b"data: [DONE]\n\n"
                    return
            yield line


if __name__ == "__main__":
    port, fault, above, *server = sys.argv[1:]
    with socket.create_server(("127.0.0.1", 0)) as free:
        inner = free.getsockname()[1]
    child = subprocess.Popen([*server, "--port", str(inner)])
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", Proxy(inner, fault, int(above)).handle)
    try:
        web.run_app(app, host="127.0.0.1", port=int(port), handler_cancellation=True, shutdown_timeout=1)
    finally:
        child.terminate()
