"""The float32 pass over a whole day, a chunk at a time."""

import functools

import numpy as np
import torch
from torch import Tensor, nn

from features.steps import Steps
from model.checkpoint import Checkpoint
from model.devices import on_device, resolve_device
from model.network import band_attention, rope_angles, rotate, split_heads

CELLS = 2048  # stocks times steps in one pass: the activations stay in the processor's cache
MIN_STEPS = 32  # fewer, and copying the carried keys and values costs more than the pass


class DayPass:
    """`Network.forward` over one day, in memory that does not grow with its length.

    Each block's last `window - 1` keys and values are carried from one chunk to the next.
    """

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        self.checkpoint, self.device = checkpoint, resolve_device(device)
        self.members = [on_device(member, self.device) for member in checkpoint.members]
        if self.device.type == "cpu" and torch.backends.mkldnn.is_available():
            for layer in nn.ModuleList(self.members).modules():
                if isinstance(layer, nn.Linear):
                    layer.forward = functools.partial(_onednn_linear, layer.weight, layer.bias)  # type: ignore[method-assign]
        self.past: dict[tuple[int, int], tuple[Tensor, ...]] = {}  # by member and block: keys, values, present
        self.position: int | None = None

    def run(self, steps: Steps) -> np.ndarray:
        """(steps, symbols, horizons) float32 returns for the day's next chunk; 0 where a symbol is absent."""
        return self.forecast(steps.factors, steps.present, steps.symbols, steps.start)

    def forecast(self, factors: np.ndarray, present: np.ndarray, symbols: list[str], start: int) -> np.ndarray:
        """`run`, on plain arrays."""
        if self.position not in (None, start):
            raise ValueError(f"The day's next step is {self.position}, not {start}.")
        self.position = start + len(factors)
        scaler, ids = self.checkpoint.scaler, self.checkpoint.ids(symbols)
        returns = np.zeros((*present.shape, self.checkpoint.config.horizons), np.float32)
        length = max(MIN_STEPS, CELLS // max(1, len(symbols)))
        for first in range(0, len(factors) if symbols else 0, length):
            part = slice(first, first + length)
            scaled = self._pass(scaler.transform(factors[part]), ids, present[part], start + first)
            returns[part] = np.where(present[part, :, None], scaled * scaler.label_scale(factors[part]), 0)
        return returns

    @torch.inference_mode()
    def _pass(self, scaled: np.ndarray, rows: np.ndarray, mask: np.ndarray, start: int) -> np.ndarray:
        x, present = (torch.tensor(array, device=self.device).transpose(0, 1).contiguous() for array in (scaled, mask))
        ids, angles = torch.tensor(rows, device=self.device), rope_angles(start, len(scaled)).to(self.device)
        outputs = []
        for index, member in enumerate(self.members):
            attends = [functools.partial(self._attend, (index, b), present, angles) for b in range(len(member.blocks))]
            with torch.autocast(self.device.type, enabled=False):
                outputs.append(member.run(x[None], ids[None], present[None], attends)[0])
        return torch.stack(outputs).mean(0).transpose(0, 1).cpu().numpy()

    def _attend(self, block: tuple[int, int], present: Tensor, angles: Tensor, qkv: Tensor) -> Tensor:
        window = self.checkpoint.config.window
        q, k, v = split_heads(qkv)
        k = rotate(k, angles)
        if block in self.past:
            keys, values, seen = (_with_rows(part, len(present)) for part in self.past[block])
            k, v, present = torch.cat([keys, k], 2), torch.cat([values, v], 2), torch.cat([seen, present], 1)
        self.past[block] = k[:, :, 1 - window :], v[:, :, 1 - window :], present[:, 1 - window :]
        return band_attention(rotate(q, angles), k, v, present, window)


def _onednn_linear(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """The same float32 product as `F.linear`, which goes through MKL at half the speed on AMD processors."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _with_rows(past: Tensor, rows: int) -> Tensor:
    """Give the symbols that have joined since the last chunk an empty past."""
    return past if len(past) == rows else torch.cat([past, past.new_zeros(rows - len(past), *past.shape[1:])])
