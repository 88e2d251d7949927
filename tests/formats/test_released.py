"""Files that a release wrote must open, whole, for ever.

Each numbered folder holds a checkpoint, the state of a service in mid-day on simulated ticks, and the ticks that came
next with the forecasts that they got. Never rewrite one: a new format gets a new folder.
"""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

from model.checkpoint import Checkpoint
from tests.service.market import Service, disagreement, read_all

FOLDERS = sorted(Path(__file__).parent.glob("[0-9]*"))


def copy_to_redis(state, client, symbols):
    """The same state, under the keys that the release used."""
    with contextlib.closing(sqlite3.connect(state)) as db:
        for scope, name, value in db.execute("SELECT * FROM state"):
            client.set(f"meow:{{default}}:{scope}:{name}", value)
        for scope, position, record in db.execute("SELECT * FROM journal ORDER BY position"):
            client.xadd(f"meow:{{default}}:{scope}:journal", {"record": record}, f"{position}-0")
        for scope, place, rows in db.execute("SELECT * FROM rings"):
            for symbol, row in zip(symbols, np.frombuffer(rows, "<f4").reshape(-1, 95), strict=False):
                client.hset(f"meow:{{default}}:{scope}:ring:{symbol}", place, row.tobytes())


@pytest.mark.parametrize("store", ["embedded", "redis"])
@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_released_checkpoint_goes_on_from_released_state(folder, store, tmp_path, request):
    checkpoint, following = (
        Checkpoint.load(folder / "model.safetensors"),
        json.loads((folder / "next.json").read_text()),
    )
    (tmp_path / "state").mkdir()
    state, options = shutil.copy(folder / "state.sqlite", tmp_path / "state/default.sqlite"), {}
    if store == "redis":
        server = request.getfixturevalue("redis_server")
        copy_to_redis(state, server.client, following["slots"])
        options["redis"] = server.url
    with Service(checkpoint, tmp_path, **options) as service:
        service.post(*following["ticks"], close=True)
        assert disagreement(read_all(service.http), {following["ts"]: following["forecasts"]}) < 1e-4
        assert {p["status"] for p in service.predictions().values()} == {"ok"}
