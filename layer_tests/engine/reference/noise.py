"""Seeded noise for the runs that move values, drawn on the device that those lie on."""

import torch


class Noise:
    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def fill(self, tensor: torch.Tensor, low: float, high: float) -> torch.Tensor:
        if tensor.device not in self._generators:
            self._generators[tensor.device] = torch.Generator(tensor.device).manual_seed(self._seed)
        return tensor.uniform_(low, high, generator=self._generators[tensor.device])
