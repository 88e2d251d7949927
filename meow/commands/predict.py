"""`meow predict`."""

from pathlib import Path
from typing import Annotated

import typer

from meow import options


def predict(
    model: options.Model,
    files: options.Files,
    out: Annotated[Path, typer.Option(help="The .parquet or .csv file to write.")],
    mapping: options.Mapping = None,
    device: options.Device = "auto",
) -> None:
    """Write a model's forecasts for every symbol and step: ts (the step's end), symbol, and pred_H for each horizon."""
    from marketdata.files import TickFiles
    from marketdata.writing import refuse_overwrite, write_frames
    from model.checkpoint import Checkpoint
    from training.predictions import forecast_frames

    checkpoint = Checkpoint.load(model)
    with TickFiles(files, checkpoint.clock.hours.timezone, mapping) as ticks:
        refuse_overwrite(out, [model, *ticks.paths])
        rows = write_frames(forecast_frames(checkpoint, ticks, device), out)
    print(f"Wrote {rows:,} rows of forecasts to {out}.")
