import numpy as np
import torch

from features.clock import Clock
from features.feed import Feed
from marketdata.hours import MARKETS
from model.checkpoint import Checkpoint
from model.config import ModelConfig

TINY = ModelConfig(width=64, blocks=2, hidden=96, window=32)
CLOCK = Clock(MARKETS["cn"].hours, MARKETS["cn"].step)


def names(count):
    return [f"S{i:04}" for i in range(count)]


def random_checkpoint(stocks=8, size=TINY, seed=0):
    return Checkpoint.random(size, names(stocks), CLOCK, Feed.plain(), seed)


def random_day(steps, stocks, seed=0, gaps=0.0):
    """Factors and presence; a third of the stocks start late, and `gaps` is the share of other cells left out."""
    random = np.random.default_rng(seed)
    first = random.integers(0, steps, stocks) * (np.arange(stocks) % 3 == 2)
    present = (np.arange(steps)[:, None] >= first) & (random.random((steps, stocks)) >= gaps)
    return random.standard_normal((steps, stocks, 94), np.float32) * present[..., None], present


@torch.no_grad()
def whole_day(checkpoint, factors, present, symbols, start=0):
    """The model's definition: (steps, symbols, horizons) returns from one pass of each member."""
    x, mask = (torch.tensor(a).transpose(0, 1)[None] for a in (checkpoint.scaler.transform(factors), present))
    ids = torch.tensor(checkpoint.ids(symbols))[None]
    y = torch.stack([member(x, ids, mask, start)[0] for member in checkpoint.members]).mean(0)
    return y.transpose(0, 1).numpy() * checkpoint.scaler.label_scale(factors)


def stepped(forecaster, factors, present, symbols, start=0, counts=None):
    """A day through `step`; `counts[t]` is how many of the symbols are listed at step t."""
    out = np.zeros((*present.shape, len(forecaster.checkpoint.horizons)), np.float32)
    for t, count in enumerate([len(symbols)] * len(factors) if counts is None else counts):
        out[t, :count] = forecaster.step(factors[t, :count], present[t, :count], symbols[:count], start + t)
    return out
