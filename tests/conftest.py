import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds `data/cn10`, `data/tw50` and `formats`."""
    if not os.environ.get("MEOW_DATA"):
        pytest.skip("set MEOW_DATA to run the tests on real market data")
    folder = Path(os.environ["MEOW_DATA"]).resolve()
    return folder.parent if (folder / "cn10").is_dir() else folder
