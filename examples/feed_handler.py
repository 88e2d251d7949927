"""Send ticks to Meow in batches, and retry until each batch is stored.

python examples/feed_handler.py http://127.0.0.1:8000 < ticks.jsonl

Each line of the input is one tick in JSON. To use your own feed, put its ticks on the queue instead.
"""

import json
import os
import queue
import sys
import threading
import time

import httpx

MAX_BATCH = 5_000


def post(http: httpx.Client, urls: list[str], body: str) -> dict:
    """Sending a batch again is safe: the service knows a resend. With several instances, this finds the writer."""
    while True:
        try:
            reply = http.post(f"{urls[0]}/snapshot", content=body, headers={"Content-Type": "application/json"})
            if reply.status_code == 200:
                return reply.json()
            if reply.status_code < 500 and reply.status_code not in (408, 429):
                sys.exit(f"The service refused a batch: {reply.text}")
            pause = float(reply.headers.get("Retry-After", 1))
        except httpx.TransportError:
            pause = 1
        urls.append(urls.pop(0))
        time.sleep(pause / len(urls))


def send(ticks: queue.Queue, urls: list[str]) -> None:
    """One batch is in flight at a time, which keeps each symbol's ticks in order. None ends the feed."""
    key, ended = os.environ.get("MEOW_API_KEY"), False
    with httpx.Client(headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=60) as http:
        while not ended:
            batch = [ticks.get()]
            while not ticks.empty() and len(batch) < MAX_BATCH:  # whatever came while the last one was on its way
                batch.append(ticks.get())
            if ended := batch[-1] is None:
                batch.pop()
            reply = post(http, urls, json.dumps({"ticks": batch, "close": ended}))
            for rejection in reply["rejected"]:
                print(f"rejected {batch[rejection['index']]}: {rejection['reason']}", file=sys.stderr)
            for warning in reply["warnings"]:
                print(warning, file=sys.stderr)


def read_lines(ticks: queue.Queue) -> None:
    try:
        for line in filter(str.strip, sys.stdin):
            ticks.put(json.loads(line))
    finally:
        ticks.put(None)


if __name__ == "__main__":
    feed: queue.Queue = queue.Queue(maxsize=200_000)
    threading.Thread(target=read_lines, args=(feed,), daemon=True).start()
    send(feed, sys.argv[1:])
