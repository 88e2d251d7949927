"""The market in a mirror: bids and asks swap places, buyers become sellers, and every price move is reversed.

An order book works the same way in both directions, so a mirrored day is as good to learn from as a real one. It
also stops the model from learning that prices rose over the few weeks that it saw.
"""

import numpy as np

from features.definitions import FACTORS, NAMES, TWINS

SIGNS = np.array([-1 if factor.odd else 1 for factor in FACTORS], np.float32)
_TWINS, _OTHERS = ([NAMES.index(name) for name in names] for names in (TWINS, TWINS.values()))


def mirror(factors: np.ndarray) -> np.ndarray:
    """The unscaled factors (..., 94) that the mirrored ticks would give, to first order in the returns."""
    mirrored = factors * SIGNS
    mirrored[..., _TWINS] = mirrored[..., _OTHERS]
    return mirrored
