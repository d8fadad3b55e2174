"""Random numbers that are the same in every run."""

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    import torch


class SeededRandom:
    """Arrays and tensors from generators of its own. Floats are float32 and integers int64, unless `dtype` is given."""

    def __init__(self, seed: int = 42) -> None:
        self.seed = seed
        self.reset()

    def reset(self, seed: int | None = None) -> None:
        """Starts again, from the same seed or a new one."""
        import torch

        self.seed = self.seed if seed is None else seed
        self.rng = np.random.default_rng(self.seed)
        self._generator = torch.Generator().manual_seed(self.seed)

    def randn(self, *shape: Any, dtype: Any = None) -> np.ndarray:
        return _cast(self.rng.standard_normal(_sizes(shape)), dtype, np.float32)

    def rand(self, *shape: Any, dtype: Any = None) -> np.ndarray:
        return _cast(self.rng.random(_sizes(shape)), dtype, np.float32)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None, dtype: Any = None) -> np.ndarray:
        return _cast(self.rng.uniform(low, high, size), dtype, np.float32)

    def randint(self, low: Any, high: Any = None, size: Any = None, dtype: Any = None) -> np.ndarray:
        return _cast(self.rng.integers(low, high, size), dtype, np.int64)

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None, dtype: Any = None) -> Any:
        chosen = self.rng.choice(a, size, replace, p)
        return chosen if dtype is None else _cast(chosen, dtype, None)

    def random_bool(self, *shape: Any, size: Any = None, p: float = 0.5) -> np.ndarray:
        return np.asarray(self.rng.random(_sizes(shape) if size is None else size) < p)

    def shuffle(self, x: Any) -> None:
        self.rng.shuffle(x)

    def torch_randn(self, *shape: Any, dtype: Any = None) -> "torch.Tensor":
        import torch

        return _cast_tensor(torch.randn(_sizes(shape), generator=self._generator, dtype=torch.float32), dtype)

    def torch_rand(self, *shape: Any, dtype: Any = None) -> "torch.Tensor":
        import torch

        return _cast_tensor(torch.rand(_sizes(shape), generator=self._generator, dtype=torch.float32), dtype)

    def torch_randint(self, low: int, high: Any = None, size: Any = None, dtype: Any = None) -> "torch.Tensor":
        import torch

        if isinstance(high, tuple | list):
            high, size = None, high
        low, high = (0, low) if high is None else (low, high)
        shape = () if size is None else _sizes((size,))
        return _cast_tensor(torch.randint(low, high, shape, generator=self._generator), dtype)


def _sizes(shape: tuple[Any, ...]) -> tuple[int, ...]:
    """Of `f(2, 3)` and of `f((2, 3))`."""
    return tuple(shape[0]) if len(shape) == 1 and np.ndim(shape[0]) else shape


def _cast(values: Any, dtype: Any, default: Any) -> np.ndarray:
    wanted = str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype
    return np.asarray(values).astype(default if wanted is None else wanted)


def _cast_tensor(values: "torch.Tensor", dtype: Any) -> "torch.Tensor":
    import torch

    if dtype is None:
        return values
    return values.to(dtype if isinstance(dtype, torch.dtype) else getattr(torch, np.dtype(dtype).name))
