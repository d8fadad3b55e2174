"""The gradient that a backward pass is given for an output."""

import numpy as np
import torch


def gradient_for(output: torch.Tensor, seed: int) -> torch.Tensor:
    """Sixteenths from -2 to 2, which are the same in every dtype. NumPy's generator leaves torch's as it is."""
    drawn = np.random.default_rng(seed).integers(-32, 33, tuple(output.shape), dtype=np.int8)
    return torch.from_numpy(np.asarray(drawn)).to(output.dtype) / 16
