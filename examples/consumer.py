"""At each step, print the symbols whose expected move is more than half their spread.

python examples/consumer.py http://127.0.0.1:8000
"""

import os
import sys
import time
from collections.abc import Iterator

import httpx

HORIZON = 12


def steps(url: str) -> Iterator[dict]:
    """Each newest step, as soon as it closes. A slow reader skips steps; `GET /stream` gives them all."""
    key, after = os.environ.get("MEOW_API_KEY"), {}
    with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=30) as http:
        while True:
            try:
                reply = http.get(f"/predict/{HORIZON}", params=after)
            except httpx.TransportError:
                reply = httpx.Response(503)
            if reply.status_code in (429, 503):
                time.sleep(1)
            elif reply.status_code != 204:  # 204: no step closed in time, so ask again
                step = reply.raise_for_status().json()
                after = {"after": step["ts"], "timeout": 20}
                yield step


if __name__ == "__main__":
    for step in steps(sys.argv[1]):
        usable = [p for p in step["predictions"] if p["status"] == "ok"]
        picks = {
            p["symbol"]: f"{p['value'] * 1e4:+.1f} bp" for p in usable if abs(p["value"]) > p["spread"] / p["mid"] / 2
        }
        print(step["ts"], picks, flush=True)
