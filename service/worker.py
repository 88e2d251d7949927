"""The one thread that drives the engine, so that a model step holds up no probe and no read."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from features.gate import OUTCOMES, REJECTED
from marketdata.errors import MeowError
from marketdata.hours import SECOND
from service.engine import Engine
from service.intake import Submission, Verdict
from service.refusal import Refusal
from service.replica import POLL_SECONDS, Replica
from service.settings import MAX_TICKS
from service.store.contract import Fenced, Store, StoreError
from service.tenure import Tenure

RETRY_SECONDS = 2

log = logging.getLogger("meow")


@dataclass(slots=True)
class Job:
    """Ticks to take, or a function to call on the engine's thread."""

    work: Submission | Callable[[], Any]
    ticket: Any  # the sender's, handed back with the result
    started: float
    result: Any = None  # a reply, the function's value, or an exception


class Worker:
    def __init__(self, engine: Engine, store: Store, deliver: Callable[[list[Job]], None]) -> None:
        self.engine, self.replica, self.deliver = engine, Replica(engine, store), deliver
        self.inbox: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._run, name="meow_engine", daemon=True)
        self._jobs: list[Job] = []
        self._stopping = False
        self._retry_at = 0.0  # set while the stored state cannot be loaded

    @property
    def trouble(self) -> str | None:
        """Why this instance is not ready."""
        tenure = self.replica.tenure
        return str(tenure.failure) if tenure and tenure.failure else self.replica.trouble

    @property
    def role(self) -> str:
        return "none" if self.trouble else "writer" if self.replica.tenure else "follower"

    def journal(self) -> Tenure:
        """Where to write, or the refusal that says why this instance cannot."""
        if (tenure := self.replica.tenure) is None or self.replica.trouble:
            reason = self.trouble or "this instance is a follower; send writes to the namespace's writer"
            raise Refusal(503, f"Nothing was changed: {reason}.")
        return tenure

    def reset(self) -> None:
        if self._retry_at:
            self._retry_at = 0
            self.replica.discard()
        self.engine.reset(self.journal())
        log.warning("the day's state was reset")

    def stop(self) -> None:
        """Finish the work in hand and give up the lease."""
        self.inbox.put(None)
        self.thread.join()

    def _run(self) -> None:
        while not self._stopping:
            try:
                self._turn()
            except StoreError as error:
                self.replica.step_down(error)
                self._refuse_writes()
                time.sleep(0 if isinstance(error, Fenced) else POLL_SECONDS)
        if tenure := self.replica.tenure:
            tenure.end(release=True)

    def _turn(self) -> None:
        if self.replica.tenure is None and time.monotonic() >= self._retry_at:
            self._sync()
        tenure, due = self.replica.tenure, self.engine.due()
        wait = min(max(due - self.engine.now(), 0) / SECOND, POLL_SECONDS) if due else POLL_SECONDS
        self._collect(wait if tenure or self._retry_at else 0)
        while self._jobs:
            self._serve()
        if tenure := self.replica.tenure:
            if self.inbox.empty():  # ticks that came in time go first
                self.engine.close_if_due(tenure)
            tenure.settle()

    def _sync(self) -> None:
        failed_before, self._retry_at = self._retry_at, 0
        try:
            self.replica.sync()
        except MeowError as error:
            if not failed_before:
                log.error("the stored state cannot be loaded", extra={"reason": str(error)})
            self.replica.trouble = f"{error} POST /reset discards it"
            self._retry_at = time.monotonic() + RETRY_SECONDS

    def _collect(self, wait: float) -> None:
        try:
            job = self.inbox.get(timeout=wait) if wait else self.inbox.get_nowait()
            while job:
                self._jobs.append(job)
                job = self.inbox.get_nowait()
            self._stopping = True
        except queue.Empty:
            pass

    def _serve(self) -> None:
        """Answer the first job, and those after it that can share its commit."""
        work = self._jobs[0].work
        try:
            results = self._submit() if isinstance(work, Submission) else [work()]
        except Refusal as refusal:
            results = [refusal]
        done, self._jobs = self._jobs[: len(results)], self._jobs[len(results) :]
        for job, result in zip(done, results, strict=True):
            job.result = result
        self.deliver(done)
        if tenure := self.replica.tenure:
            tenure.settle()

    def _submit(self) -> list[Any]:
        engine, ticks = self.engine, 0
        group: list[Submission] = []
        for job in self._jobs:
            if not isinstance(job.work, Submission) or (group and ticks + len(job.work.ticks) > MAX_TICKS):
                break
            group.append(job.work)
            ticks += len(job.work.ticks)
        before = engine.state.last
        verdicts = engine.submit(group, self.journal())
        if engine.state.last is not before:
            engine.metrics.stage["tick_to_forecast"].observe(
                time.perf_counter() - self._jobs[len(verdicts) - 1].started
            )
        counts = *zip(*(verdict.counts for verdict in verdicts), strict=True), [len(v.rejected) for v in verdicts]
        for counter, numbers in zip(engine.metrics.ticks, counts, strict=True):
            if total := sum(numbers):
                counter.inc(total)
        return [self._reply(verdict) for verdict in verdicts]

    def _reply(self, verdict: Verdict) -> dict[str, Any] | Refusal:
        rejected = [{"index": index, "reason": reason} for index, reason in verdict.rejected.items()]
        if verdict.unfit:
            return Refusal(422, f"No tick can be used. The first: {rejected[0]['reason']}.", rejected=rejected)
        reply: dict[str, Any] = dict(zip(OUTCOMES[:REJECTED], verdict.counts, strict=True))
        latest = self.engine.latest
        return reply | {"rejected": rejected, "warnings": self.engine.warnings, "ts": latest and latest.ts_text}

    def _refuse_writes(self) -> None:
        """Answer all that waits, now: the next call to a slow store would keep it waiting."""
        self._collect(0)
        while self._jobs:
            self._serve()
