"""numba compilation with an on-disk cache that never runs stale machine code.

numba notices an edit to a kernel's own file only, though it freezes in the functions and constants that the
kernel takes from other files. So each kernel is cached in a folder named after all the source that it can reach.
"""

import functools
import hashlib
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

ROOT = Path(__file__).parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "meow"
_IMPORT = re.compile(r"^from ((?:marketdata|features|model|training|service)[\w.]*) import (\([^)]*\)|.*)", re.M)


@functools.cache
def source_digest(path: Path, root: Path = ROOT) -> str:
    """A hash of a module and of every Meow module that it imports, directly or not."""
    texts: dict[Path, str] = {}
    queue = [path]
    while queue:
        file = queue.pop()
        if file in texts or not file.is_file():
            continue
        texts[file] = file.read_text(encoding="utf-8")
        for module, names in _IMPORT.findall(texts[file]):
            base = root.joinpath(*module.split("."))
            queue += [base.with_suffix(".py"), *(base / f"{name}.py" for name in re.findall(r"\w+", names))]
    return hashlib.sha256("".join(sorted(texts.values())).encode()).hexdigest()[:16]


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit`, cached, without the GIL, and with numpy's rules for division by zero.

    A short kernel of the live path should say `nogil=False`: getting the GIL back from a busy event loop takes longer.
    """

    def compile_lazily(function: Callable[..., Any]) -> Any:
        config: Any = numba.config
        chosen = config.CACHE_DIR
        config.CACHE_DIR = str(Path(chosen or CACHE) / "kernels" / source_digest(Path(inspect.getfile(function))))
        try:
            return numba.njit(**{"cache": True, "nogil": True, "error_model": "numpy", **options})(function)
        finally:
            config.CACHE_DIR = chosen

    return compile_lazily
