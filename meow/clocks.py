"""The step clock that the options --market, --timezone, --hours and --step describe."""

from features.clock import Clock
from marketdata.errors import MeowError
from marketdata.hours import MARKETS, Hours, Market, parse_duration


def preset(name: str) -> Market:
    if name not in MARKETS:
        raise MeowError(f"Unknown market {name!r}: choose from {', '.join(MARKETS)}.")
    return MARKETS[name]


def choose_clock(usual: Market | Clock | None, timezone: str, hours: str | None, step: str | None) -> Clock:
    """The options that were given, and for the others those of the `usual` market."""
    if usual and not hours and timezone != usual.hours.timezone:
        raise MeowError(f"This market's hours are in {usual.hours.timezone}: give --hours to use {timezone}.")
    if not usual and not (hours and step):
        raise MeowError(
            f"Say when the market trades: give --market ({', '.join(MARKETS)}), or --timezone, --hours and --step."
        )
    windows = Hours.parse(timezone, hours or "") if hours or not usual else usual.hours
    return Clock(windows, parse_duration(step or "") if step or not usual else usual.step)
