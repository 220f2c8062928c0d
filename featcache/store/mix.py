"""A hash of integers, for randomness that is a pure function of a position."""

import numpy as np


def mix(values: np.ndarray) -> np.ndarray:
    """The finaliser of SplitMix64, on an array of uint64."""
    values = (values ^ (values >> 30)) * 0xBF58476D1CE4E5B9
    values = (values ^ (values >> 27)) * 0x94D049BB133111EB
    return values ^ (values >> 31)
