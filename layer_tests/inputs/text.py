"""Text as a tensor, since only the tensors of a call may differ from one input to the next."""

import torch

SENTENCE = "The weather was fine, so we walked along the river to the old town."
"""For where the user has given none."""


def bytes_of(text: str) -> torch.Tensor:
    return torch.tensor(list(text.encode()), dtype=torch.uint8)


def text_of(tensor: torch.Tensor) -> str:
    return bytes(tensor.tolist()).decode(errors="replace")
