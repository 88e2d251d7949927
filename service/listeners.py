"""Clients that wait for steps. They live on the event loop, and none can hold up the engine or another."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Iterator

from service.forecast import Publication
from service.refusal import Refusal
from service.settings import MAX_LISTENERS

# A slow client misses the steps that are older than both of these allow, and sees the gap in the ids.
BACKLOG_STEPS, BACKLOG_CELLS = 64, 50_000  # a cell is one symbol at one step


class Listener:
    def __init__(self) -> None:
        self.backlog: deque[Publication] = deque()
        self.news = asyncio.Event()

    async def wait(self, seconds: float) -> None:
        """Return when there is a step, the service is stopping, or the time is up."""
        if not self.backlog:
            self.news.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.news.wait(), seconds)


class Listeners:
    def __init__(self) -> None:
        self.all: set[Listener] = set()
        self.closed = False

    @contextlib.contextmanager
    def join(self) -> Iterator[Listener]:
        if len(self.all) >= MAX_LISTENERS:
            raise Refusal(429, f"At most {MAX_LISTENERS} clients may wait for steps at once.")
        self.all.add(listener := Listener())
        try:
            yield listener
        finally:
            self.all.discard(listener)

    def tell(self, publication: Publication) -> None:
        most = max(BACKLOG_STEPS, BACKLOG_CELLS // max(len(publication.forecast.step.symbols), 10))
        for listener in self.all:
            listener.backlog.append(publication)
            while len(listener.backlog) > most:
                listener.backlog.popleft()
            listener.news.set()

    def close(self) -> None:
        self.closed = True
        for listener in self.all:
            listener.news.set()
