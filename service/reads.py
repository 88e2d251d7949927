"""What the `GET` routes answer: forecasts, the event stream, factor windows and the model."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from features.definitions import NAMES
from marketdata.hours import SECOND
from marketdata.schema import NO_TIME
from marketdata.times import parse_ts
from service.listeners import Listener
from service.node import Node
from service.refusal import Refusal
from service.ring import WINDOW

WAIT_SECONDS = 30  # for `?after=`, on top of one step
KEEP_ALIVE_SECONDS = 10


def predictions(node: Node, horizon: int | None, symbols: str | None = None) -> Response:
    _check_horizon(node, horizon)
    if (latest := node.latest()) is None or horizon not in latest.forecast.horizons:
        raise Refusal(503, f"There is no forecast yet: {node.worker.trouble or 'no step has closed'}.")
    wanted = {symbols, *map(str.strip, symbols.split(","))} if symbols else None
    age = max(node.engine.now() - latest.forecast.computed_at, 0) // SECOND
    headers = {"age": str(age), "cache-control": "no-store"}
    return Response(latest.body(horizon, wanted), headers=headers, media_type="application/json")


async def wait_for_step(node: Node, request: Request, horizon: int, after: str, seconds: float | None) -> bool:
    """Whether a step that ends after this time closed soon enough."""
    _check_horizon(node, horizon)
    clock = node.engine.state.clock
    # An offset's plus sign that was not escaped arrives as a space.
    ts = parse_ts(after[:19] + after[19:].replace(" ", "+"), clock.hours.timezone)
    if ts == NO_TIME:
        raise Refusal(422, "after must be an RFC 3339 time or epoch milliseconds.")
    with node.listeners.join() as listener, contextlib.suppress(TimeoutError):
        async with asyncio.timeout(WAIT_SECONDS + clock.step / SECOND if seconds is None else seconds):
            while not (latest := node.engine.latest) or latest.ts <= ts:
                if node.listeners.closed or await request.is_disconnected():
                    return False
                listener.backlog.clear()
                await listener.wait(1)
            return True
    return False


class EventStream(Response):
    """Server-sent events, starting with the latest step."""

    media_type = "text/event-stream"

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.node = node

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self.node.listeners.join() as listener:
            if latest := self.node.engine.latest:
                listener.backlog.append(latest)
            headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
            await StreamingResponse(self._events(listener), 200, headers, self.media_type)(scope, receive, send)

    async def _events(self, listener: Listener) -> AsyncIterator[bytes]:
        sent = (-1, -1)  # steps that closed while the client was joining can be announced after the latest
        while not self.node.listeners.closed:
            if not listener.backlog:
                yield b": waiting\n\n"
            else:
                step = (publication := listener.backlog.popleft()).forecast.step
                if step.run != sent[0] or step.index > sent[1]:
                    yield publication.as_of(self.node.engine.now()).event
                    sent = step.run, step.index
            await asyncio.sleep(0)  # a long backlog must not keep the event loop to itself
            await listener.wait(KEEP_ALIVE_SECONDS)


def window(node: Node, symbol: str, with_open: bool) -> dict[str, Any]:
    """With `with_open`, call it on the engine's thread."""
    state = node.engine.state
    last, when = state.last, state.clock.hours.isoformat
    reply: dict[str, Any] = {"symbol": symbol, "names": NAMES, "ts": [], "values": [], "open": None}
    if last and symbol in last.symbols:
        slot = last.symbols.index(symbol)
        steps = np.arange(max(min(last.since[slot], last.index + 1), last.index - WINDOW + 1), last.index + 1)
        rows = state.ring.block(steps.tolist(), slice(slot, slot + 1))[1][0]
        kept = rows[:, -1] == steps + 1
        reply |= {
            "ts": list(map(when, state.clock.schedule(last.day).ends[steps[kept]])),
            "values": rows[kept, :-1].tolist(),
        }
    pipeline = state.pipeline
    if pipeline is None or symbol not in pipeline.gate.slots:
        raise Refusal(404, "That symbol has had no tick today.")
    if with_open and (preview := pipeline.preview()) and preview.present[-1, slot := pipeline.gate.slots[symbol]]:
        reply["open"] = {"ts": when(preview.ends[-1]), "values": preview.factors[-1, slot].tolist()}
    return reply


def model(node: Node) -> dict[str, Any]:
    checkpoint, forecaster = node.engine.predictor.checkpoint, node.engine.predictor.forecaster
    return {
        "id": checkpoint.id,
        "device": forecaster.device,
        "precision": forecaster.precision,
        "parameters": sum(parameter.numel() for parameter in checkpoint.members[0].parameters()),
        "members": len(checkpoint.members),
        "horizons": checkpoint.horizons,
        "clock": checkpoint.clock.to_dict(),
        "feed": {"depth": checkpoint.feed.depth, "fields": checkpoint.feed.fields},
        "simulated": checkpoint.feed.simulated,
        "symbols": checkpoint.symbols,
        "factors": NAMES,
        "training": checkpoint.training,
    }


def _check_horizon(node: Node, horizon: int | None) -> None:
    if horizon not in (horizons := node.engine.predictor.checkpoint.horizons):
        raise Refusal(404, f"The model's horizons are {', '.join(map(str, horizons))}.", horizons=horizons)
