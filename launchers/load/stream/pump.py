"""One process's share of a load: an epoll loop that keeps its streams full.

Times come from the kernel, so a late read does not move them. But the kernel keeps only the last time for
bytes that wait together, so streams that still await their first token are read ahead of the others.
"""

import select
import ssl
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import httptools
import numpy as np

from launchers.load.stream.connection import TIMESPEC, Address, Connection
from launchers.load.stream.reply import Reply
from launchers.load.stream.tally import Record, Tally

NAP_S = 0.005  # the longest wait, so that oversleeping shows
BATCH = 64
WELL_BEHIND_S = 0.02
IDLE_S = 1.0  # servers close idle connections, some after two seconds
CHORES_S = 0.1
_BROKEN = (OSError, httptools.HttpParserError, httptools.HttpParserUpgrade)
_IN, _OUT = select.EPOLLIN, select.EPOLLOUT


class Request(NamedTuple):
    wire: bytes
    sent_tokens: int | None = None
    asked_tokens: int | None = None


class Requests(Protocol):
    def __len__(self) -> int: ...
    def request(self, index: int) -> Request: ...


@dataclass(frozen=True)
class Load:
    address: Address
    requests: Requests
    streams: int
    due: Sequence[float] | None = None  # when each request arrives; None is a closed loop
    keep: bool = False  # the text and logprobs
    timeout_s: float | None = None  # for each request


class Gauge(Protocol):
    """Shared with whoever watches."""

    chunks: int
    finished: int
    in_flight: int
    prefilling: int
    stop: bool


@dataclass(slots=True)
class _Flight:
    index: int
    request: Request
    sent: float
    lag: float
    queued: float
    unseen: float = 0  # how long the client had not looked when the first token was read
    first_chunks: int = 0


