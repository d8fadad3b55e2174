"""The gradient that a backward pass is given for an output."""

import numpy as np
import torch

from layer_tests.inputs.home import LARGE


def gradient_for(output: torch.Tensor, seed: int) -> torch.Tensor:
    """Sixteenths from -2 to 2, which are the same in every dtype. Torch's own generator stays as it is."""
    if output.is_cuda and output.numel() > LARGE:
        generator = torch.Generator(output.device).manual_seed(seed)
        steps = torch.randint(-32, 33, output.shape, generator=generator, dtype=torch.int8, device=output.device)
        return steps.to(output.dtype) / 16
    drawn = np.random.default_rng(seed).integers(-32, 33, tuple(output.shape), dtype=np.int8)
    return torch.from_numpy(np.asarray(drawn)).to(output.dtype) / 16
