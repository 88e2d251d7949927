"""The kind of feed that a model was trained on, and how ticks are fitted to it."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from marketdata.errors import MeowError
from marketdata.schema import (
    ASK_SZ,
    BID_PX,
    BID_SZ,
    BOOK,
    CUM_TURNOVER,
    CUM_VOLUME,
    SIMULATED_PREFIX,
    TRADE_FIELDS,
    TURNOVER,
    VOLUME,
    Ticks,
    field_bits,
)
from marketdata.validation import GOOD, problems

if TYPE_CHECKING:
    import polars as pl

# Each kind of trade information, and the fields that can carry it.
KINDS = {
    "last": field_bits("last"),
    "volume": field_bits("volume", "cum_volume"),
    "turnover": field_bits("turnover", "cum_turnover"),
    "sides": field_bits("buy_volume", "sell_volume"),
}
_AMOUNTS = KINDS["volume"] | KINDS["turnover"] | KINDS["sides"]
_SAMPLE = 200_000  # ticks a day that are enough to describe a feed

LACKS_VOLUME, LACKS_SIDES, LACKS_LAST = 1, 2, 3
LACKS = (
    "",
    "the model needs volume, cum_volume, turnover or cum_turnover on every tick (0 where nothing traded)",
    "the model needs buy_volume and sell_volume on every tick (0 where nothing traded)",
    "the model needs last on every tick that reports trades",
)


@dataclass(frozen=True)
class Feed:
    depth: int
    fields: tuple[str, ...]  # keys of KINDS
    sizes: dict[str, float] = field(default_factory=dict)  # each symbol's typical size of one level
    lot: float = 1.0  # turnover over price times volume
    simulated: bool = False

    @classmethod
    def plain(cls, depth: int = 5) -> Self:
        """A feed with last price, volume and turnover, and no sizes on record."""
        return cls(depth, ("last", "volume", "turnover"))

    @classmethod
    def observe(cls, frames: Iterable["pl.DataFrame"]) -> Self:
        """Describe these days. A kind of field counts only if every day has it."""
        from marketdata.frames import to_ticks

        depth, kinds, lots = 0, set(KINDS), []
        sizes: dict[str, list[float]] = defaultdict(list)
        for frame in frames:
            ticks = to_ticks(frame.sample(_SAMPLE, seed=0) if len(frame) > _SAMPLE else frame, "UTC")
            ticks = ticks.take(problems(ticks) == GOOD)
            if not len(ticks):
                continue
            kinds &= {kind for kind, bits in KINDS.items() if (ticks.fields & bits).all()}
            book = ticks.values[:, BOOK:].reshape(len(ticks), -1, 4)
            depth = max(depth, int(np.flatnonzero(book[:, :, [BID_SZ, ASK_SZ]].any((0, 2))).max(initial=-1)) + 1)
            two_sided = (book[:, 0] > 0).all(1)
            level_sizes, symbol = book[two_sided][:, :, [BID_SZ, ASK_SZ]], ticks.symbol[two_sided]
            totals = np.bincount(symbol, level_sizes.sum((1, 2)) / (level_sizes > 0).sum((1, 2)))
            counts = np.bincount(symbol)
            for index in np.flatnonzero(counts):
                sizes[ticks.symbols[index]].append(totals[index] / counts[index])
            for volume, turnover in (VOLUME, TURNOVER), (CUM_VOLUME, CUM_TURNOVER):
                worth = ticks.values[:, volume] * book[:, 0, BID_PX]
                if (both := (worth > 0) & (ticks.values[:, turnover] > 0)).any():
                    lots.append(np.median(ticks.values[both, turnover] / worth[both]))
        if not sizes:
            raise MeowError("The files hold no usable tick with both a bid and an ask: see `meow inspect`.")
        return cls(
            depth,
            tuple(kind for kind in KINDS if kind in kinds),
            {name: float(np.median(sizes[name])) for name in sorted(sizes)},
            _round_lot(float(np.median(lots))) if lots else 1.0,
            any(name.startswith(SIMULATED_PREFIX) for name in sizes),
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"fields": list(self.fields)}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        return cls(saved["depth"], tuple(saved["fields"]), saved["sizes"], saved["lot"], saved["simulated"])

    def conform(self, ticks: Ticks) -> np.ndarray:
        """Hide, in place, the fields that the model never saw. Returns each tick's index in LACKS."""
        used, lacks = _rules(self.fields)
        codes = lacks[ticks.fields]
        if codes.any():
            codes[(codes == LACKS_LAST) & ~ticks.values[:, VOLUME:BOOK].any(1)] = 0
        ticks.fields = used[ticks.fields]
        return codes


def _round_lot(lot: float) -> float:
    """Lots are round numbers, and must come out the same each night: stored state is kept by them."""
    rough = float(f"{lot:.1g}")
    return rough if abs(lot / rough - 1) < 0.1 else float(f"{lot:.2g}")


@functools.cache
def _rules(kinds: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    """For every set of given fields: those to use, and what is lacking."""
    given = np.arange(1 << len(TRADE_FIELDS), dtype=np.uint8)
    known = sum(KINDS[kind] for kind in kinds)
    used, lacks = given & known, np.zeros_like(given)
    if "last" in kinds:
        lacks[given & KINDS["last"] == 0] = LACKS_LAST
    if known & _AMOUNTS:  # one amount follows from another and the price, so any will stand in
        used = np.where(used & _AMOUNTS, used, used | given & _AMOUNTS)
        lacks[given & _AMOUNTS == 0] = LACKS_VOLUME
    if "sides" in kinds:
        lacks[given & KINDS["sides"] != KINDS["sides"]] = LACKS_SIDES
    return used, lacks
