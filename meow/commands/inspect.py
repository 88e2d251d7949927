"""`meow inspect`."""

import shlex
from typing import TYPE_CHECKING

from marketdata.errors import MeowError
from marketdata.hours import MARKETS, SECOND, Market, format_duration
from meow.options import Files, Mapping, Timezone

if TYPE_CHECKING:
    from marketdata.summary import Summary

_IN_UTC = 'If times that name no zone are in UTC, set timezone = "UTC" in a --mapping.'


def inspect(files: Files, timezone: Timezone = None, mapping: Mapping = None) -> None:
    """Show what Meow understands of tick files, and how to train on them."""
    from marketdata.files import TickFiles
    from marketdata.summary import Summary

    notices: list[str] = []
    with TickFiles(files, timezone, mapping, notices.append) as ticks:
        summary = Summary.of(ticks)
    formats = (f"{name} ({count:,} file{'s' * (count > 1)})" for name, count in ticks.formats.items())
    _show("format", ", ".join(formats))
    _show("days", f"{len(ticks.days):,}: " + " to ".join(map(str, sorted({ticks.days[0], ticks.days[-1]}))))
    _show_counts(summary)
    for notice in notices:
        _show("notice", notice)
    if summary.ticks == summary.rejected.total():
        raise MeowError("None of these ticks can be used.")

    market = summary.fitting_market(ticks.timezone, ticks.market)
    if timezone and market.hours.timezone != ticks.timezone:  # a command in that zone would read bare times as local
        _show(
            "notice", f"The ticks fill the usual hours of {market.hours.timezone}: give that as --timezone. {_IN_UTC}"
        )
        market = summary.fitting_market(ticks.timezone, ticks.market, guess_zone=False)
    hours = market.hours
    _show("hours", f"{summary.busy_hours(hours.timezone)} {hours.timezone}")
    _show("in hours", f"{summary.share_within(hours):.1%} of ticks fall in {hours}")
    preset = next((name for name, known in MARKETS.items() if known.hours == hours), None)
    usual = next((known.hours for known in MARKETS.values() if known.hours.timezone == hours.timezone), None)
    if usual and summary.share_within(usual) < 0.5:
        _show("notice", f"Most ticks fall outside the usual hours there, {usual}: check the time zone. {_IN_UTC}")
    if hours.timezone == "UTC" and not (timezone or preset or ticks.market):
        _show("notice", "The files name no market's time zone: give --timezone, or hours will not follow summer time.")
    if len(summary.days_within(hours)) < 2:
        _show("notice", "One day is enough to try training; a model to trade on needs weeks.")
    options = [] if market == ticks.market and not preset else _clock_options(market, preset)
    options += ["--mapping", str(mapping)] if mapping else []
    print("\n" + shlex.join(["meow", "train", *map(str, files), *options, "--out", "model.safetensors"]))


def _show_counts(summary: "Summary") -> None:
    from marketdata.schema import SIMULATED_PREFIX, TRADE_FIELDS

    def share(count: int) -> str:
        return f"{count:,} ({count / summary.ticks:.2%})" if count else "0"

    names = [name if name.isprintable() and name else repr(name) for name in sorted(summary.symbols)]
    simulated = " (simulated)" if any(name.startswith(SIMULATED_PREFIX) for name in names) else ""
    _show("symbols", f"{len(names):,}{simulated}: {', '.join(n[:70] for n in names[:8])}{', ...' * (len(names) > 8)}")
    _show("ticks", f"{summary.ticks:,}")
    if summary.gap is not None:
        _show("tick rate", f"one every {summary.gap / SECOND:.3g} s for a typical symbol")
    _show("depth", f"{summary.depth} level{'s' * (summary.depth != 1)}")
    _show("trades", ", ".join(name for name in TRADE_FIELDS if name in summary.fields) or "no trade columns")
    _show("one-sided", share(summary.one_sided))
    _show("empty book", share(summary.empty))
    _show("crossed", share(summary.crossed))
    _show("locked", share(summary.locked))
    _show("rejected", share(summary.rejected.total()))
    for reason, count in summary.rejected.most_common():
        _show("", f"{count:,}: {reason}; the first is {summary.examples[reason]}")


def _clock_options(market: Market, preset: str | None) -> list[str]:
    hours = ["--market", preset] if preset else ["--timezone", market.hours.timezone, "--hours", str(market.hours)]
    return [*hours, "--step", format_duration(market.step)]


def _show(label: str, text: str) -> None:
    print(f"{label:<12}{text}")
