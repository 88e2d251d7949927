"""`meow demo`."""

from typing import Annotated

from typer import Option

from meow.options import Device


def demo(
    host: Annotated[str, Option(help="Any other than loopback gets an API key, or takes MEOW_API_KEY.")] = "127.0.0.1",
    port: Annotated[int | None, Option(min=0, max=65535, help="Default 8000, or any free one if that is busy.")] = None,
    seconds: Annotated[float | None, Option(min=0, help="Stop after feeding for this long.")] = None,
    redis: Annotated[str | None, Option(metavar="URL", help="Keep state there, in a namespace of its own.")] = None,
    device: Device = "auto",
) -> None:
    """Train a small model on simulated ticks, serve it and feed it, until Ctrl-C. Nothing is left behind."""
    from meow.demonstration import run

    run(host, port, seconds, redis, device)
