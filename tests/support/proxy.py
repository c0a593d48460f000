"""A loopback proxy in front of the real API server that misbehaves on request.

Set `proxy.rule` to a function from a `Call` to a `Fault`, or to None to let the call through.
"""

import asyncio
import json
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass

import aiohttp
from aiohttp import web
from yarl import URL

from tests.support.waiting import until

VERBS = {"POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}


@dataclass
class Call:
    verb: str
    resource: str
    query: dict
    body: dict | None
    # What the API server answered; None if it was not asked, or has not answered yet.
    status: int | None = None

    @property
    def is_write(self):
        return self.verb in VERBS.values()


@dataclass
class Fault:
    delay: float = 0
    # Hold the call until this is set.
    until: threading.Event | None = None
    # Answer with this status without asking the server. A watch gets a 410 as an event, as it really would.
    refuse: int | None = None
    retry_after: int | None = None
    # Let the server act, then close the connection instead of replying.
    lose_reply: bool = False
    # Neither ask the server nor ever reply.
    hang: bool = False
    # Send this in place of the request's body, as a mutating webhook would have it.
    body: dict | None = None


class FaultyProxy:
    def __init__(self, apiserver):
        self.rule = None
        # Called with each call once the server has acted on it, and before the reply is passed on.
        self.after = lambda call: None
        self.calls = []
        self._apiserver = apiserver
        self._watches = set()
        self._silenced = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self):
        self._thread.start()
        self._run(self._start())
        return self

    def __exit__(self, *_):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def count(self, verb, resource, status=...):
        calls = (call for call in list(self.calls) if (call.verb, call.resource) == (verb, resource))
        return sum(status in (..., call.status) for call in calls)

    @property
    def open_watches(self):
        return len(self._watches - self._silenced)

    def cut_watches(self):
        async def cut():
            for connection in list(self._watches):
                connection.abort()

        self._run(cut())

    def silence_watches(self):
        """Leave every present watch half-open: it stays connected, and nothing more comes."""
        self._silenced.update(list(self._watches))

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result(30)

    async def _start(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(self._apiserver.ca_file)
        connector = aiohttp.TCPConnector(ssl=tls, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _stop(self):
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request):
        connection, body = request.transport, await request.read()
        call = _describe(request, body)
        self.calls.append(call)
        rule = self.rule
        fault = (rule and rule(call)) or Fault()
        await (self._loop.create_future() if fault.hang else asyncio.sleep(fault.delay))
        if fault.until:
            await until(fault.until.is_set, within=120)
        if fault.refuse:
            return _refusal(call, fault)
        body = body if fault.body is None else json.dumps(fault.body)
        headers = {name: request.headers[name] for name in FORWARDED if name in request.headers}
        url = URL(self._apiserver.url + request.raw_path, encoded=True)
        with suppress(aiohttp.ClientError, ConnectionError):
            async with self._session.request(
                request.method, url, data=body or None, headers=headers
            ) as reply:
                call.status = reply.status
                self.after(call)
                if call.verb == "watch" and reply.ok:
                    return await self._relay(request, reply)
                if not fault.lose_reply:
                    headers = {name: reply.headers[name] for name in FORWARDED if name in reply.headers}
                    return web.Response(status=reply.status, body=await reply.read(), headers=headers)
        connection.abort()
        return web.Response()

    async def _relay(self, request, reply):
        connection, response = request.transport, web.StreamResponse()
        self._watches.add(connection)
        try:
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                if connection not in self._silenced:
                    await response.write(chunk)
            if connection in self._silenced:
                await self._loop.create_future()
            return response
        finally:
            self._watches.remove(connection)


FORWARDED = ("Accept", "Authorization", "Content-Type", "Retry-After", "User-Agent")


def _describe(request, body):
    parts = request.path.split("/")[3 if request.path.startswith("/api/") else 4 :]
    if len(parts) > 2 and parts[0] == "namespaces":
        parts = parts[2:]
    read = "watch" if "watch" in request.query else "get" if len(parts) > 1 else "list"
    # An informer's look at the server's resourceVersion.
    read = "version" if dict(request.query) == {"limit": "1"} else read
    return Call(VERBS.get(request.method, read), parts[0], dict(request.query), json.loads(body or "null"))


def _refusal(call, fault):
    status = {
        "kind": "Status",
        "code": fault.refuse,
        "reason": "Injected",
        "message": "injected by the proxy",
    }
    if call.verb == "watch" and fault.refuse == 410:
        return web.Response(text=json.dumps({"type": "ERROR", "object": status}) + "\n")
    headers = {} if fault.retry_after is None else {"Retry-After": str(fault.retry_after)}
    return web.json_response(status, status=fault.refuse, headers=headers)