class Pump:
    def __init__(self, load: Load, indices: Sequence[int], streams: int, gauge: Gauge) -> None:
        self._load, self._gauge = load, gauge
        self._todo = deque(indices)
        self._streams = min(streams, len(indices))
        self._context = ssl.create_default_context() if load.address.tls_name else None
        self._all, self._urgent = select.epoll(), select.epoll()
        self._connections: dict[int, Connection] = {}
        self._flights: dict[int, _Flight] = {}
        self._prefilling: set[int] = set()
        self._writing: set[int] = set()
        self._idle: dict[int, float] = {}
        self._freed: deque[float] = deque([0.0] * self._streams)  # when each free stream became so
        self._keeps_alive: bool | None = None
        self._counts_tokens = False
        self._finished_chunks = 0
        self._start = self._looked = self._epoch = 0.0
        self._tally = Tally()

    def connect(self) -> None:
        """Opens a closed loop's connections before the clock starts, a few at a time for short backlogs."""
        opening: list[Connection] = []
        left = self._streams if self._load.due is None else 0
        moved = time.monotonic()
        while (left or opening) and time.monotonic() - moved < 3 and not self._gauge.stop:
            while left and len(opening) < (64 if self._context else 4):
                opening.append(self._open())
                self._idle[opening[-1].fd] = np.inf
                left -= 1
            self._serve(self._all.poll(CHORES_S))
            still = [one for one in opening if not one.open and self._connections.get(one.fd) is one]
            moved, opening = time.monotonic() if len(still) < len(opening) else moved, still

    def run(self, start: float) -> Tally:
        """`start` is on the monotonic clock."""
        time.sleep(max(0.0, start - time.monotonic()))
        self._start = self._looked = caught_up = chores = start
        cpu, behind, clock = time.thread_time(), 0.0, time.monotonic
        self._epoch = time.time() - clock()
        while (self._todo or self._flights) and not self._gauge.stop:
            before = clock()
            if before >= chores:
                self._chores(before)
                chores = before + CHORES_S
            nap = self._dispatch() if self._freed and self._todo else NAP_S
            before = clock()
            events = self._all.poll(nap, BATCH)
            looked = min(clock(), before + nap + 0.001)
            if len(events) < BATCH:
                behind += looked - caught_up if looked - caught_up > WELL_BEHIND_S else 0
                caught_up = looked
            elif self._prefilling:
                self._serve(self._urgent.poll(0, len(self._prefilling)))
            self._serve(events)
            self._looked = looked
        elapsed = clock() - start
        behind += clock() - caught_up if clock() - caught_up > WELL_BEHIND_S else 0
        self._tally.cpu, self._tally.behind = (time.thread_time() - cpu) / elapsed, behind / elapsed
        self._tally.settle()
        return self._tally

    def close(self) -> None:
        for connection in self._connections.values():
            connection.socket.close()
        self._all.close()
        self._urgent.close()

    def _chores(self, now: float) -> None:
        before, wall, after = time.monotonic(), time.time(), time.monotonic()
        if after - before < 2e-5:
            self._epoch = wall - before  # the kernel stamps by the wall clock, which may be set
        open_bytes = sum(len(self._connections[fd].reply.stamps) for fd in self._flights)
        self._gauge.chunks = self._finished_chunks + open_bytes // TIMESPEC.size
        self._gauge.finished, self._gauge.prefilling = len(self._tally.records), len(self._prefilling)
        self._gauge.in_flight = len(self._flights)
        for fd in [fd for fd, since in self._idle.items() if now - since > IDLE_S or not self._todo]:
            self._drop(self._connections[fd])
        if limit := self._load.timeout_s:
            for fd in [fd for fd, flight in self._flights.items() if now - self._start - flight.sent > limit]:
                self._connections[fd].reply.fail("timeout")
                self._finish(self._connections[fd])

    def _dispatch(self, most: int = BATCH) -> float:
        """Sends some of what is due, and says how long the loop may wait."""
        due = self._load.due
        for _ in range(most):
            if not (self._freed and self._todo):
                return NAP_S if self._flights else 0
            index = self._todo[0]
            arrival = 0.0 if due is None else due[index]
            if (early := arrival - (time.monotonic() - self._start)) > 0:
                return min(early, NAP_S)
            self._todo.popleft()
            freed = self._freed.popleft()
            request = self._load.requests.request(index)
            connection = self._connections[self._idle.popitem()[0]] if self._idle else self._open()
            sent = time.monotonic() - self._start
            queued = 0.0 if due is None else max(0.0, freed - arrival)
            self._send(connection, _Flight(index, request, sent, sent - max(freed, arrival), queued))
        return 0

    def _send(self, connection: Connection, flight: _Flight) -> None:
        self._flights[connection.fd] = flight
        self._prefilling.add(connection.fd)
        self._urgent.register(connection.fd, _IN)
        connection.begin(flight.request.wire, Reply(self._load.keep or not self._counts_tokens))
        flight.request = flight.request._replace(wire=b"")
        if connection.open:
            flight.sent = time.monotonic() - self._start
            self._serve([(connection.fd, _OUT)])

    def _serve(self, events: list[tuple[int, int]]) -> None:
        connections, prefilling = self._connections, self._prefilling
        for fd, mask in events:
            connection = connections.get(fd)
            if connection is None:
                continue
            try:
                if mask != _OUT:
                    connection.read()
                if (mask != _IN or not connection.heard) and not connection.ended:
                    connection.write()
                    self._watch(connection)
            except _BROKEN as error:
                self._break(connection, error)
                continue
            if fd in prefilling and connection.reply.stamps:
                flight = self._flights[fd]
                flight.unseen = time.monotonic() - max(self._looked, self._start + flight.sent)
                flight.first_chunks = len(connection.reply.stamps) // TIMESPEC.size
                prefilling.remove(fd)
                self._urgent.unregister(fd)
            if connection.ended:
                self._finish(connection)

    def _watch(self, connection: Connection) -> None:
        if connection.wants_to_write != (connection.fd in self._writing):
            self._writing ^= {connection.fd}
            self._all.modify(connection.fd, _IN | _OUT if connection.wants_to_write else _IN)

    def _open(self) -> Connection:
        connection = Connection(self._load.address, self._context)
        self._connections[connection.fd] = connection
        self._writing.add(connection.fd)
        self._all.register(connection.fd, _IN | _OUT)
        return connection

    def _drop(self, connection: Connection) -> None:
        del self._connections[connection.fd]
        self._idle.pop(connection.fd, None)
        self._writing.discard(connection.fd)
        self._prefilling.discard(connection.fd)
        self._all.unregister(connection.fd)
        connection.socket.close()

    def _break(self, connection: Connection, error: Exception) -> None:
        if not connection.busy:
            self._drop(connection)
        elif connection.ended:
            connection.reusable = False
            self._finish(connection)
        elif connection.served and not (connection.heard or self._keeps_alive) and connection.was_reset():
            # This server closes after each reply without saying so, and never read the request.
            self._keeps_alive = False
            self._todo.appendleft(self._flights.pop(connection.fd).index)
            self._freed.append(time.monotonic() - self._start)
            connection.release()
            self._drop(connection)
        else:
            connection.reply.fail(
                str(error) if type(error) is ConnectionError else f"{type(error).__name__}: {error}"
            )
            connection.reusable = False
            self._finish(connection)

    def _finish(self, connection: Connection) -> None:
        flight, reply, now = self._flights.pop(connection.fd), connection.reply, time.monotonic()
        if connection.served and connection.heard and self._keeps_alive is None:
            self._keeps_alive = True
        connection.release()
        seconds, nanoseconds = np.frombuffer(reply.stamps + reply.stamp, np.int64).reshape(-1, 2).T
        times = (seconds - (self._epoch + self._start)) + nanoseconds * 1e-9
        ended = float(times[-1]) if reply.stamp and not reply.error else now - self._start
        record = _record(flight, reply, times[:-1], ended, connection)
        if reply.usage and reply.usage.completion_tokens:
            self._counts_tokens = True
        if self._load.keep or (record.output_tokens is None and not reply.error):
            record.text, record.reasoning = "".join(reply.text), "".join(reply.reasoning)
            record.logprobs = reply.logprobs if self._load.keep else None
        self._tally.add(record, times[:-1])
        self._finished_chunks += record.chunks
        self._freed.append(ended)
        if connection.reusable and not reply.error and self._todo and self._keeps_alive is not False:
            self._idle[connection.fd] = now
            self._dispatch(1)
        else:
            self._drop(connection)


def _record(flight: _Flight, reply: Reply, times: np.ndarray, ended: float, connection: Connection) -> Record:
    record = Record(
        index=flight.index,
        start_s=flight.sent,
        e2e_s=ended - flight.sent,
        sent_tokens=flight.request.sent_tokens,
        asked_tokens=flight.request.asked_tokens,
        chunks=len(times),
        finish_reason=reply.finish_reason,
        status=connection.status,
        error=reply.error,
        lag_s=max(0.0, flight.lag),
        queued_s=flight.queued,
    )
    if usage := reply.usage:
        record.input_tokens, record.output_tokens = usage.prompt_tokens, usage.completion_tokens
        record.cached_tokens = (
            usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else None
        )
    if len(times) and not reply.error:
        first, last = float(times[0]), float(times[-1])
        record.ttft_s, record.e2e_s = first - flight.sent, last - flight.sent
        if not connection.stamped:
            record.doubt_s = flight.unseen
        elif (merged := flight.first_chunks - 1) > 0:
            later = len(times) - flight.first_chunks
            record.doubt_s = min(flight.unseen, merged * (last - first) / later if later else record.ttft_s)
    return record
