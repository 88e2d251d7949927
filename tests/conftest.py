import os
import shutil
from pathlib import Path

import pytest

from tests.servers import RedisServer


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds `data/cn10`, `data/tw50` and `formats`."""
    if not os.environ.get("MEOW_DATA"):
        pytest.skip("set MEOW_DATA to run the tests on real market data")
    folder = Path(os.environ["MEOW_DATA"]).resolve()
    return folder.parent if (folder / "cn10").is_dir() else folder


@pytest.fixture(scope="session")
def program():
    """Finds a program that a test needs. Where it is missing the test is skipped, but in CI it fails."""

    def find(name):
        if not (path := shutil.which(name)):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture
def redis_server(program, tmp_path):
    program("redis-server")
    with RedisServer(tmp_path) as server:
        yield server
