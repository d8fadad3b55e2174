"""PyTorch's own samples of every operator and module, as layer tests. docs/reference/sweep.md describes the sweep."""
