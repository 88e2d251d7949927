"""RoPE's angles. They are in numpy because the live step must not wake PyTorch's thread pool."""

import numpy as np

from model.config import HEAD

RATES = 10_000.0 ** -(np.arange(0, HEAD, 2) / HEAD)


def angles_at(positions: int | np.ndarray) -> np.ndarray:
    """(..., HEAD) float32: cosines, then sines. The angles are float64, so they are exact at any step."""
    angles = np.multiply.outer(positions, RATES)
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=-1, dtype=np.float32)
